"""The paper's augmentation (Sec. 5.1.2): a random crop, rotation and mirroring, and stain strength."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from napari_emmil.arrays import Floats, Ints, Pixels

STAIN_DEVIATION = 0.15
"""Standard deviation of the Gaussian factors on haematoxylin and eosin."""

# Optical densities of haematoxylin and eosin in red, green and blue (Ruifrok and Johnston, 2001).
_HAEMATOXYLIN_EOSIN = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]])
_RGB_FROM_STAINS = np.vstack([_HAEMATOXYLIN_EOSIN, np.cross(*_HAEMATOXYLIN_EOSIN)])
_STAINS_FROM_RGB = np.linalg.inv(_RGB_FROM_STAINS)


@dataclass(frozen=True, eq=False)
class Variations:
    """The random choices for n patches, drawn beforehand so that any thread or device can apply them."""

    corners: Ints
    """(n, 2) row and column at which the crop starts."""
    flips: Ints
    """(n, 3) whether to flip rows, flip columns and transpose: all four rotations, mirrored or not."""
    stains: Floats
    """(n, 2) factors on haematoxylin and eosin."""

    @classmethod
    def draw(cls, count: int, slack: int, rng: np.random.Generator) -> Self:
        """`slack` is how many pixels wider than the crop the patches are."""
        stains = 1 + STAIN_DEVIATION * rng.standard_normal((count, 2)).clip(-3, 3)
        return cls(rng.integers(slack + 1, size=(count, 2)), rng.integers(2, size=(count, 3)), stains)

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(self.corners[rows], self.flips[rows], self.stains[rows])

    def apply(self, patches: Tensor, size: int) -> Tensor:
        """uint8 (n, M, M, 3) to float32 (n, size, size, 3) in 0-255, on the patches' device."""
        crops = []
        for patch, (row, column), (*flips, transpose) in zip(
            patches, self.corners.tolist(), self.flips.tolist(), strict=True
        ):
            crop = patch[row : row + size, column : column + size].permute(2, 0, 1)
            crop = crop.transpose(1, 2) if transpose else crop
            crops.append(crop.contiguous().flip([axis for axis in (1, 2) if flips[axis - 1]]))
        return _scale_stains(torch.stack(crops), self.stains).permute(0, 2, 3, 1)


def augment(patches: Pixels, size: int, rng: np.random.Generator) -> Pixels:
    """Randomly varied (n, size, size, 3) patches from (n, M, M, 3) ones, where M is at least `size`."""
    variations = Variations.draw(len(patches), patches.shape[1] - size, rng)
    return _as_pixels(variations.apply(torch.tensor(patches), size))


def scale_stains(pixels: Pixels, factors: Floats) -> Pixels:
    """Multiply haematoxylin and eosin in (n, h, w, 3) or (h, w, 3) pixels by (n, 2) or (2,) factors."""
    planes = torch.tensor(pixels).reshape(-1, *pixels.shape[-3:]).permute(0, 3, 1, 2).contiguous()
    scaled = _scale_stains(planes, np.broadcast_to(factors, (len(planes), 2)))
    return _as_pixels(scaled.permute(0, 2, 3, 1)).reshape(pixels.shape)


def _scale_stains(planes: Tensor, factors: Floats) -> Tensor:
    """Deconvolving, scaling and mixing again is one 3×3 matrix on the log of (n, 3, h, w) planes."""
    gains = np.column_stack([factors, np.ones(len(factors))])
    mixing = ((_STAINS_FROM_RGB * gains[:, None, :]) @ _RGB_FROM_STAINS).astype(np.float32)
    logs = planes.flatten(2).float().clamp_(min=1).div_(255).log_()
    mixed = torch.from_numpy(mixing).to(planes.device).mT @ logs
    return mixed.clamp_(max=0).exp_().mul_(255).view(planes.shape)


def _as_pixels(values: Tensor) -> Pixels:
    return values.round().to(torch.uint8).contiguous().numpy()
