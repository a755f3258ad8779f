"""The user's choices about how a label table is read."""

from collections.abc import Container
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from napari_emmil.frames import TableFile
from napari_emmil.text import text_key

Kind = Literal["classes", "ordinal", "number", "survival"]


class TableOptions(BaseModel):
    """A column left as None is found by its usual names. Letter case and stray spaces do not matter."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    sheet: str | None = Field(default=None, description="The workbook tab that holds the labels.")
    slide_column: str | None = Field(default=None, description="The column of slide file names.")
    label_column: str | None = Field(default=None, description="The column of diagnoses.")
    target: Literal["auto", Kind] = Field(
        default="auto",
        description="What the labels are: classes, ordered grades, a number, or censored survival. With auto "
        "they are classes, unless you give an order or a time.",
    )
    order: tuple[str, ...] = Field(
        default=(), description="The grades, the lowest first. Grades that are numbers need none."
    )
    time_column: str | None = Field(
        default=None, description="The column of times to the event, or to the end of follow-up."
    )
    event_column: str | None = Field(
        default=None, description="The column that says whether the event happened, as 1/0 or dead/alive."
    )
    patient_column: str | None = Field(default=None, description="The column of patient ids.")
    mpp_column: str | None = Field(
        default=None, description="The column of µm/px, which overrides the files' own."
    )
    merge: dict[str, str] = Field(
        default_factory=dict, description="Labels to rename or merge, each as LABEL=CLASS."
    )
    contains: dict[str, str] = Field(
        default_factory=dict, description="Give a class to every label that contains a text, as TEXT=CLASS."
    )
    relabel: dict[str, str] = Field(
        default_factory=dict, description="Correct the label of one slide, as SLIDE=LABEL."
    )
    leave_out: tuple[str, ...] = Field(default=(), description="Labels whose rows are not used.")
    patient_table: TableFile | None = Field(
        default=None,
        description="A second table of slides and their patients, for labels with one row per patient.",
    )
    match_prefix: bool = Field(
        default=False, description="Give each row every slide whose file name starts with the row's id."
    )
    encoding: str | None = Field(
        default=None,
        description="The text encoding of a CSV file whose letters come out wrong, such as cp1251.",
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.order and self.kind != "ordinal":
            raise ValueError("--order is only for --target ordinal")
        if (self.time_column or self.event_column) and self.kind != "survival":
            raise ValueError("--time-column and --event-column are only for --target survival")
        if len(set(map(text_key, self.order))) < len(self.order):
            raise ValueError("name each grade once in --order")
        return self

    @property
    def kind(self) -> Kind:
        if self.target != "auto":
            return self.target
        return "survival" if self.time_column or self.event_column else "ordinal" if self.order else "classes"

    @property
    def has_values(self) -> bool:
        """Whether the labels are numbers or times, and not names."""
        return self.kind in ("number", "survival")

    @property
    def named_labels(self) -> set[str]:
        """The labels, and the parts of labels, that the choices speak of."""
        return {*self.merge, *self.contains, *self.leave_out}

    def without(self, names: Container[str]) -> Self:
        """With no choice about those labels or slides."""
        pairs = {
            option: {name: value for name, value in getattr(self, option).items() if name not in names}
            for option in ("merge", "contains", "relabel")
        }
        return self.model_copy(
            update=pairs | {"leave_out": tuple(x for x in self.leave_out if x not in names)}
        )
