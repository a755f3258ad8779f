"""What another scanner's focus and pixel grid would do to a patch."""

import cv2
import numpy as np

from napari_emmil.arrays import Pixels

_BLUR = 0.8  # pixels
_SOFTENING = (-0.7, 1.0)  # shares of that blur; below 0 it sharpens


def rescan(patches: Pixels, rng: np.random.Generator) -> Pixels:
    """(n, S, S, 3) patches, each moved by a fraction of a pixel and slightly softened or sharpened."""
    rescanned = np.empty_like(patches)
    for patch, out in zip(patches, rescanned, strict=True):
        shift = np.column_stack([np.eye(2), rng.uniform(-0.5, 0.5, 2)])
        size = patch.shape[1::-1]
        moved = cv2.warpAffine(patch, shift, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
        share = rng.uniform(*_SOFTENING)
        out[:] = cv2.addWeighted(moved, 1 - share, cv2.GaussianBlur(moved, (5, 5), _BLUR), share, 0)
    return rescanned
