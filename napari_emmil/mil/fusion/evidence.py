"""What the slide regression reads. Every feature is a weighted mean over the bag's instances.

So each term of the regression can be traced back to the locations that gave it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from napari_emmil.arrays import Floats, Ints
from napari_emmil.mil.fusion.regression import Feature

TAILS = (0.1, 0.01)
"""In runs of format 1: the top shares of the smoothed map whose means are features."""
_MOST_SURPRISE = 10.0
_FOCUS_REACH = 2.0  # cells


@dataclass(frozen=True, eq=False)
class Evidence:
    features: tuple[Feature, ...]
    values: Floats
    """(instances, features)"""
    weights: Floats
    """(instances, features); each column sums to 1."""

    @property
    def vector(self) -> Floats:
        vector: Floats = (self.values * self.weights).sum(axis=0)
        return vector

    def influence(self, centre: Floats, coefficients: Floats) -> Floats:
        """(instances, classes): each instance's part of the regression's terms for these features."""
        influence: Floats = ((self.values - centre) * self.weights) @ coefficients
        return influence


def joined(parts: Sequence[Evidence]) -> Evidence:
    return Evidence(
        tuple(feature for part in parts for feature in part.features),
        np.hstack([part.values for part in parts]),
        np.hstack([part.weights for part in parts]),
    )


def mean_of(block: str, names: Sequence[str], values: Floats, weights: Floats | None = None) -> Evidence:
    """The mean of each column, with one weight for each instance or equal ones."""
    column = np.full(len(values), 1 / len(values)) if weights is None else weights / weights.sum(dtype=float)
    features = tuple(Feature(block, name) for name in names)
    return Evidence(features, values.astype(np.float64), np.broadcast_to(column[:, None], values.shape))


def tails(names: Sequence[str], smoothed: Floats) -> Evidence:
    """For each column and tail, the mean above that quantile. A small focus barely moves the histogram."""
    ranks = np.argsort(np.argsort(-smoothed, axis=0, kind="stable"), axis=0)
    counts = [share * len(smoothed) for share in TAILS]
    return Evidence(
        tuple(Feature("tails", f"{name}: strongest {share:.0%}") for share in TAILS for name in names),
        np.tile(smoothed.astype(np.float64), len(TAILS)),
        np.hstack([np.clip(count - ranks, 0, 1) / count for count in counts]),
    )


def strongest(names: Sequence[str], smoothed: Floats, draws: Sequence[int]) -> Evidence:
    """For each column, the expected highest value among so many instances drawn at random.

    Unlike a maximum or a top percentile, that does not grow with the number of instances.
    """
    ranks = np.argsort(np.argsort(-smoothed, axis=0, kind="stable"), axis=0)
    return Evidence(
        tuple(Feature("tails", f"{name}: strongest of {count} patches") for count in draws for name in names),
        np.tile(smoothed.astype(np.float64), len(draws)),
        np.hstack([_chance_of_winning(len(smoothed), count)[ranks] for count in draws]),
    )


def focus(name: str, coords: Ints, probabilities: Floats, surprises: Floats) -> Evidence:
    """The greatest surprise, from 0 and levelling off. It is put down to the instances of that peak."""
    peak = surprises.argmax()
    value = _MOST_SURPRISE * np.tanh(max(surprises[peak], 0) / _MOST_SURPRISE)
    near = np.exp(-np.square(coords - coords[peak]).sum(axis=1) / (2 * _FOCUS_REACH**2))
    parts = near * (np.maximum(probabilities - np.median(probabilities), 0) + 1e-9)
    return mean_of("focus", [f"{name}: strongest focus"], (value * parts / parts.mean())[:, None])


@lru_cache(1024)
def _chance_of_winning(size: int, draws: int) -> Floats:
    """By rank, of being the highest of the draws. A bag with fewer instances gives its maximum."""
    draws, ranks = min(draws, size), np.arange(size - 1)
    steps = np.maximum(size - ranks - draws, 0) / (size - ranks - 1)
    return np.asarray(draws / size * np.r_[1, steps.cumprod()])
