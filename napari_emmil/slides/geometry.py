"""The coordinate spaces of a slide.

- Level-0 pixels: (x, y) from the top left of the full-resolution image, as OpenSlide counts them.
- Cells: (row, column) on one regular grid, anchored at level-0 (0, 0). A cell is one fine patch.
- Micrometres: level-0 pixels times the slide's `Spacing`.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from napari_emmil.arrays import Floats, Ints

COARSE_SPAN = 2
"""Cells along one side of the group that shares a coarse patch."""
BLOCK_SPAN = 4
"""Cells along one side of a block, the unit of sampling and of work."""
CREDIBLE_MPP = (0.05, 10.0)
"""From 200X to 1X. The resolutions of screens and printers, 72 to 2400 dpi, all lie above it."""
MPP_AT_1X = 10.0
"""By convention: 20X is 0.5 µm/px."""
PARTS = 8
"""Parts along one side of a cell, in a detail map."""
_WHOLE_PIXEL_TOLERANCE = 1e-4  # relative; files store their scale with a few digits only


class Spacing(NamedTuple):
    """Micrometres per level-0 pixel."""

    x: float
    y: float


class Box(NamedTuple):
    """A rectangle in level-0 pixels. It may be fractional, and reach outside the slide."""

    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class PatchGeometry:
    """What a network sees: square patches of `size` pixels at each µm/px of `mpp`, finest first."""

    size: int
    mpp: tuple[float, ...]

    @property
    def cell_um(self) -> float:
        return self.size * self.mpp[0]


@dataclass(frozen=True)
class Grid:
    """The cells of one slide. `cell_width` and `cell_height` are in level-0 pixels."""

    rows: int
    columns: int
    cell_width: float
    cell_height: float
    spacing: Spacing

    @classmethod
    def covering(cls, width: int, height: int, spacing: Spacing, geometry: PatchGeometry) -> Self:
        """The grid over a slide of that many level-0 pixels; edge cells may hang over."""
        cell_width, cell_height = (_snap(geometry.cell_um / mpp) for mpp in spacing)
        return cls(
            math.ceil(height / cell_height), math.ceil(width / cell_width), cell_width, cell_height, spacing
        )

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns

    @property
    def cell_mm2(self) -> float:
        return self.cell_width * self.spacing.x * self.cell_height * self.spacing.y / 1e6

    def divided(self, parts: int) -> Self:
        """With that many cells along each side of one of these."""
        width, height = self.cell_width / parts, self.cell_height / parts
        return type(self)(self.rows * parts, self.columns * parts, width, height, self.spacing)

    def boxes_from_cells(self, cells: Ints) -> Ints:
        """(n, 4) whole-pixel x, y, width, height of (n, 2) cells. Neighbours abut exactly."""
        size = np.array([self.cell_width, self.cell_height])
        start, stop = (np.rint((cells[:, ::-1] + edge) * size).astype(np.int64) for edge in (0, 1))
        return np.hstack([start, stop - start])

    def centres_from_cells(self, cells: Ints) -> Floats:
        """(n, 2) level-0 x, y of the middle of each cell."""
        centres: Floats = (cells[:, ::-1] + 0.5) * np.array([self.cell_width, self.cell_height])
        return centres

    def cell_from_point(self, x: float, y: float) -> tuple[int, int]:
        """The (row, column) under a level-0 point; it may lie outside the grid."""
        return math.floor(y / self.cell_height), math.floor(x / self.cell_width)


def _snap(pixels: float) -> float:
    return float(round(pixels)) if abs(pixels - round(pixels)) < _WHOLE_PIXEL_TOLERANCE * pixels else pixels
