"""The one EM loop (Hou et al. 2015, Sec. 2 and 3)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from napari_emmil.arrays import Floats, Ints, Mask
from napari_emmil.mil.bags import Bag, InstanceMark, Learner, Lesson
from napari_emmil.mil.smoothing import Smoother
from napari_emmil.mil.thresholds import Selection, Thresholds, percentile
from napari_emmil.mil.weights import balanced_shares

SETTLED = 0.005
"""EM stops when a smaller share of the instances would change sides."""
MARK_WEIGHT = 3.0
"""How many ordinary instances of its class one marked instance counts for."""
_HEARD_AMONG = 1000  # a mark is never less than one part in this many of its class


@dataclass(frozen=True, eq=False)
class Round:
    """One M step and what came of it. The lists follow the bags."""

    index: int
    loss: float
    kept: list[Mask]
    """The instances that this M step trained on."""
    probabilities: list[Floats]
    """P(the bag's label) afterwards, averaged over the scales and not yet smoothed."""

    @property
    def kept_share(self) -> float:
        return float(np.concatenate(self.kept).mean())


def run_em(
    bags: Sequence[Bag],
    learner: Learner,
    selection: Selection,
    *,
    rounds: int,
    background: int | None = None,
    after: Round | None = None,
    lenders: Sequence[Bag] = (),
    hints: Sequence[Floats] | None = None,
) -> Iterator[Round]:
    """Yield the first M step, then up to `rounds` pairs of an E step and an M step.

    To go on from an earlier round, pass it as `after`, with the learner as that round left it.
    The first round does not depend on `selection`, so several settings can share it.
    Of the bags in `lenders`, only the instances that are marked as another class are trained on.
    `hints` score each bag's typical instances, and weigh as much as the map in the first E step.
    """

    def maximise(index: int, kept: list[Mask]) -> Round:
        loss = learner.fit(lessons([*bags, *lenders], [*kept, *(bag.marks >= 0 for bag in lenders)]), index)
        predicted = zip(bags, learner.predict(bags), strict=True)
        return Round(index, loss, kept, [scales[..., bag.label].mean(axis=0) for bag, scales in predicted])

    if after is None:
        after = maximise(0, [_with_marks(bag, bag.typical) for bag in bags])
        yield after
    smoothers = [Smoother(bag.coords[bag.typical], selection.sigma) for bag in bags]
    while after.index < rounds:
        scores = [
            smooth(probabilities[bag.typical])
            for bag, smooth, probabilities in zip(bags, smoothers, after.probabilities, strict=True)
        ]
        if hints and after.index == 0:
            scores = [_standard(score) + _standard(hint) for score, hint in zip(scores, hints, strict=True)]
        kept = expect(bags, scores, selection, background)
        if after.index > 0 and (np.concatenate(kept) != np.concatenate(after.kept)).mean() < SETTLED:
            return
        after = maximise(after.index + 1, kept)
        yield after


def expect(
    bags: Sequence[Bag], scores: Sequence[Floats], selection: Selection, background: int | None
) -> list[Mask]:
    """The E step, from the smoothed scores of each bag's typical instances."""
    of_class = class_percentiles(bags, scores, selection.p2)
    kept = []
    for bag, score in zip(bags, scores, strict=True):
        keep = bag.typical.copy()
        if bag.label != background:
            thresholds = Thresholds(float(percentile(score, selection.p1)), float(of_class[bag.label]))
            keep[bag.typical] = thresholds.keeps(score)
        kept.append(_with_marks(bag, keep))
    return kept


def class_percentiles(
    bags: Sequence[Bag], scores: Sequence[Floats], percent: float | Floats
) -> dict[int, Floats]:
    """Percentiles of each label's scores, in which patients weigh equally, then their slides."""
    shares = balanced_shares([bag.label for bag in bags], [bag.patient for bag in bags])
    result = {}
    for label in {bag.label for bag in bags}:
        members = [i for i, bag in enumerate(bags) if bag.label == label]
        sizes = [len(scores[i]) for i in members]
        weights = np.repeat(shares[members] / sizes, sizes)
        result[label] = percentile(np.concatenate([scores[i] for i in members]), percent, weights)
    return result


def lessons(bags: Sequence[Bag], kept: Sequence[Mask]) -> list[Lesson]:
    """The kept instances with their labels, weighted so that every class weighs the same."""
    shares = balanced_shares([bag.label for bag in bags], [bag.patient for bag in bags])
    taught = [i for i, keep in enumerate(kept) if keep.any()]
    instances = [np.flatnonzero(kept[i]) for i in taught]
    sizes = [len(chosen) for chosen in instances]
    labels = np.repeat([bags[i].label for i in taught], sizes)
    weights = np.repeat(shares[taught] / sizes, sizes)

    marks = np.concatenate([bags[i].marks[chosen] for i, chosen in zip(taught, instances, strict=True)])
    labels = np.where(marks >= 0, marks, labels)
    _weigh_marks(weights, labels, marks != InstanceMark.FREE)
    weights /= np.bincount(labels, weights)[labels]
    weights /= weights.mean()

    cuts = np.cumsum(sizes)[:-1]
    parts = zip(taught, instances, np.split(labels, cuts), np.split(weights, cuts), strict=True)
    return [Lesson(bags[i], chosen, label, weight.astype(np.float32)) for i, chosen, label, weight in parts]


def _standard(values: Floats) -> Floats:
    standard: Floats = (values - values.mean()) / (values.std() or 1)
    return standard


def _weigh_marks(weights: Floats, labels: Ints, marked: Mask) -> None:
    """Enough to be heard in a large cohort, but a drawn region must not drown the rest of its class."""
    for label in np.unique(labels[marked]):
        ours = (labels == label) & marked
        ordinary = weights[(labels == label) & ~marked]
        count = max(MARK_WEIGHT, len(ordinary) / _HEARD_AMONG)
        count = max(1, min(count, len(ordinary) / ours.sum()))
        weights[ours] = count * ordinary.mean() if len(ordinary) else 1


def _with_marks(bag: Bag, keep: Mask) -> Mask:
    marks = bag.marks
    kept: Mask = np.where(marks == InstanceMark.FREE, keep, (marks == InstanceMark.KEEP) | (marks >= 0))
    return kept
