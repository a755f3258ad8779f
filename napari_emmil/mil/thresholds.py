"""The E step's rule: keep what reaches the lower of a slide threshold and a class threshold."""

import math
from dataclasses import dataclass

import numpy as np

from napari_emmil.arrays import Floats, Mask

PERCENTILES = np.arange(101)
"""Where a run stores each class's scores."""
SIGMAS = tuple(step / 4 for step in range(17))
"""The smoothing widths, in cells, for which a run stores them."""


@dataclass(frozen=True)
class Selection:
    """How the E step chooses discriminative instances."""

    p1: float
    """The slide-level percentile."""
    p2: float
    """The class-level percentile."""
    sigma: float


@dataclass(frozen=True)
class Thresholds:
    of_slide: float
    of_class: float

    @property
    def binding(self) -> float:
        return min(self.of_slide, self.of_class)

    def keeps(self, scores: Floats) -> Mask:
        return scores >= self.binding


def percentile(scores: Floats, percent: float | Floats, weights: Floats | None = None) -> Floats:
    """The lowest score with at least `percent` of the weight at or below it."""
    if weights is None and isinstance(percent, int | float):  # np.percentile takes ten times as long
        rank = max(math.ceil(len(scores) * (percent / 100)) - 1, 0)
        return np.asarray(np.partition(scores, rank)[rank])
    return np.asarray(np.percentile(scores, percent, weights=weights, method="inverted_cdf"))
