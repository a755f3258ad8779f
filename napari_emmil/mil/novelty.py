"""How unlike the training tissue a location is: its Mahalanobis distance along the principal components."""

from collections.abc import Sequence

import numpy as np

from napari_emmil.arrays import Floats

_USUAL_SHARE = 0.95
_LEAST_VARIANCE = 0.1  # the components' mean variance is 1
_DEVIATIONS = 3


def fit_novelty(held_out: Sequence[Floats]) -> tuple[Floats, float]:
    """From the (n, width) features of held-out slides: weights for `novelty`, and a limit for its slide mean.

    The weights are scaled so that 95% of those locations have a novelty of at most 1.
    """
    weights = 1 / (np.mean([np.square(rows).mean(axis=0) for rows in held_out], axis=0) + _LEAST_VARIANCE)
    distances = [novelty(weights, rows) for rows in held_out]
    unit = max(float(np.quantile(np.concatenate(distances), _USUAL_SHARE)), 1e-6)
    means = np.array([each.mean() for each in distances]) / unit
    # Wider for few slides, which say little about the next one.
    spread = _DEVIATIONS * means.std(ddof=1) * (1 + 3 / len(means))
    return (weights / unit**2).astype(np.float32), float(means.mean() + spread)


def novelty(weights: Floats, rows: Floats) -> Floats:
    return np.asarray(np.sqrt(np.square(rows) @ weights))
