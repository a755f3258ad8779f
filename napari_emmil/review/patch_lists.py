"""Patches put in order for a reviewer: by score, by what a mark is worth, or by likeness. No torch."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from napari_emmil.arrays import Floats, Ints
from napari_emmil.mil.proposals import doubts, review_order
from napari_emmil.mil.smoothing import Smoother
from napari_emmil.model.record import Model
from napari_emmil.model.result import SlideResult
from napari_emmil.model.run import Run
from napari_emmil.review.training_tissue import Source, cohort_sample, training_slides
from napari_emmil.slides.geometry import PatchGeometry
from napari_emmil.study.marks import patch_shape
from napari_emmil.study.reviews import Kind, Note
from napari_emmil.study.study import Study

_SIMILAR_PER_SLIDE = 3  # or the list would be one patch's neighbours


@dataclass(frozen=True)
class Patch:
    source: Source
    cell: tuple[int, int]
    about: str
    """The class in question."""
    score: float
    """The model's probability of that class."""

    def note(self, kind: Kind, text: str) -> Note:
        return Note(self.source.slide_id, kind, text, patch_shape(self.source.grid, self.cell))


@dataclass(frozen=True, eq=False)
class PatchList:
    """A sequence of `Patch`, held as arrays."""

    sources: tuple[Source, ...]
    classes: tuple[str, ...]
    geometry: PatchGeometry
    rows: Ints
    """(n, 4): index of the source, the cell's row and column, and index of the class in question."""
    scores: Floats

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Patch:
        source, row, column, about = self.rows[index].tolist()
        return Patch(self.sources[source], (row, column), self.classes[about], float(self.scores[index]))

    def take(self, indices: Ints) -> Self:
        return replace(self, rows=self.rows[indices], scores=self.scores[indices])

    def find(self, slide_id: str, cell: tuple[int, int]) -> int | None:
        sources = [index for index, source in enumerate(self.sources) if source.slide_id == slide_id]
        found = np.flatnonzero(np.isin(self.rows[:, 0], sources) & (self.rows[:, 1:3] == cell).all(axis=1))
        return int(found[0]) if len(found) else None

    def marks(self, study: Study) -> dict[int, Note]:
        """The standing mark of each patch that has one, by its place in the list."""
        marks: dict[int, Note] = {}
        for index in np.unique(self.rows[:, 0]):
            source, places = self.sources[index], np.flatnonzero(self.rows[:, 0] == index)
            of_slide = study.marks(source.slide_id)
            latest = of_slide.latest(source.grid, self.rows[places, 1:3])
            marked = zip(places[latest >= 0].tolist(), latest[latest >= 0].tolist(), strict=True)
            marks |= {place: of_slide.marks[mark] for place, mark in marked}
        return marks


NO_PATCHES = PatchList((), (), PatchGeometry(1, (1.0,)), np.empty((0, 4), int), np.empty(0))


class _Part(NamedTuple):
    """One slide's share of a list."""

    source: Source
    cells: Ints
    about: Ints
    scores: Floats


def by_score(
    model: Model, source: Source, result: SlideResult, about: int, sigma: float, *, rising: bool
) -> PatchList:
    """All of one slide's patches, each with its own probability, in the order of their smoothed ones."""
    scores, smoothed = result.probabilities[:, about], result.smoothed(sigma)[:, about]
    patches = _joined(model, [_Part(source, result.cells, np.full(len(scores), about), scores)])
    return patches.take(np.argsort(smoothed if rising else -smoothed, kind="stable"))


def proposed_on_slide(
    model: Model, source: Source, result: SlideResult, about: int, study: Study
) -> PatchList:
    """One slide's unmarked patches, those most worth a mark first."""
    part, doubt = _unmarked(
        model, study, source, result.cells, result.probabilities, np.full(len(result.cells), about)
    )
    return _joined(model, [part]).take(review_order(doubt))


def proposed_in_cohort(run: Run, study: Study, count: int, hidden: Collection[str] = ()) -> PatchList:
    """The unmarked training patches most worth a mark, leaving out the slides whose ids are `hidden`."""
    model = run.model
    found = [
        _unmarked(
            model,
            study,
            source,
            each.cells[each.typical],
            each.probabilities[each.typical],
            _in_question(model, source, each.probabilities[each.typical]),
        )
        for source, each in training_slides(run, hidden)
        if len(each.kept)  # no patch model learns from a slide that all of them held out
    ]
    if not found:
        return NO_PATCHES
    parts, doubt = zip(*found, strict=True)
    return _joined(model, parts).take(review_order(np.hstack(doubt))[:count])


def similar_in_cohort(run: Run, descriptor: Floats, count: int, hidden: Collection[str] = ()) -> PatchList:
    """The training patches that look most like one, a few from each slide at most."""
    parts, nearest = [], []
    for source, rounds in training_slides(run, hidden):
        width = min(len(descriptor), rounds.descriptors.shape[1])  # older runs kept fewer directions
        distances = np.linalg.norm(
            rounds.descriptors[:, :width] - descriptor[:width].astype(np.float32), axis=1
        )
        best = np.argsort(distances)[:_SIMILAR_PER_SLIDE]
        about = _in_question(run.model, source, rounds.probabilities[best])
        parts.append(_Part(source, rounds.cells[best], about, rounds.probabilities[best, about]))
        nearest.append(distances[best])
    return (
        _joined(run.model, parts).take(np.argsort(np.concatenate(nearest))[:count]) if parts else NO_PATCHES
    )


def descriptor_of(run: Run, patch: Patch, result: SlideResult | None) -> Floats | None:
    """A patch's appearance, from the result if that is of its slide, or else from training."""
    slide_id = patch.source.slide_id
    known = result if result and result.summary.slide_id == slide_id else run.rounds(slide_id)
    if known is None:
        return None
    found = known.descriptors[(known.cells == patch.cell).all(axis=1)]
    return found[0] if len(found) else None


def of_sample(run: Run, rows: Ints, about: int | None = None) -> PatchList:
    """Those rows of the `cohort_sample`, as patches of that class, or else each of the class in question."""
    model, sample = run.model, cohort_sample(run)
    bags, probabilities = sample.pool.bags[rows], sample.probabilities[rows]
    classes = np.full(len(rows), about or 0)
    for bag in np.unique(bags) if about is None else ():
        classes[bags == bag] = _in_question(model, sample.sources[bag], probabilities[bags == bag])
    table, scores = (
        np.column_stack([bags, sample.cells[rows], classes]),
        probabilities[range(len(rows)), classes],
    )
    return PatchList(sample.sources, model.patch_classes, model.geometry, table, scores)


def taking_turns(slides: Ints, count: int) -> Ints:
    """The best `count` of ranked patches on these slides, which take turns and give a quarter at most."""
    by_slide = np.argsort(slides, kind="stable")
    turns = np.empty(len(slides), int)
    turns[by_slide] = np.arange(len(slides)) - np.searchsorted(slides[by_slide], slides[by_slide])
    best = np.flatnonzero(turns < count / 4)[:count]
    return best[np.argsort(turns[best], kind="stable")]


def _in_question(model: Model, source: Source, probabilities: Floats) -> Ints:
    """The slide's label; or on a background slide, the disease that each patch most resembles."""
    label = model.classes.index(source.label)
    if label != model.background_index:
        return np.full(len(probabilities), label)
    diseases = np.delete(np.arange(len(model.classes)), label)
    about: Ints = diseases[probabilities[:, diseases].argmax(axis=1)]
    return about


def _unmarked(
    model: Model, study: Study, source: Source, cells: Ints, probabilities: Floats, about: Ints
) -> tuple[_Part, Floats]:
    """The patches that have had no mark yet, and their doubts."""
    rows = np.flatnonzero(study.marks(source.slide_id).latest(source.grid, cells) < 0)
    scores = probabilities[np.arange(len(cells)), about].astype(np.float32)
    smoothed = Smoother(cells, model.selection.sigma)(scores)
    background = model.background is not None and source.label == model.background
    doubt = doubts(scores[rows], smoothed[rows], background=background)
    return _Part(source, cells[rows], about[rows], scores[rows]), doubt


def _joined(model: Model, parts: Sequence[_Part]) -> PatchList:
    rows = [
        np.column_stack([np.full(len(p.cells), index), p.cells, p.about]) for index, p in enumerate(parts)
    ]
    sources, scores = tuple(part.source for part in parts), np.concatenate([part.scores for part in parts])
    return PatchList(sources, model.patch_classes, model.geometry, np.concatenate(rows), scores)
