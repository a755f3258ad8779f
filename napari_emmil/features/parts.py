"""What a readout makes of each part of a cell's fine patch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from napari_emmil.arrays import Floats, Ints, Mask, Pixels
from napari_emmil.slides.geometry import PARTS

_SAMPLES = 10  # along the side of a part
_DARKEST_GLASS, _GLASS_CONTRAST = 200, 16


@dataclass(frozen=True, eq=False)
class Parts:
    cells: Ints
    """(n, 2), each once."""
    shifts: Floats
    """(n, PARTS, PARTS, patch classes) by which a part's logits differ from its cell's."""
    bare: Mask
    """(n, PARTS, PARTS) where there is only glass."""

    @classmethod
    def of(cls, cells: Ints, outputs: Floats, bare: Mask) -> Self:
        """From the columns that a readout adds to a network's outputs."""
        shifts = outputs.reshape(len(cells), PARTS, PARTS, outputs.shape[1] // PARTS**2)
        return cls(cells, shifts.astype(np.float16), bare)

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        """In reading order. Of a cell that is in several, the last counts."""
        cells, shifts, bare = map(np.concatenate, zip(*(vars(each).values() for each in pieces), strict=True))
        rows = len(cells) - 1 - np.unique(_numbers(cells)[::-1], return_index=True)[1]
        return cls(cells[rows], shifts[rows], bare[rows])

    def only(self, kept: Mask) -> Self:
        return replace(self, cells=self.cells[kept], shifts=self.shifts[kept], bare=self.bare[kept])

    def rows_of(self, cells: Ints) -> Ints:
        """Of joined parts, the row of each of those cells, or -1."""
        own, wanted = np.append(_numbers(self.cells), -1), _numbers(cells)
        rows = np.searchsorted(own[:-1], wanted)
        return np.where(own[rows] == wanted, rows, -1)


def bare_parts(patches: Pixels) -> Mask:
    """(n, PARTS, PARTS): bright, and even in green, which both stains absorb most."""
    places = np.linspace(0, patches.shape[1] - 1, PARTS * _SAMPLES).astype(int)
    green = patches[..., 1][:, places][:, :, places].reshape(-1, PARTS, _SAMPLES, PARTS, _SAMPLES)
    darkest, lightest = green.min(axis=2).min(axis=3), green.max(axis=2).max(axis=3)
    return np.asarray((darkest >= _DARKEST_GLASS) & (lightest - darkest <= _GLASS_CONTRAST))


def _numbers(cells: Ints) -> Ints:
    return np.asarray(cells[:, 0].astype(np.int64) << 32 | cells[:, 1])
