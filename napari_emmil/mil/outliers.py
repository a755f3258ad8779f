"""Where EM first looks for lesions that are too small to move their slides' averages."""

from collections.abc import Mapping, Sequence

import numpy as np

from napari_emmil.arrays import Floats
from napari_emmil.mil.bags import Bag
from napari_emmil.mil.smoothing import Smoother

_WIDTH = 2.0
_COMPONENTS = 16  # the strongest: the others add more noise than a small focus adds signal
FROM_PERCENTILE = 99
"""An EM that keeps no more than this starts from the outliers."""
_RIDGE = 0.01


def unlike_background(bags: Sequence[Bag], features: Mapping[str, Floats], background: int) -> list[Floats]:
    """For each typical instance, how far its neighbourhood's mean look lies from those of background bags.

    It is a Mahalanobis distance. A focus's instances all deviate one way, so they add up where noise cancels.
    """
    local = []
    for bag in bags:
        fine = bag.typical_part(features[bag.key][0, :, :_COMPONENTS])
        total = Smoother(bag.coords[bag.typical], _WIDTH).total
        local.append(np.apply_along_axis(total, 0, fine - np.median(fine, axis=0)))
    usual = np.concatenate([each for bag, each in zip(bags, local, strict=True) if bag.label == background])
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(usual, rowvar=False)))
    whitening = axes / np.sqrt(variances + _RIDGE * variances.mean() + 1e-12)
    centre = usual.mean(axis=0)
    return [np.linalg.norm((each - centre) @ whitening, axis=1) for each in local]
