"""The options of training and prediction, with each default written once."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, model_validator

from napari_emmil.errors import EmmilError
from napari_emmil.frames import TableFile

Filter = Literal["pen", "blur", "blood", "edge"]
EvidenceBlock = Literal["histogram", "tails", "focus", "pooled", "attention"]
ExportFormat = Literal["geojson", "ome-tiff", "html", "png", "detail"]
DeviceName = Literal["auto", "cpu", "cuda", "mps"]
Scale = Annotated[float, Field(ge=0.05, le=64)]

PAPER_P1, PAPER_P2 = 30.0, 5.0
MAX_SIGMA = 4.0
TABLE_1_MIN_SIZE = 200
"""Smaller patches get the compact network."""


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    preset: Literal["pretrained", "paper"] = Field(
        "pretrained",
        description="pretrained: small heads on a frozen encoder; paper: two CNNs trained from scratch",
    )
    encoder: str = Field(
        "resnet18.a1_in1k:3",
        description="the frozen encoder: a timm name, an hf-hub: name or a local folder; "
        ":3 cuts a ResNet after its third stage",
    )
    patch_size: int = Field(
        400, ge=32, le=2048, description="side of a patch, in pixels; a known foundation model has its own"
    )
    mpp: tuple[Scale, ...] = Field(
        (0.5, 2.0),
        min_length=1,
        max_length=2,
        description="µm/px of the fine scale and of the coarse one; a known foundation model has its own",
    )
    p1: float | None = Field(
        None,
        ge=0,
        le=100,
        description=f"slide-level percentile (default: chosen from the data; {PAPER_P1:g} for paper)",
    )
    p2: float | None = Field(
        None,
        ge=0,
        le=100,
        description=f"class-level percentile (default: chosen from the data; {PAPER_P2:g} for paper)",
    )
    sigma: float = Field(1.0, ge=0, le=MAX_SIGMA, description="width of the smoothing, in patches; 0 is none")
    rounds: int = Field(5, ge=0, le=100, description="most EM rounds after the first M step; 0 is no EM")
    epochs: int = Field(2, ge=1, le=1000, description="length of one M step")
    background_class: str = Field(
        "auto",
        description="the class that means 'nothing there', or none; auto lets the data choose",
    )
    case_rule: str = Field(
        "auto",
        pattern=r"(?i)^(auto|average|highest|any:.+)$",
        description="any:CLASS if one such slide decides for its patient, or average; auto is any where "
        "you name a background class, and otherwise leaves slides that disagree uncertain; grades take "
        "the highest slide, and numbers and risks the average, unless you say highest or average",
    )
    prevalence: tuple[str, ...] = Field(
        (),
        description="how common classes are where the model will be used, as in tumour=0.1 "
        "(default: as among the training patients)",
    )
    site_column: str | None = Field(
        None,
        description="the column that names each slide's hospital or laboratory, to test whether that "
        "gives the label away (default: site, hospital, centre or the like); if you name it, evaluate also "
        "holds whole sites out",
    )
    seed: int = Field(0, ge=0, lt=2**32, description="seed of the folds, weights and augmentation")
    locations: int = Field(1000, ge=16, description="about how many locations of each slide to train on")
    inner_folds: int = Field(
        5, ge=2, le=20, description="patient folds that feed the slide regression; paper holds one out"
    )
    evidence: tuple[EvidenceBlock, ...] = Field(
        (),
        description="what the slide regression reads (default: chosen from the data; histogram for paper)",
    )
    covariates: tuple[str, ...] = Field((), description="label-table columns to add to the slide regression")
    keep: tuple[Filter, ...] = Field((), description="quality filters to switch off, so that such areas stay")
    corrections: bool = Field(True, description="train with the study's marks")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if list(self.mpp) != sorted(set(self.mpp)):
            raise ValueError("give the finer scale first in mpp, as in 0.5,2.0")
        if len({name.casefold() for name in self.covariates}) < len(self.covariates):
            raise ValueError("name each of the covariates once")
        if self.preset == "paper" and {"pooled", "attention"} & set(self.evidence):
            raise ValueError("the evidence 'pooled' and 'attention' needs the preset 'pretrained'")
        return self

    @property
    def filters(self) -> tuple[str, ...]:
        """The quality filters that are on."""
        return tuple(name for name in get_args(Filter) if name not in self.keep)


class PredictOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    slide_mpp: float | None = Field(
        default=None, gt=0, description="µm/px of the slides whose files give no credible scale; remembered"
    )
    plane: int | None = Field(
        default=None, ge=0, description="the focal plane of z-stacks, counted from 0; remembered"
    )
    leave_out_scenes: tuple[PositiveInt, ...] = Field(
        default=(), description="scenes that do not count, such as control tissue, by their numbers in `info`"
    )
    table: TableFile | None = Field(
        default=None, description="a table with the slides' patients, µm/px or covariates"
    )
    export: tuple[ExportFormat, ...] = Field(default=(), description="further formats to write")
    embeddings: bool = Field(default=False, description="also write each slide's embedding to embeddings.csv")
    pseudonym_key_file: Path | None = Field(
        default=None, description="a file with a secret key; slides and patients get pseudonyms made with it"
    )
    pseudonym_key: str | None = Field(
        default=None, description="the key itself, which other users of the computer can see in a command"
    )
    encoder: Path | None = Field(
        default=None, description="a folder with the run's encoder, where it cannot be downloaded"
    )


class EvaluateOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    folds: int = Field(default=5, ge=2, description="folds of the cross-validation, by patient")
    fold_column: str | None = Field(
        default=None, description="take the folds from this column, as to leave one site out"
    )
    test_folds: int | None = Field(default=None, ge=1, description="test only the first N folds")
    by: tuple[str, ...] = Field(default=(), description="also score each value of these columns apart")
    score_as: dict[str, tuple[str, ...]] = Field(
        default={}, description="also score with these classes merged under one name"
    )
    sensitivity: float = Field(
        default=0.9,
        ge=0.5,
        lt=1,
        description="the aim of each class's operating point, set on training patients",
    )
    compare: bool = Field(default=False, description="also test the paper's variants and other baselines")


def split_options[Options: BaseModel, Other: BaseModel](
    options: dict[str, Any], first: type[Options], second: type[Other]
) -> tuple[Options, Other]:
    """Share flat keyword options between two models. One that belongs to neither is refused."""
    rest = dict(options)
    both = take_options(first, rest), take_options(second, rest)
    if rest:
        raise EmmilError(f"There is no option {', '.join(rest)}. docs/cli.md lists them.")
    return both


def take_options[Options: BaseModel](model: type[Options], options: dict[str, Any]) -> Options:
    """Remove the model's fields from `options` and validate them, failing with one readable message.

    A list may be given as on the command line: one value, or several with commas between them.
    """
    given = {name: options.pop(name) for name in model.model_fields if name in options}
    for name, value in given.items():
        if get_origin(model.model_fields[name].annotation) is tuple and isinstance(value, str | float | int):
            given[name] = [part.strip() for part in str(value).split(",") if part.strip()]
    try:
        return model(**given)
    except ValidationError as error:
        faults = (
            f"{fault['loc'][0]} = {fault['input']!r}: {fault['msg']}"
            if fault["loc"]
            else fault["msg"].removeprefix("Value error, ")
            for fault in error.errors()
        )
        raise EmmilError(f"Invalid setting: {'; '.join(faults)}.") from None
