"""What an evaluation found (evaluation.json). Its tables, its page and the viewer all show this."""

from collections.abc import Collection
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import ValidationError

from napari_emmil.errors import StoreError
from napari_emmil.model.record import Confound
from napari_emmil.store.records import HexId, Record

RECORD = "evaluation.json"
PAGE = "evaluation.html"
SITES_FOLDER = "sites-held-out"
FOLDS_FOLDER = "evaluation-folds"
"""It holds each finished fold's answers, and marks the files beside it as an evaluation's own."""


class Estimate(NamedTuple):
    """A value, and the ends of its 95% interval."""

    value: float
    low: float
    high: float


Figures = dict[str, Estimate]
"""By the name of the measure. One that is undefined, such as the AUROC of one class, is absent."""


class TestedSlide(Record):
    name: str
    path: Path
    slide_id: HexId
    note: str
    """Why it has no answer, or what else the reader should know."""
    failed: bool
    """True if it could not be analysed. A blank slide has no answer, but has not failed."""
    patient: str = ""
    fold: str = ""


class Item(Record):
    """One slide, or one patient. Classes are places in `Scoring.classes`."""

    name: str
    slides: tuple[int, ...]
    """Places in `Evaluation.slides`."""
    label: int
    probabilities: tuple[float, ...] | None
    """None where there is no answer."""
    grade: int | None = None
    """The prediction among ordered classes, which need not be the likeliest."""

    @property
    def prediction(self) -> int | None:
        if self.grade is not None:
            return self.grade
        return self.probabilities.index(max(self.probabilities)) if self.probabilities else None


class Group(Record):
    """The items that have one value in one column. Both are empty for the group of all the items."""

    column: str
    value: str
    count: int
    unanswered: int
    """Those of `count` that are in no figure."""
    figures: Figures
    by_class: dict[str, Figures]


class Variant(Record):
    name: str
    figures: Figures
    differences: Figures
    """Its figures less those of the evaluated model, paired on the same resampled patients."""


class Comparison(Record):
    """Two evaluations, on the items that both answered and label alike."""

    names: tuple[str, str]
    """The reference, and the other."""
    level: Literal["slide", "patient"]
    count: int
    reference: Figures
    figures: Figures
    differences: Figures
    """`figures` less `reference`, paired on the same resampled patients."""
    note: str


class OperatingPoint(Record):
    """Each class against the rest, called wherever its probability reaches a threshold."""

    sensitivity: float
    """The aim."""
    thresholds: dict[str, tuple[float, ...]]
    """By class, of each fold's model. They were set on its training patients."""
    by_class: dict[str, Figures]


class Scoring(Record):
    """The answers, counted by slide or by patient, with the classes as trained or merged."""

    level: Literal["slide", "patient"]
    merged: bool
    classes: tuple[str, ...]
    items: tuple[Item, ...]
    groups: tuple[Group, ...]
    """The first has all the items."""
    variants: tuple[Variant, ...]
    roc: dict[str, tuple[tuple[float, float], ...]]
    """By class, points of 1 − specificity and sensitivity."""
    reliability: tuple[tuple[float, float, int], ...]
    """Mean confidence, accuracy and count, by range of confidence."""
    operating_point: OperatingPoint | None = None

    @property
    def title(self) -> str:
        return f"By {self.level}" + ", classes merged" * self.merged

    @property
    def columns(self) -> tuple[str, ...]:
        """Of `confusion`."""
        return self.classes + ("no answer",) * bool(self.groups[0].unanswered)

    @property
    def confusion(self) -> list[list[list[Item]]]:
        """The items by label, then by prediction."""
        cells: list[list[list[Item]]] = [[[] for _ in self.columns] for _ in self.classes]
        for item in self.items:
            cells[item.label][-1 if item.prediction is None else item.prediction].append(item)
        return cells


class ValueItem(Record):
    """One slide, or one patient, with a number or a time."""

    name: str
    slides: tuple[int, ...]
    fold: str
    truth: float
    event: bool | None
    """None for a number."""
    value: float | None
    """The estimate or the risk. None where there is no answer."""
    interval: tuple[float, float] | None
    group: str
    """The predicted one."""


class Curve(Record):
    """The Kaplan-Meier estimate of one risk group."""

    name: str
    patients: int
    events: int
    points: tuple[tuple[float, float], ...]
    """Each time, and the share with no event by then."""

    @property
    def steps(self) -> list[tuple[float, float]]:
        """The corners of its line."""
        corners = [(0.0, 1.0)]
        for time, share in self.points:
            corners += [(time, corners[-1][1]), (time, share)]
        return corners


class ValueScoring(Record):
    """The answers for a number or a risk, counted by slide or by patient."""

    level: Literal["slide", "patient"]
    kind: Literal["number", "survival"]
    column: str
    items: tuple[ValueItem, ...]
    groups: tuple[Group, ...]
    """The first has all the items."""
    curves: tuple[Curve, ...]
    hazard_ratios: Figures

    @property
    def title(self) -> str:
        return f"By {self.level}"

    @property
    def answered(self) -> list[ValueItem]:
        return [item for item in self.items if item.value is not None]


class Evaluation(Record):
    version: Literal[1] = 1
    request: str
    """A digest of all that the answers depend on, by which the same command finds its finished folds."""
    protocol: str
    """How the slides were tested, in a sentence."""
    facts: dict[str, str]
    warnings: tuple[str, ...]
    """The gravest first."""
    slides: tuple[TestedSlide, ...]
    scorings: tuple[Scoring, ...]
    confounds: tuple[Confound, ...] = ()
    """On the tested slides."""
    values: tuple[ValueScoring, ...] = ()
    """In place of `scorings`, for a number or a risk."""
    sites: Comparison | None = None
    """With whole sites held out."""

    @property
    def shown(self) -> list[Scoring | ValueScoring]:
        """The distinct scorings, of whichever kind."""
        fewer = [each for each in self.values[1:] if len(each.items) < len(self.slides)]
        return [*self.distinct_scorings, *self.values[:1], *fewer]

    @property
    def distinct_scorings(self) -> list[Scoring]:
        """Without those by patient, if every patient has one slide."""
        return [each for each in self.scorings if each.level == "slide" or len(each.items) < len(self.slides)]


def files_about(folder: Path, slide_ids: Collection[str]) -> list[Path]:
    """An evaluation's files, other than its tables, that name any of these slides. The page goes first."""
    paths = filter(Path.is_file, (folder / RECORD, *folder.glob(f"{FOLDS_FOLDER}/*.json")))
    found = [path for path in paths if any(f'"{each}"'.encode() in path.read_bytes() for each in slide_ids)]
    return [folder / PAGE, *found] if folder / RECORD in found else found


def read_evaluation(folder: Path) -> Evaluation:
    try:
        return Evaluation.model_validate_json((folder / RECORD).read_bytes())
    except OSError:
        raise StoreError(
            f"{folder} is not a finished evaluation: it has no {RECORD}. Choose the folder that evaluate "
            "wrote; if that was interrupted, repeat its command to finish it."
        ) from None
    except ValidationError:
        raise StoreError(
            f"{folder / RECORD} is damaged or from a newer napari-emmil. Evaluate again."
        ) from None
