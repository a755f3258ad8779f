"""The patches that a network sees, at a physical scale."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_emmil.arrays import Ints, Mask, Pixels
from napari_emmil.errors import SlideError
from napari_emmil.slides.geometry import BLOCK_SPAN, COARSE_SPAN, Box, Grid, PatchGeometry
from napari_emmil.slides.slide import Slide

READING_VERSION = 3
"""Part of cache keys. It changes whenever the pixels of a patch would."""
_COARSEST_SCAN = 1.5  # times the fine scale: beyond it, enlarging would invent the detail that is judged
_MOST_COARSE_GAP = 0.25  # of a coarse patch; it is only context, and many cells share each of its tiles


@dataclass(frozen=True)
class Patches:
    """The patches of n cells. `pixels` and `index` have one item for each scale that was asked for."""

    pixels: tuple[Pixels, ...]
    """(m, side, side, 3). Cells of one group share a coarse patch, so m may be less than n."""
    index: tuple[Ints, ...]
    """(n,) the row of `pixels` that belongs to each cell."""
    unreadable: Mask
    """(n,) True where any of a cell's fine patch, or much of its coarse one, could not be read."""


def split_blocks(cells: Ints) -> list[Ints]:
    """Indices into (n, 2) `cells`, one array for each block, in reading order."""
    if not len(cells):
        return []
    blocks = cells // BLOCK_SPAN
    order = np.lexsort((blocks[:, 1], blocks[:, 0]))
    return np.split(order, 1 + np.flatnonzero(np.diff(blocks[order], axis=0).any(axis=1)))


def patch_box(grid: Grid, geometry: PatchGeometry, cell: Sequence[int] | Ints, scale: int) -> Box:
    """What the patch of a (row, column) covers, at the scale `geometry.mpp[scale]`."""
    span, zoom = _span(scale), geometry.mpp[scale] / geometry.mpp[0]
    top, left = (int(index) // span * span + (span - zoom) / 2 for index in cell)
    return Box(
        left * grid.cell_width, top * grid.cell_height, zoom * grid.cell_width, zoom * grid.cell_height
    )


def too_coarse(name: str, scanned_mpp: float, needed_mpp: float) -> str | None:
    """Why patches at the needed scale cannot be cut from that scan, if they cannot."""
    if scanned_mpp <= _COARSEST_SCAN * needed_mpp:
        return None
    return (
        f"{name} was scanned at {scanned_mpp:.3g} µm/px, too coarse for a model that needs "
        f"{needed_mpp:.3g} µm/px. Scan it at a higher magnification, or train at its scale."
    )


def _span(scale: int) -> int:
    return COARSE_SPAN if scale else 1


class PatchReader:
    """Reads the patches of one slide, a block at a time. Threads may share it."""

    def __init__(self, slide: Slide, geometry: PatchGeometry) -> None:
        spacing = slide.require_spacing()
        faults = [too_coarse(str(slide.path), max(spacing) * x, geometry.mpp[0]) for x in slide.coarseness]
        if all(faults):
            raise SlideError(faults[0])
        self.coarse_scenes = tuple(index for index, fault in enumerate(faults) if fault)
        """Indices of the scenes that must be left out for the others to get an answer."""
        self.slide, self.geometry = slide, geometry
        self.grid = Grid.covering(slide.width, slide.height, spacing, geometry)

    def read(self, cells: Ints, *, margin: bool = False, scales: Sequence[int] | None = None) -> Patches:
        """The patches of (n, 2) cells, at every scale or at those numbered in `scales`.

        With `margin`, each has an eighth more on every side, for augmentation to crop from. Every patch is
        made on its own, from cached tiles, so it does not depend on which other cells are asked for.
        """
        side = self.geometry.size + 2 * (self.geometry.size // 8 if margin else 0)
        pixels, index, unreadable = [], [], np.zeros(len(cells), bool)
        for scale in range(len(self.geometry.mpp)) if scales is None else scales:
            corners, rows = np.unique(cells - cells % _span(scale), axis=0, return_inverse=True)
            patches = np.empty((len(corners), side, side, 3), np.uint8)
            for row, corner in enumerate(corners):
                box = _grown(patch_box(self.grid, self.geometry, corner, scale), side / self.geometry.size)
                patches[row], gaps = self.slide.read_with_gaps(box, (side, side))
                if gaps is not None and (scale == 0 or gaps.mean() > _MOST_COARSE_GAP):
                    unreadable |= rows == row
            pixels.append(patches)
            index.append(rows)
        return Patches(tuple(pixels), tuple(index), unreadable)


def _grown(box: Box, times: float) -> Box:
    width, height = box.width * times, box.height * times
    return Box(box.x - (width - box.width) / 2, box.y - (height - box.height) / 2, width, height)
