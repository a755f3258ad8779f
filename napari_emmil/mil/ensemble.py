"""EM on several folds in step, so that every round can be tested on held-out bags."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property

import joblib
import numpy as np

from napari_emmil.arrays import Arrays, Floats, Ints
from napari_emmil.mil.bags import Bag, InstanceMark, Learner
from napari_emmil.mil.em import Round, run_em
from napari_emmil.mil.outliers import FROM_PERCENTILE, unlike_background
from napari_emmil.mil.threads import serial_blas
from napari_emmil.mil.thresholds import Selection

_SIDE_BY_SIDE = min(joblib.cpu_count(), 5)  # each holds a copy of its kept instances
NEVER = -1
"""The fold of a bag that every member trains on."""


@dataclass(frozen=True, eq=False)
class Stage:
    """Every member after one round. A member whose EM has settled stays as it was."""

    index: int
    rounds: list[Round]
    states: list[Arrays]
    held_out: list[Floats] = field(default_factory=list)
    """Filled by `Ensemble.held_out`."""


class Ensemble:
    """Member k trains on the bags outside fold k."""

    def __init__(
        self,
        bags: Sequence[Bag],
        folds: Ints,
        new_learner: Callable[[], Learner],
        background: int | None,
        features: Mapping[str, Floats] | None = None,
    ) -> None:
        """With a frozen encoder's `features`, a very selective EM is given hints."""
        self._features = features
        self.bags, self.folds, self.background = bags, folds, background
        self.members = range(folds.max() + 1)
        self.held: list[int] = np.flatnonzero(folds != NEVER).tolist()
        self._new_learner = new_learner

    def trained_by(self, member: int) -> list[Bag]:
        pairs = zip(self.bags, self.folds, strict=True)
        return [bag.views.get(member, bag) for bag, fold in pairs if fold != member]

    def lenders(self, member: int) -> list[Bag]:
        """Held-out bags, with only their marks for classes that the member would otherwise never see.

        Without them, its evidence would not compare with the other members'. They tell no bag's label.
        """
        if all(bag.given_marks is None for bag in self.bags):
            return []
        marked = (
            np.unique(bag.given_marks) for bag in self.trained_by(member) if bag.given_marks is not None
        )
        seen = np.concatenate([[bag.label for bag in self.bags], *marked])
        held = (self.bags[row] for row in np.flatnonzero(self.folds == member).tolist())
        unseen = ((bag, (bag.marks >= 0) & ~np.isin(bag.marks, seen)) for bag in held)
        return [
            replace(bag, given_marks=np.where(lent, bag.marks, InstanceMark.FREE))
            for bag, lent in unseen
            if lent.any()
        ]

    def stages(self, selection: Selection, rounds: int, after: Stage | None = None) -> Iterator[Stage]:
        """As `run_em`, for all the members."""
        if after is None:
            yield (after := self.first)
        if after.index < rounds:
            yield from self._stages(selection, rounds, after)

    @cached_property
    def first(self) -> Stage:
        """The first M step, which every selection shares."""
        return next(self._stages(Selection(0, 0, 0), 0, None))

    def _stages(self, selection: Selection, rounds: int, after: Stage | None) -> Iterator[Stage]:
        learners = [self._learner(after, member) for member in self.members]
        runs = [
            run_em(
                self.trained_by(member),
                learners[member],
                selection,
                rounds=rounds,
                background=self.background,
                after=after.rounds[member] if after else None,
                lenders=self.lenders(member),
                hints=self._hints(member, selection) if rounds else None,
            )
            for member in self.members
        ]
        while any(latest := _advance(runs)):
            before = after.rounds if after else []
            now = [each or before[member] for member, each in enumerate(latest)]
            after = Stage(max(each.index for each in now), now, [learner.state() for learner in learners])
            yield after

    def held_out(self, stage: Stage) -> list[Floats]:
        """For each bag of `held`, (scales, n, classes) from the member that did not train on it."""
        if not stage.held_out:
            found: dict[int, Floats] = {}
            for member in self.members:
                rows = np.flatnonzero(self.folds == member).tolist()
                predicted = self._learner(stage, member).predict([self.bags[row] for row in rows])
                found.update(zip(rows, predicted, strict=True))
            stage.held_out.extend(found[row] for row in self.held)
        return stage.held_out

    def _hints(self, member: int, selection: Selection) -> list[Floats] | None:
        if (
            self._features
            and self.background is not None
            and selection.sigma
            and selection.p1 >= FROM_PERCENTILE
        ):
            return unlike_background(self.trained_by(member), self._features, self.background)
        return None

    def _learner(self, stage: Stage | None, member: int) -> Learner:
        learner = self._new_learner()
        if stage:
            learner.restore(stage.states[member])
        return learner


def _advance(runs: Sequence[Iterator[Round]]) -> list[Round | None]:
    """The next round of each, side by side. A lone member uses the cores itself."""
    if len(runs) == 1:
        return [next(runs[0], None)]
    with serial_blas(), ThreadPoolExecutor(_SIDE_BY_SIDE) as pool:
        return list(pool.map(lambda run: next(run, None), runs))
