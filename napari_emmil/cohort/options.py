"""The user's choices about how a label table is read."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field


class TableOptions(BaseModel):
    """A column left as None is found by its usual names. Letter case and stray spaces do not matter."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    sheet: str | None = Field(default=None, description="The workbook tab that holds the labels.")
    slide_column: str | None = Field(default=None, description="The column of slide file names.")
    label_column: str | None = Field(default=None, description="The column of diagnoses.")
    patient_column: str | None = Field(default=None, description="The column of patient ids.")
    mpp_column: str | None = Field(
        default=None, description="The column of µm/px, which overrides the files' own."
    )
    merge: dict[str, str] = Field(
        default_factory=dict, description="Labels to rename or merge, each as LABEL=CLASS."
    )
    leave_out: tuple[str, ...] = Field(default=(), description="Labels whose rows are not used.")
    patient_table: Path | None = Field(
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
