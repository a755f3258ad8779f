"""What changed between a run and the one that it was retrained from. Needs no torch."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from napari_emmil.arrays import Arrays, Floats, Ints, Mask
from napari_emmil.errors import StoreError
from napari_emmil.mil.bags import InstanceMark
from napari_emmil.mil.look_alikes import Pool
from napari_emmil.mil.weights import balanced_shares
from napari_emmil.model.record import Model, TrainingSlide
from napari_emmil.model.result import SlideResult, read_result
from napari_emmil.model.rules import detectors_of
from napari_emmil.model.run import Run, SlideRounds
from napari_emmil.prediction.kept_results import find_result
from napari_emmil.study.study import NO_STUDY, Study

Pair = tuple[float, float]
"""Before and after."""


@dataclass(frozen=True)
class SlideChange:
    slide: TrainingSlide
    predictions: tuple[str, str]
    """Out of fold, before and after."""
    of_label: Pair
    """The probability of its label."""


@dataclass(frozen=True)
class Comparison:
    """Of the training slides that both runs have, each judged by models that did not train on its patient."""

    settings: dict[str, tuple[object, object]]
    """Those that differ."""
    new_classes: tuple[str, ...]
    relabelled: tuple[tuple[str, str | None, str | None], ...]
    """A slide's name and its label before and after; None where it was not trained on."""
    corrected: tuple[int, int]
    slides: tuple[SlideChange, ...]
    """Those whose answer changed, then the others by how far they moved."""
    accuracy: Pair | None
    """Balanced. Training was steered by these slides, so it is no test result."""
    patches_changed: float | None
    """The share of locations whose most likely class is another."""
    marked: int
    agreeing: tuple[int, int]
    """Of the `marked` patches, how many each run judges as the reviewer did."""


def compare_runs(old: Run, new: Run, study: Study = NO_STUDY) -> Comparison:
    """Both must hold their training record."""
    assert old.training
    assert new.training
    before, after = old.all_rounds(), new.all_rounds()
    same_grid = old.model.geometry == new.model.geometry
    slides, changed, agreed = [], [np.empty(0, bool)], [np.empty((2, 0), bool)]
    for slide in new.training.slides:
        if (earlier := old.training_slide(slide.slide_id)) is None:
            continue
        if earlier.probabilities and slide.probabilities and slide.label in old.model.classes:
            pairs = (old.model.classes, earlier.probabilities), (new.model.classes, slide.probabilities)
            was, now = old.model.prediction(earlier.probabilities), new.model.prediction(slide.probabilities)
            first, second = (each[classes.index(slide.label)] for classes, each in pairs)
            slides.append(SlideChange(slide, (was, now), (first, second)))
        if same_grid and earlier.grid == slide.grid and slide.held_out_by is not None:
            one, other = before[slide.slide_id], after[slide.slide_id]
            rows, others = _shared_cells(one.cells, other.cells)
            changed.append(
                _likeliest(old.model, one.probabilities[rows])
                != _likeliest(new.model, other.probabilities[others])
            )
            agreed.append(_agreement(old, one, new, other, slide, study))
    moved, agreement = np.concatenate(changed), np.hstack(agreed)
    slides.sort(key=lambda each: (len(set(each.predictions)) == 1, -abs(each.of_label[1] - each.of_label[0])))
    was_set, is_set = (run.model.settings.model_dump() | vars(run.model.selection) for run in (old, new))
    was_set["evidence"], is_set["evidence"] = old.model.evidence, new.model.evidence
    return Comparison(
        {name: (was_set[name], value) for name, value in is_set.items() if value != was_set[name]},
        tuple(name for name in new.model.patch_classes if name not in old.model.patch_classes),
        _relabelled(old.training.slides, new.training.slides),
        (old.training.corrected_locations, new.training.corrected_locations),
        tuple(slides),
        (_accuracy(slides, 0), _accuracy(slides, 1)) if slides else None,
        float(moved.mean()) if len(moved) else None,
        agreement.shape[1],
        (int(agreement[0].sum()), int(agreement[1].sum())),
    )


def _relabelled(
    old: Sequence[TrainingSlide], new: Sequence[TrainingSlide]
) -> tuple[tuple[str, str | None, str | None], ...]:
    was, now = ({slide.slide_id: slide.label for slide in slides} for slides in (old, new))
    names = {slide.slide_id: slide.name for slide in (*old, *new)}
    return tuple(
        (name, was.get(key), now.get(key)) for key, name in names.items() if was.get(key) != now.get(key)
    )


def changed_cells(old: Model, before: SlideResult, new: Model, after: SlideResult) -> Ints:
    """The rows of `after` whose most likely class is another than before. Both have the same grid."""
    rows, others = _shared_cells(before.cells, after.cells)
    changed: Mask = _likeliest(old, before.probabilities[rows]) != _likeliest(
        new, after.probabilities[others]
    )
    return others[changed]


def _shared_cells(first: Ints, second: Ints) -> tuple[Ints, Ints]:
    """For the cells that both have, their rows in each."""
    keys = (cells[:, 0].astype(np.int64) << 32 | cells[:, 1] for cells in (first, second))
    _, in_first, in_second = np.intersect1d(next(keys), next(keys), return_indices=True)
    return in_first, in_second


def _likeliest(model: Model, probabilities: Floats) -> NDArray[np.str_]:
    """Names, because two runs may order their classes differently."""
    names: NDArray[np.str_] = np.array(model.patch_classes)[probabilities.argmax(axis=1)]
    return names


def _agreement(
    old: Run, before: SlideRounds, new: Run, after: SlideRounds, slide: TrainingSlide, study: Study
) -> Mask:
    """(2, marked cells) whether each run's call is the reviewer's. Classes of patches alone are left out."""
    assert new.training
    model, label = new.model, new.model.classes.index(slide.label)
    marks = new.training.as_trained(study.marks(slide.slide_id), slide)
    marked = marks.instance_marks(slide.grid, after.cells, model.patch_classes, label, model.background_index)
    if marked is None:
        return np.empty((2, 0), bool)
    # Most marks lie outside the old run's sample, but within the result on which they were made.
    seen: SlideRounds | SlideResult = before
    with suppress(StoreError):
        if kept := find_result(old, slide.ref, study, slide.covariates)[1]:
            result = read_result(kept)
            seen = result if result.grid == slide.grid else before
    rows, others = _shared_cells(seen.cells, after.cells)
    calls = np.array([_calls(old, slide.slide_id, seen)[rows], _calls(new, slide.slide_id, after)[others]])
    marked = marked[others]
    named = np.array(model.patch_classes)[np.where(marked >= 0, marked, label)]
    agrees: Mask = (calls == named) != (marked == InstanceMark.DROP)
    return agrees[
        :, ~np.isin(marked, (InstanceMark.FREE, InstanceMark.EXCLUDE)) & (marked < len(model.classes))
    ]


def _calls(run: Run, slide_id: str, tissue: SlideRounds | SlideResult) -> NDArray[np.str_]:
    """Each cell's likeliest class; but what a rule takes away shows no disease, whatever it resembles."""
    calls, slide = _likeliest(run.model, tissue.probabilities), run.training_slide(slide_id)
    if run.model.rules and slide:
        pool = Pool.of([tissue.cells], [tissue.descriptors], [0])
        for detectors in detectors_of(run.model, _weights(run), slide.held_out_by).values():
            calls[pool.matches(detectors)] = run.model.background or ""
    return calls


@lru_cache(maxsize=2)
def _weights(run: Run) -> Arrays:
    return run.weights()


def _accuracy(changes: list[SlideChange], which: int) -> float:
    shares = balanced_shares([c.slide.label for c in changes], [c.slide.patient for c in changes])
    return float(shares @ [change.predictions[which] == change.slide.label for change in changes])
