"""What marks say about all tissue that looks like them. The window's preview learns it the same way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple, Self

import numpy as np

from napari_emmil.arrays import Floats, Ints, Mask
from napari_emmil.mil.look_alikes import (
    INSISTING_BAGS,
    LEAST_MARKS,
    Found,
    Pool,
    find_look_alikes,
    is_all_that_tells,
    neighbours,
)
from napari_emmil.model.target import Target
from napari_emmil.slides.geometry import Grid
from napari_emmil.slides.sampling import sample_cells
from napari_emmil.study.marks import Marks
from napari_emmil.study.reviews import LEFT_OUT, Kind, Note
from napari_emmil.text import text_key

POOL_LOCATIONS = 30_000
_LEAST_OF_A_SLIDE = 48


class Statement(NamedTuple):
    """What some marks say: `CLASS` or `NOT_DISCRIMINATIVE` of a class, or `ARTEFACT`."""

    kind: Kind
    name: str = ""

    @classmethod
    def of(cls, mark: Note, classes: Sequence[str], target: Target) -> Self:
        if mark.kind is Kind.ARTEFACT:
            return cls(mark.kind)
        name = next((each for each in classes if text_key(each) == text_key(mark.text)), mark.text)
        if mark.kind is Kind.NOT_DISCRIMINATIVE:
            return cls(mark.kind, name)
        if name == target.background and len(target.classes) == 2:
            return cls(Kind.NOT_DISCRIMINATIVE, target.classes[target.lesions[0]])
        return cls(Kind.CLASS, name)

    @property
    def wording(self) -> str:
        return Note("", self.kind, self.name).wording

    def contradicts(self, other: "Statement") -> bool:
        kinds = {self.kind, other.kind}
        if kinds == {Kind.ARTEFACT, Kind.NOT_DISCRIMINATIVE}:
            return Kind.ARTEFACT in (self.name, other.name)
        if kinds == {Kind.CLASS, Kind.NOT_DISCRIMINATIVE}:
            return self.name == other.name
        return Kind.CLASS in kinds and self != other


class Effect(Enum):
    RULES_OUT = "left out of training and of every answer"
    UNTEACHES = "never trained on as that class; it stays evidence for another"
    TEACHES = "trained on as that class, on its slides"
    NAMES = "trained on as that class, on every slide"


@dataclass(frozen=True, eq=False)
class Rule:
    statement: Statement
    effect: Effect
    detectors: Floats
    """(k, width + 1). Tissue that any of them matches is a look-alike."""
    warning: str = ""


@dataclass(frozen=True, eq=False)
class MarkedSlide:
    cells: Ints
    descriptors: Floats
    label: int
    said: Mapping[Statement, Mask]
    batches: Ints
    """As `Marks.batches`."""

    def denies(self, statement: Statement) -> Mask:
        """The cells whose own marks say the opposite."""
        opposite = [where for other, where in self.said.items() if other.contradicts(statement)]
        return np.asarray(np.any([np.zeros(len(self.cells), bool), *opposite], axis=0))

    def thinned(self, about: int) -> "MarkedSlide":
        """An even sample, and a sample of the marks with their neighbours."""
        if len(self.cells) <= about:
            return self
        rows = [sample_cells(self.cells, about)]
        around = neighbours(self.cells) if self.said else np.empty((0, 8), int)
        for where in self.said.values():
            marked = np.flatnonzero(where)[sample_cells(self.cells[where], max(about // 2, 100))]
            rows += [marked, around[marked].ravel()]
        kept = np.setdiff1d(np.concatenate(rows), [-1])
        said = {statement: where[kept] for statement, where in self.said.items()}
        return MarkedSlide(self.cells[kept], self.descriptors[kept], self.label, said, self.batches[kept])


@dataclass(frozen=True)
class Learnt:
    rules: tuple[Rule, ...]
    local: Mapping[Statement, str]
    """Why those marks count only where they lie."""


def statements(
    marks: Marks, grid: Grid, cells: Ints, classes: Sequence[str], target: Target
) -> dict[Statement, Mask]:
    """The cells of which each is the last word. `classes` spells the names."""
    latest = marks.latest(grid, cells)
    said: dict[Statement, list[int]] = {}
    for index in np.unique(latest[latest >= 0]).tolist():
        if (mark := marks.marks[index]).wording != LEFT_OUT:
            said.setdefault(Statement.of(mark, classes, target), []).append(index)
    return {statement: np.isin(latest, indices) for statement, indices in said.items()}


def pool_share(slides: int) -> int:
    """How many locations of each slide rules are learnt from."""
    return max(_LEAST_OF_A_SLIDE, POOL_LOCATIONS // slides)


def learn_rules(slides: Sequence[MarkedSlide], target: Target) -> Learnt:
    """From these slides alone, which should be `thinned` to their `pool_share`."""
    said = sorted({statement for slide in slides for statement in slide.said})
    if not said:
        return Learnt((), {})
    width = min(slide.descriptors.shape[1] for slide in slides)
    pool = Pool.of(
        [each.cells for each in slides],
        [each.descriptors[:, :width] for each in slides],
        [each.label for each in slides],
    )
    where = {
        statement: np.concatenate([s.said.get(statement, np.zeros(len(s.cells), bool)) for s in slides])
        for statement in said
    }
    candidates, local, batches = [], {}, np.concatenate([each.batches for each in slides])
    for statement, marked in where.items():
        if statement.kind is Kind.NOT_DISCRIMINATIVE and not _is_disease(statement.name, target):
            continue  # it only speaks against other marks
        opposite = [own for other, own in where.items() if other.contradicts(statement)]
        denied = np.any([np.zeros_like(marked), *opposite], axis=0)
        found = find_look_alikes(pool, marked, denied, batches, target.background_index)
        candidates += [(statement, each) for each in found]
        if marked.sum() < LEAST_MARKS:
            local[statement] = f"a rule takes at least {LEAST_MARKS} marked patches that look alike"
        elif not found:
            local[statement] = "they show no tissue that stands apart from the rest"
    rules, refused = _admitted(pool, candidates, target)
    return Learnt(rules, local | refused)


def _admitted(
    pool: Pool, candidates: Sequence[tuple[Statement, Found]], target: Target
) -> tuple[tuple[Rule, ...], dict[Statement, str]]:
    """The best supported first, since each is judged by what the earlier ones leave; and the refusals."""
    admitted: dict[tuple[Statement, Effect], list[tuple[Floats, str]]] = {}
    refused, gone = {}, np.zeros(len(pool.rows), bool)
    for statement, found in sorted(candidates, key=lambda each: not each[1].is_insisted_on):
        effect, remark = _effect(pool, found, statement, target, gone)
        if effect is None:
            refused[statement] = remark
            continue
        admitted.setdefault((statement, effect), []).append((found.detector, remark))
        if effect in (Effect.RULES_OUT, Effect.NAMES):
            gone |= found.matches
    rules = (
        Rule(statement, effect, np.array([each for each, _ in own], np.float32), max(text for _, text in own))
        for (statement, effect), own in admitted.items()
    )
    return tuple(rules), refused


def _is_disease(name: str, target: Target) -> bool:
    return name in target.classes and name != target.background


def _effect(
    pool: Pool, found: Found, statement: Statement, target: Target, gone: Mask
) -> tuple[Effect | None, str]:
    """What may be done to its matches, with any warning; or None, and why nothing may."""
    classes = target.classes
    if statement.kind is Kind.CLASS and _is_disease(statement.name, target):
        return Effect.TEACHES, ""
    sizes = np.bincount(pool.labels, minlength=len(classes))
    shares = np.bincount(pool.labels, found.matches, len(classes)) / np.maximum(sizes, 1)
    diseases = {name: shares[label] for label, name in enumerate(classes) if _is_disease(name, target)}
    if statement.kind is Kind.NOT_DISCRIMINATIVE and max(diseases.values()) > 1.5 * diseases[statement.name]:
        return Effect.UNTEACHES, ""
    commonest, home = max(diseases, key=diseases.__getitem__), classes[found.home]
    if diseases[commonest] > 2 * shares[found.home]:
        return (
            None,
            f"such tissue is commonest on {commonest} slides. If it is the same there, mark it on one",
        )
    is_new_class = statement.kind is Kind.CLASS and statement.name not in classes
    effect = Effect.NAMES if is_new_class else Effect.RULES_OUT
    if home not in diseases or not is_all_that_tells(pool, found, gone):
        return effect, ""
    danger = f"tissue is all that tells {home} slides from the rest, and may be the disease itself"
    if found.is_insisted_on:
        return effect, f"Warning: such {danger}."
    return None, f"such {danger}. If it is not, mark it on {INSISTING_BAGS} of them"
