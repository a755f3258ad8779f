"""AUROCs with their noise, for the choices that training makes from held-out patients."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from napari_emmil.arrays import Floats, Ints, Mask


class Gain(NamedTuple):
    """A difference in AUROC, and how many standard errors it is."""

    size: float
    z: float


def auroc(positive: Mask, scores: Floats) -> float:
    return float(_placements(positive, scores)[0].mean())


def gain(positive: Mask, scores: Floats, other: Floats) -> Gain:
    """Of `scores` over `other` on the same cases (DeLong et al. 1988)."""
    pairs = zip(_placements(positive, scores), _placements(positive, other), strict=True)
    differences = [first - second for first, second in pairs]
    size = float(differences[0].mean())
    return Gain(size, size / float(np.sqrt(sum(each.var() / len(each) for each in differences) + 1e-12)))


def gain_over_chance(positive: Mask, scores: Floats, strata: Ints | None = None) -> Gain:
    """Among the pairs of cases that share a stratum (van Elteren's test). Nothing, if there are none."""
    strata = np.zeros(len(scores), int) if strata is None else strata
    excess = weight = variance = 0.0
    for stratum in np.intersect1d(strata[positive], strata[~positive]):
        own = strata == stratum
        pairs = positive[own].sum() * (~positive[own]).sum() / (own.sum() + 1)
        excess += pairs * (auroc(positive[own], scores[own]) - 0.5)
        weight, variance = weight + pairs, variance + pairs / 12
    return Gain(float(excess / weight), float(excess / np.sqrt(variance))) if weight else Gain(0, 0)


def by_group(groups: Sequence[Hashable], values: Floats) -> tuple[Ints, Floats]:
    """The first row of each group, and its mean of the rows of `values`: a patient must count once."""
    places: dict[Hashable, int] = {}
    group = np.array([places.setdefault(each, len(places)) for each in groups])
    sums = np.zeros((len(places), values.shape[1]))
    np.add.at(sums, group, values)
    return np.unique(group, return_index=True)[1], sums / np.bincount(group)[:, None]


def _placements(positive: Mask, scores: Floats) -> tuple[Floats, Floats]:
    """The share of the negatives below each positive, and of the positives above each negative."""
    ranks = rankdata(scores)
    below = [ranks[side] - rankdata(scores[side]) for side in (positive, ~positive)]
    return below[0] / len(below[1]), 1 - below[1] / len(below[0])
