"""Which cells of a slide hold tissue."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_emmil.errors import NoDiagnosisError
from napari_emmil.slides.geometry import Box, Grid, PatchGeometry
from napari_emmil.slides.quality import FILTERS, Quality
from napari_emmil.slides.slide import Slide

TISSUE_VERSION = 1
"""Part of cache keys; changes when the cells would."""


@dataclass(frozen=True)
class Tissue:
    """The `Quality` of every cell of `grid`, as (rows, columns)."""

    grid: Grid
    quality: NDArray[np.uint8]

    @property
    def cells(self) -> NDArray[np.int32]:
        """(n, 2) row and column of the cells to analyse, in reading order."""
        return np.argwhere(self.quality == Quality.TISSUE).astype(np.int32)


def find_tissue(slide: Slide, geometry: PatchGeometry, filters: Collection[str] = FILTERS) -> Tissue:
    grid = Grid.covering(slide.width, slide.height, slide.require_spacing(), geometry)
    box = Box(0, 0, grid.columns * grid.cell_width, grid.rows * grid.cell_height)
    pixels = slide.read(box, (grid.columns * 8, grid.rows * 8))
    stained = np.maximum(pixels[..., 0], pixels[..., 2]).astype(np.int16) - pixels[..., 1] > 8
    share = stained.reshape(grid.rows, 8, grid.columns, 8).mean(axis=(1, 3))
    if share.max() < 0.3:
        raise NoDiagnosisError(f"{slide.path.name}: no tissue was found. Check the scan.")
    return Tissue(grid, (share >= 0.3).astype(np.uint8))
