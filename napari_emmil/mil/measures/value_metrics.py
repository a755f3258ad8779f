"""How good estimates of a number or of a risk are. `weights` are the resamples of `metrics`."""

import numpy as np

from napari_emmil.arrays import Floats, Ints, Mask
from napari_emmil.mil.measures.metrics import ratio, share
from napari_emmil.mil.survival import FollowUp

_PENALTY = 1e-3  # keeps a hazard ratio finite where a group has no event
_ROWS = 512


def agreement(truth: Floats, said: Floats, weights: Floats) -> dict[str, Floats]:
    errors, truth, said = said - truth, truth - truth[0], said - said[0]

    def covariance(one: Floats, other: Floats) -> Floats:
        return share(one * other, weights) - share(one, weights) * share(other, weights)

    spread, squared = covariance(truth, truth), share(errors**2, weights)
    spread[spread < 1e-12 * np.square(truth).max()] = 0
    return {
        "r": ratio(covariance(truth, said), np.sqrt(spread * covariance(said, said).clip(0))),
        "r2": 1 - ratio(squared, spread),
        "mae": share(np.abs(errors), weights),
        "rmse": np.sqrt(squared),
    }


def concordance(times: Floats, events: Mask, risks: Floats, folds: Ints, weights: Floats) -> Floats:
    """Harrell's C, over the pairs within each fold, since two models' risks need not compare."""
    right, pairs = np.zeros((2, weights.shape[1]))
    for fold in np.unique(folds):
        own = np.flatnonzero(folds == fold)
        firsts = own[events[own]]
        for rows in np.split(firsts, range(_ROWS, len(firsts), _ROWS)):
            gaps = times[own] - times[rows, None]
            earlier = (gaps > 0) | ((gaps == 0) & ~events[own])
            credit = earlier * (np.sign(risks[rows, None] - risks[own]) + 1) / 2
            right += (weights[rows] * (credit @ weights[own])).sum(axis=0)
            pairs += (weights[rows] * (earlier @ weights[own])).sum(axis=0)
    return ratio(right, pairs)


def hazard_ratios(times: Floats, events: Mask, features: Floats, weights: Floats) -> Floats:
    """(features, resamples) for one unit of each, in one Cox model. Every feature must vary."""
    spread = features.std(axis=0)
    standard = (features - features.mean(axis=0)) / spread
    found = []
    for counts in weights.T:
        drawn = counts > 0
        found.append(FollowUp(times[drawn], events[drawn], counts[drawn]).fit(standard[drawn], _PENALTY))
    return np.asarray(np.exp((np.array(found) / spread).clip(-50, 50)).T)
