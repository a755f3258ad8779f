"""From a few marked instances to all that look like them.

A logistic detector of the marks is refitted on its own matches, with each instance's neighbours having a say,
until it holds the whole kind of tissue. Marks on the fringe of another kind would drift into that kind, so a
detector is kept only if the marks turn out to be ordinary members of what it found.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from napari_emmil.arrays import Floats, Ints, Mask
from napari_emmil.mil.heads import fit_softmax
from napari_emmil.mil.measures.ranking import auroc

LEAST_MARKS = 5
"""Instances. Fewer could be a slip of the hand."""
MOST_REACH = 0.3
"""Of all instances. Beyond it the marks show ordinary tissue, which needs no detector."""
INSISTING_BAGS = 3
_ORDINARY, _SQUARELY = 0.6, 0.75  # typicality
_TELLING, _SILENT = 0.8, 0.65  # AUROC
_MOST_GROUPS, _FOLDS = 6, 4
_ROUNDS, _STEPS, _PENALTY = 7, 12, 0.1
_MOST_ROWS = 3000
_SAY = 3.0  # the most log-odds that an instance's neighbours add or take
_STEPS_AROUND = np.array([(row, column) for row in (-1, 0, 1) for column in (-1, 0, 1) if row or column])


@dataclass(frozen=True, eq=False)
class Pool:
    """The instances of some bags, end to end."""

    rows: Floats
    """(n, width) appearance."""
    neighbours: Ints
    """(n, 8) indices, or -1."""
    bags: Ints
    labels: Ints
    """(n,) the label of each one's bag."""

    @classmethod
    def of(cls, cells: Sequence[Ints], rows: Sequence[Floats], labels: Sequence[int]) -> Self:
        bags = np.repeat(np.arange(len(cells)), [len(each) for each in cells])
        around = neighbours(np.concatenate(cells), bags)
        return cls(np.concatenate(rows, dtype=np.float32), around, bags, np.array(labels)[bags])

    @cached_property
    def _counts(self) -> Ints:
        counts: Ints = np.count_nonzero(self.neighbours >= 0, axis=1)
        return counts

    def around(self, values: Floats | Mask) -> Floats:
        """The mean over each instance's neighbours; 0 if it has none."""
        padded = np.pad(values.astype(np.float32), (0, 1))
        return np.asarray(padded[self.neighbours] @ np.ones(8, np.float32) / np.maximum(self._counts, 1))

    def looks(self, detector: Floats) -> Floats:
        """Log-odds from each instance's own appearance. A detector's last weight is its bias."""
        return np.asarray(self.rows[:, : len(detector) - 1] @ detector[:-1] + detector[-1])

    def scores(self, detector: Floats) -> Floats:
        """Above 0 for a look-alike."""
        looks = self.looks(detector)
        return looks + self.around(looks.clip(-_SAY, _SAY))

    def matches(self, detectors: Floats) -> Mask:
        return np.asarray(np.any([self.scores(each) > 0 for each in detectors], axis=0))


def neighbours(cells: Ints, bags: Ints | int = 0) -> Ints:
    """(n, 8) for each of (n, 2) cells, the indices of those that touch it in its bag, or -1."""
    side = int(cells.max(initial=0)) + 3
    keys = (np.asarray(bags, np.int64) * side + cells[:, 0] + 1) * side + cells[:, 1] + 1
    order = np.argsort(keys, kind="stable")
    wanted = keys + (_STEPS_AROUND @ (side, 1))[:, None]
    found = order[np.searchsorted(keys[order], wanted).clip(max=len(keys) - 1)]
    return np.ascontiguousarray(np.where(keys[found] == wanted, found, -1).T)


@dataclass(frozen=True, eq=False)
class Found:
    detector: Floats
    home: int
    """The label of the bags whose marks it grew from."""
    matches: Mask
    is_insisted_on: bool
    """Whether many marks, in several bags, lie squarely in what it matches."""


def find_look_alikes(
    pool: Pool, marked: Mask, denied: Mask, batches: Ints, background: int | None
) -> list[Found]:
    """Detectors of the `marked` instances. Those `denied` have marks that say the opposite.

    Marks that were made together share a number in `batches`, and are taken to show one kind of tissue.
    """
    found: list[Found] = []
    known = np.zeros(len(marked), bool)
    for seeds in _groups(pool, marked, batches, known):
        if each := _grow(pool, seeds, marked, denied, background):
            found.append(each)
            known |= each.matches
    return found


def likeness(pool: Pool, examples: Floats) -> Floats:
    """How much each instance looks like the (m, width) `examples`, however few. Only its order means much."""
    rows = np.concatenate([pool.rows[:, : examples.shape[1]], examples], dtype=np.float32)
    like, unlike = np.arange(len(pool.rows), len(rows)), np.arange(len(pool.rows))
    return pool.scores(_fit(rows, like, unlike, None))


def _groups(pool: Pool, marked: Mask, batches: Ints, known: Mask) -> Iterator[Ints]:
    """The largest regions, the largest batches, then each label's other marks; while not yet `known`."""
    rows = np.flatnonzero(marked)
    starts, ends = np.repeat(np.arange(len(rows)), 8), pool.neighbours[rows].ravel()
    joined = (ends >= 0) & marked[ends]
    edges = (starts[joined], np.searchsorted(rows, ends[joined]))
    pieces = connected_components(coo_array((np.ones(joined.sum()), edges), (len(rows),) * 2), False)[1]
    together = np.unique(np.c_[batches[rows], pool.labels[rows]], axis=0, return_inverse=True)[1].ravel()
    loose = np.ones(len(rows), bool)
    for groups in (pieces, together):
        sizes, tried = np.bincount(groups[loose]), 0
        for group in np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes >= 2 * LEAST_MARKS)]:
            own = loose & (groups == group)
            if known[rows[own]].mean() < 0.7:
                if (tried := tried + 1) > _MOST_GROUPS:
                    continue
                yield rows[own]
            loose &= ~own
    for label in np.unique(pool.labels[rows]):
        own = rows[loose & (pool.labels[rows] == label)]
        if np.count_nonzero(~known[own]) >= max(LEAST_MARKS, 0.3 * len(own)):
            yield own[~known[own]]


def _grow(pool: Pool, seeds: Ints, marked: Mask, denied: Mask, background: int | None) -> Found | None:
    home = int(pool.labels[seeds[0]])
    # What tells another label's bags is never taken for more of the same.
    free = ((pool.labels == home) | (pool.labels == background)) & ~denied
    detector = _fit(pool.rows, seeds, np.flatnonzero(~marked), None)
    matches = np.zeros(len(marked), bool)
    for _ in range(_ROUNDS):
        scores = pool.scores(detector)
        before, matches = matches, scores > 0
        if matches.mean() > MOST_REACH:
            return None
        like, unlike = matches & free, ~marked & ((scores < -1) | ~free)
        like[seeds] = True
        if np.count_nonzero(before != matches) <= 0.03 * matches.sum():
            break
        detector = _fit(pool.rows, np.flatnonzero(like), np.flatnonzero(unlike), detector)
    if np.count_nonzero(matches & denied) > np.count_nonzero(matches & marked) / 2:
        return None
    others = np.flatnonzero(like & ~marked)
    if len(others) < LEAST_MARKS:
        return None
    like_rows, unlike_rows = np.flatnonzero(like), np.flatnonzero(unlike)
    unprompted = _fit(pool.rows, others, unlike_rows, detector)
    if _typicality(pool, seeds, others, unprompted) < _ORDINARY:
        return None
    backing = marked & matches & (pool.labels == home)
    backing &= (np.bincount(pool.bags, backing) >= LEAST_MARKS)[pool.bags]  # a stray mark backs no region
    backing[seeds] = True
    is_insisted_on = bool(
        np.count_nonzero(backing & matches) >= 2 * LEAST_MARKS
        and len(np.unique(pool.bags[backing & matches])) >= INSISTING_BAGS
        and _typicality(pool, np.flatnonzero(backing), others, unprompted) >= _SQUARELY
    )
    if (matches & denied).any():
        detector = _fit(pool.rows, like_rows, unlike_rows, detector, matches & denied)
    return Found(detector, home, pool.scores(detector) > 0, is_insisted_on)


def _typicality(pool: Pool, marks: Ints, others: Ints, detector: Floats) -> float:
    """About 1 if a detector of the `others` finds the marks as often, as clearly and in like company."""
    looks, matches = pool.looks(detector), pool.scores(detector) > 0
    company, placed = pool.around(matches), marks[(pool.neighbours[marks] >= 0).any(axis=1)]
    usual = company[others].mean()
    return float(
        min(
            matches[marks].mean(),
            np.median(looks[marks]) / max(float(np.median(looks[others])), 1e-3),
            company[placed].mean() / usual if len(placed) and usual else 1,
        )
    )


def is_all_that_tells(pool: Pool, found: Found, gone: Mask) -> bool:
    """Whether its matches tell the bags of its label from the rest, and nothing else does that is not `gone`.

    A shortcut leaves the disease behind when it is taken away. The disease itself leaves nothing.
    """
    ours = pool.labels == found.home
    _, first, bags = np.unique(pool.bags, return_index=True, return_inverse=True)
    positive = ours[first]
    if min(positive.sum(), (~positive).sum()) < 2:
        return False
    if auroc(positive, np.bincount(bags, found.matches) / np.bincount(bags)) < _TELLING:
        return False
    left = ~(found.matches | gone) & (pool.around(found.matches | gone) == 0)
    folds = (np.where(positive, positive.cumsum(), (~positive).cumsum()) % _FOLDS)[bags]
    scores = np.zeros(len(bags))
    for fold in np.unique(folds):
        like, unlike = (np.flatnonzero(left & (folds != fold) & side) for side in (ours, ~ours))
        looks = pool.looks(_fit(pool.rows, like, unlike, None)) * left
        scores[folds == fold] = (looks + 2 * pool.around(looks))[folds == fold]
    parts = zip(np.split(scores, first[1:]), np.split(left, first[1:]), strict=True)
    peaks = [np.sort(own[kept])[int(0.95 * kept.sum())] if kept.any() else 0 for own, kept in parts]
    return auroc(positive, np.array(peaks)) < _SILENT


def _fit(
    rows: Floats, like: Ints, unlike: Ints, start: Floats | None, stressed: Mask | None = None
) -> Floats:
    """The two sides weigh the same. The `stressed` instances add a quarter to the unlike side."""
    groups = [each[:: -(-len(each) // _MOST_ROWS) or 1] for each in (like, unlike)]
    groups += [] if stressed is None else [np.flatnonzero(stressed)]
    sizes = np.array([len(each) for each in groups])
    weights = np.repeat(np.array([0.5, 0.5, 0.125])[: len(sizes)] / np.maximum(sizes, 1), sizes)
    labels = (np.arange(len(weights)) < sizes[0]).astype(int)
    head = np.outer(np.zeros(rows.shape[1] + 1) if start is None else start, (-0.5, 0.5))
    head = fit_softmax(rows[np.concatenate(groups)], labels, weights, _PENALTY, head, _STEPS)[0]
    return np.asarray(head[:, 1] - head[:, 0])
