"""Bags of instances, and what EM asks of a learner."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from napari_emmil.arrays import Arrays, Floats, Ints, Mask


class InstanceMark(IntEnum):
    """A reviewer's mark on one instance. A value of 0 or more is a class that replaces the bag's."""

    FREE = -1
    KEEP = -2
    DROP = -3
    EXCLUDE = -4
    """An artefact: no part of training, smoothing, thresholds or the bag's answer."""


@dataclass(frozen=True, eq=False)
class Bag:
    """One slide or sequence. A learner finds the instances' data by `key`."""

    key: str
    coords: Ints
    """(n, 2) cells or (n, 1) frames."""
    label: int
    patient: str
    given_marks: Ints | None = None
    """(n,) values of `InstanceMark`, or classes."""
    added: Mask | None = None
    """(n,) True for an instance that is no part of the even sample: here for a mark, or ruled out."""
    whole: bool = True
    """False for a sample, whose instances lack some of their neighbours."""
    context: Ints | None = None
    """(n,) the instance whose coarser scales stand in for each one's, which may show what is ruled out."""
    views: Mapping[int, "Bag"] = field(default_factory=dict)
    """The bag as each member that trains on it sees it, where members have rules of their own."""

    @cached_property
    def marks(self) -> Ints:
        return np.full(len(self.coords), InstanceMark.FREE) if self.given_marks is None else self.given_marks

    @cached_property
    def typical(self) -> Mask:
        """The instances that stand for the bag. Only they are smoothed, thresholded and summed up."""
        usable: Mask = self.marks != InstanceMark.EXCLUDE
        return usable if self.added is None else usable & ~self.added

    def typical_part(self, values: Floats, axis: int = 0) -> Floats:
        return values if self.typical.all() else values.compress(self.typical, axis)

    def in_context(self, features: Floats) -> Floats:
        """Its (scales, n, width) features, with the stand-ins of `context`."""
        return (
            features if self.context is None else np.concatenate([features[:1], features[1:, self.context]])
        )

    def thinned(self, even: Ints) -> tuple[Self, Ints]:
        """With only those typical instances, and the marked ones; and the instances that it holds."""
        views: list[Bag] = [self, *self.views.values()]
        stand_ins = (bag.context[even] for bag in views if bag.context is not None)
        rows = np.unique(np.concatenate([even, np.flatnonzero(self.marks != InstanceMark.FREE), *stand_ins]))
        return self._only(rows, even), rows

    def _only(self, rows: Ints, even: Ints) -> Self:
        context = None
        if self.context is not None:
            context = np.searchsorted(rows, np.where(np.isin(rows, even), self.context[rows], rows))
        typical = np.isin(rows, even) & self.typical[rows]
        return replace(
            self,
            coords=self.coords[rows],
            given_marks=self.marks[rows],
            added=~(typical if typical.any() else np.isin(rows, even)),
            whole=self.whole and len(even) == self.typical.sum(),
            context=context,
            views={member: view._only(rows, even) for member, view in self.views.items()},
        )


@dataclass(frozen=True, eq=False)
class Lesson:
    """One bag's part of an M step. Weights average 1 over all the step's lessons."""

    bag: Bag
    instances: Ints
    labels: Ints
    weights: Floats


class Learner(Protocol):
    """A patch model for each scale. Pixels, cached embeddings and frames differ only here."""

    def fit(self, lessons: Sequence[Lesson], round_index: int) -> float:
        """One M step, going on from the present weights; returns the mean loss.

        Randomness derives from the learner's seed and `round_index`, so a resumed run repeats.
        """

    def predict(self, bags: Sequence[Bag]) -> list[Floats]:
        """For each bag, float32 probabilities of shape (scales, instances, classes)."""

    def state(self) -> Arrays:
        """A copy of everything that the next `fit` or `predict` depends on."""

    def restore(self, state: Arrays) -> None: ...
