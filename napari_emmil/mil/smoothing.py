"""Gaussian smoothing over the instances of a bag."""

import numpy as np
from scipy.ndimage import gaussian_filter, maximum_filter

from napari_emmil.arrays import Floats, Ints, Mask

TRUNCATE = 4.0
"""The kernel's radius, in units of σ."""


class Smoother:
    """Smooths values that lie at fixed integer coordinates, in any number of dimensions.

    The result is a weighted mean over the instances alone, so glass does not pull edges down.
    """

    def __init__(self, coords: Ints, sigma: float) -> None:
        self._sigma = sigma
        self._idle = sigma == 0 or len(coords) == 0
        if self._idle:
            return
        radius = int(TRUNCATE * sigma + 0.5)
        packed = [_close_gaps(axis, radius) for axis in coords.T]
        self._shape = tuple(int(axis.max()) + 1 for axis in packed)
        self._places = np.ravel_multi_index(packed, self._shape)
        self._mass = self._blur(np.ones(len(coords)))

    def __call__(self, values: Floats) -> Floats:
        """Smooth (n,) or (n, classes) values; the result is float32."""
        if self._idle:
            return values.astype(np.float32)
        if values.ndim == 2:
            return np.stack([self(column) for column in values.T], axis=1)
        # Sums are float64, so that a flat map stays exactly flat in float32.
        return (self._blur(values) / self._mass).astype(np.float32)

    def total(self, values: Floats) -> Floats:
        """Sum (n,) values so that noise is as large at an edge as inside, and a crumb counts for little."""
        return values if self._idle else self._blur(values) / np.sqrt(self._mass)

    def peaks(self, values: Floats) -> Mask:
        """Which of (n,) values are the highest within about σ. Without smoothing, all are."""
        if self._idle:
            return np.ones(len(values), bool)
        image = np.full(self._shape, -np.inf)
        image.ravel()[self._places] = values
        highest = maximum_filter(image, 2 * round(self._sigma) + 1, mode="nearest").ravel()[self._places]
        return np.asarray(values == highest)

    def _blur(self, values: Floats) -> Floats:
        image = np.zeros(self._shape)
        image.ravel()[self._places] = values
        blurred: Floats = gaussian_filter(image, self._sigma, mode="constant", truncate=TRUNCATE)
        return blurred.ravel()[self._places]


def _close_gaps(axis: Ints, radius: int) -> Ints:
    """Shrink empty stretches that the kernel cannot cross, so a sparse sample needs a small image."""
    used, inverse = np.unique(axis, return_inverse=True)
    packed: Ints = np.concatenate([[0], np.minimum(np.diff(used), radius + 1).cumsum()])[inverse]
    return packed
