"""A label table after it has been matched to slides and checked."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from napari_emmil.errors import CohortError
from napari_emmil.slides.ref import SlideRef
from napari_emmil.text import column_key, listing

Severity = Literal["error", "warning", "note"]
OrderedKind = Literal["ordinal", "number", "survival"]


_MANY = 3
_NAMED = {"error": 20, "warning": 5, "note": 5}


class Fault(NamedTuple):
    """What makes problems alike, so that many of them become one."""

    plural: str
    """It follows their count, as in "rows have no label"."""
    subject: str = ""
    """The slide or the cell. Without one, the row's number stands for it."""
    cause: str = ""


@dataclass(frozen=True)
class Problem:
    """An error stops training. `row` is the number that a spreadsheet shows, or None for the whole table."""

    severity: Severity
    row: int | None
    message: str
    fault: Fault | None = None
    parts: tuple["Problem", ...] = ()
    """The problems that this one stands for."""

    def __str__(self) -> str:
        return self.message if self.row is None else f"Row {self.row}: {self.message}"


class Outcome(NamedTuple):
    """What an ordered target knows of a slide."""

    kind: OrderedKind
    columns: tuple[str, ...]
    """The heading of the grade or the number; or those of the time and the event."""
    value: float
    """The grade's place from 1, the number, or the time."""
    event: bool | None = None


@dataclass(frozen=True, kw_only=True)
class Entry(SlideRef):
    """One labelled slide."""

    label: str
    patient: str
    stated_mpp: float | None = None
    """The table's scale, if it has one. `mpp` is the one that counts."""
    row: int = 0
    columns: Mapping[str, str] = field(default_factory=dict, hash=False)
    """Every cell of the slide's row, as typed."""
    file_mpp: float | None = None
    scanner: str = ""
    stated_label: str = field(default="", compare=False)
    """As the table has it, before any merge."""
    features_id: str | None = None
    """Of the file at `path`, where it has an `image`."""
    outcome: Outcome | None = None
    """For a number or a time, `label` is only its group: low or high."""

    @property
    def label_text(self) -> str:
        """With the number or the time, where `label` is its group."""
        if self.outcome is None or self.outcome.kind == "ordinal":
            return self.label
        ending = {True: "event at ", False: "censored at ", None: ""}[self.outcome.event]
        return f"{ending}{self.outcome.value:g}"

    @property
    def effective_mpp(self) -> float | None:
        return self.mpp or self.file_mpp


@dataclass(frozen=True)
class Cohort:
    """`entries` are sorted by name, so nothing that is made from them depends on the order of the rows."""

    entries: tuple[Entry, ...]
    classes: tuple[str, ...]
    problems: tuple[Problem, ...] = ()
    table: Path | None = None
    merge: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The class that each merged or renamed label became."""
    unused: tuple[tuple[str, Path], ...] = ()
    """The patient and the file of each slide that has a row, but was left out or has no label."""
    lacking: tuple[str, ...] = ()
    """The patient of each other slide that has a row but no entry, as when its file is missing or damaged."""

    @property
    def labels(self) -> list[str]:
        return [entry.label for entry in self.entries]

    @property
    def patients(self) -> list[str]:
        return [entry.patient for entry in self.entries]

    @property
    def outcome(self) -> Outcome | None:
        """The first slide's, which tells the kind of target. None for classes."""
        return self.entries[0].outcome if self.entries else None

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "error"]

    def require_valid(self) -> None:
        require_no_errors(self.table, self.problems)

    def column(self, name: str) -> list[str]:
        """Each slide's cell in a column of the table. `scanner` and `patient` need not be in the table."""
        headings = list(self.entries[0].columns) if self.entries else []
        if column_key(name) in {"scanner", "patient"} - set(map(column_key, headings)):
            return [getattr(entry, column_key(name)) for entry in self.entries]
        heading = find_heading(self.table, headings, name)
        return [entry.columns[heading] for entry in self.entries]

    def subset(self, indices: Iterable[int]) -> Self:
        """Those entries. The classes stay, so that class numbers mean the same in every subset."""
        return replace(self, entries=tuple(self.entries[index] for index in indices))

    def to_json(self) -> dict[str, Any]:
        """What `emmil check --json` prints."""
        return {
            "slides": [
                {"slide": e.name, "label": e.label, "patient": e.patient, "mpp": e.effective_mpp}
                | ({"value": e.outcome.value, "event": e.outcome.event} if e.outcome else {})
                for e in self.entries
            ],
            "classes": list(self.classes),
            "problems": [
                {"severity": p.severity, "row": p.row, "message": p.message}
                | ({"rows": sorted({part.row for part in p.parts if part.row})} if p.parts else {})
                for p in self.problems
            ],
        }


def find_heading(table: Path | None, headings: Sequence[str], name: str) -> str:
    """The heading that the user means by `name`. A table's headings all differ in `column_key`."""
    for heading in headings:
        if column_key(heading) == column_key(name):
            return heading
    raise CohortError(
        f"{table or 'The table'} has no column '{name}'. Its columns are: {', '.join(headings)}."
    )


def require_no_errors(table: Path | None, problems: Iterable[Problem]) -> None:
    if lines := "".join(
        f"\n  {problem}" for problem in in_row_order(problems) if problem.severity == "error"
    ):
        raise CohortError(f"{table or 'The label table'} cannot be used yet:{lines}")


def in_row_order(problems: Iterable[Problem]) -> tuple[Problem, ...]:
    """Each problem once, and one for a fault that hits many rows. Those of no single row come last."""

    def place(problem: Problem) -> tuple[bool, int]:
        return problem.row is None, problem.row or 0

    alike: dict[object, list[Problem]] = defaultdict(list)
    for each in sorted(dict.fromkeys(problems), key=place):
        alike[(each.severity, each.fault._replace(subject="")) if each.fault else each].append(each)
    return tuple(sorted((each for group in alike.values() for each in _as_one(group)), key=place))


def _as_one(group: list[Problem]) -> list[Problem]:
    first = group[0]
    if len(group) < _MANY or first.fault is None:
        return group
    subjects = defaultdict(list)
    for each in group:
        subjects[(each.fault and each.fault.subject) or f"row {each.row}"].append(each)
    if 1 < len(subjects) < _MANY:
        return [each for alike in subjects.values() for each in _as_one(alike)]
    if len(subjects) == 1:
        message = f"In {len(group):,} rows ({listing([each.row for each in group])}): {first.message}"
    else:
        named = listing(subjects, most=_NAMED[first.severity])
        example = f"In row {first.row}, for one: {first.message}" if first.row else first.message
        message = f"{len(subjects):,} {first.fault.plural} ({named}). {example}"
    return [Problem(first.severity, None, message, parts=tuple(group))]
