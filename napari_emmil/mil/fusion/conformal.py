"""Which classes remain plausible: split conformal sets, calibrated for each class on patients."""

import math
from collections.abc import Sequence

import numpy as np

from napari_emmil.arrays import Floats, Ints, Mask

MISS_RATE = 0.1
CLOSE_ODDS = 3.0
"""A class within these odds of the winner is always plausible. That only enlarges a set: coverage holds."""


def conformal_thresholds(
    probabilities: Floats, labels: Ints, patients: Sequence[str], miss_rate: float = MISS_RATE
) -> tuple[float, ...]:
    """The least probability at which each class is plausible, from held-out answers.

    A patient counts once, by their hardest slide. Fewer than nine patients can rule a class out nowhere.
    """
    thresholds = []
    for label, column in enumerate(probabilities.T):
        hardest: dict[str, float] = {}
        for row in np.flatnonzero(labels == label).tolist():
            hardest[patients[row]] = min(float(column[row]), hardest.get(patients[row], 1))
        misses = math.floor(miss_rate * (len(hardest) + 1) + 1e-9)
        thresholds.append(sorted(hardest.values())[misses - 1] if misses else 0.0)
    return tuple(thresholds)


def plausible(probabilities: Floats, thresholds: Sequence[float]) -> Mask:
    members: Mask = probabilities >= np.minimum(thresholds, probabilities.max(-1, keepdims=True) / CLOSE_ODDS)
    return members


def is_atypical(probability: float, threshold: float) -> bool:
    """Whether a winner is weaker than nearly all held-out slides of its class, and not strong either."""
    return probability < min(threshold, 1 - MISS_RATE)
