"""Gaussian smoothing over the instances of a bag."""

import numpy as np
from scipy.ndimage import gaussian_filter

from napari_emmil.arrays import Floats, Ints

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
