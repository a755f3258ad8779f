"""The paper's augmentation (Sec. 5.1.2): a random crop, rotation and mirroring, and stain strength."""

import numpy as np
import torch
from torch import Tensor

from napari_emmil.arrays import Floats, Pixels
from napari_emmil.nets.batches import to_device

STAIN_DEVIATION = 0.15
"""Standard deviation of the Gaussian factors on haematoxylin and eosin."""

# Optical densities of haematoxylin and eosin in red, green and blue (Ruifrok and Johnston, 2001).
_HAEMATOXYLIN_EOSIN = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]])
RGB_FROM_STAINS = np.vstack([_HAEMATOXYLIN_EOSIN, np.cross(*_HAEMATOXYLIN_EOSIN)])
_STAINS_FROM_RGB = np.linalg.inv(RGB_FROM_STAINS)


def vary(patches: Tensor, size: int, rng: np.random.Generator) -> Tensor:
    """`augment` on the device that holds the uint8 patches. The result is float32, in 0-255."""
    corners = rng.integers(patches.shape[1] - size + 1, size=(len(patches), 2)).tolist()
    turns = rng.integers(8, size=len(patches)).tolist()
    crops = []
    for patch, (row, column), turn in zip(patches, corners, turns, strict=True):
        # Two flips and a transposition make the four rotations and their mirror images.
        crop = patch[row : row + size, column : column + size].permute((2, 1, 0) if turn & 4 else (2, 0, 1))
        crops.append(crop.contiguous().flip([axis for axis in (1, 2) if turn & axis]))
    factors = 1 + STAIN_DEVIATION * rng.standard_normal((len(patches), 2)).clip(-3, 3)
    return _scale_stains(torch.stack(crops), factors).permute(0, 2, 3, 1)


def augment(patches: Pixels, size: int, rng: np.random.Generator) -> Pixels:
    """Randomly varied (n, size, size, 3) patches from (n, M, M, 3) ones, where M is at least `size`."""
    return _as_pixels(vary(torch.tensor(patches), size, rng))


def scale_stains(pixels: Pixels, factors: Floats) -> Pixels:
    """Multiply haematoxylin and eosin in (n, h, w, 3) or (h, w, 3) pixels by (n, 2) or (2,) factors."""
    planes = torch.tensor(pixels).reshape(-1, *pixels.shape[-3:]).permute(0, 3, 1, 2).contiguous()
    scaled = _scale_stains(planes, np.broadcast_to(factors, (len(planes), 2)))
    return _as_pixels(scaled.permute(0, 2, 3, 1)).reshape(pixels.shape)


def _scale_stains(planes: Tensor, factors: Floats) -> Tensor:
    """Deconvolving, scaling and mixing again is one 3×3 matrix on the log of (n, 3, h, w) planes."""
    gains = np.column_stack([factors, np.ones(len(factors))])
    mixing = ((_STAINS_FROM_RGB * gains[:, None, :]) @ RGB_FROM_STAINS).astype(np.float32)
    logs = planes.flatten(2).float().clamp_(min=1).div_(255).log_()
    mixed = to_device(mixing, planes.device).mT @ logs
    return mixed.clamp_(max=0).exp_().mul_(255).view(planes.shape)


def _as_pixels(values: Tensor) -> Pixels:
    return values.round().to(torch.uint8).contiguous().numpy()
