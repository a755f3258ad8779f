"""Drawing the maps of imported patches, which need not lie on the grid, where the patches really are."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_emmil.arrays import Ints
from napari_emmil.slides.geometry import Grid

_MOST_PARTS = 8
_MOST_SIDE = 4096


def as_drawn(image: NDArray[Any], grid: Grid, cells: Ints, boxes: Ints | None) -> tuple[NDArray[Any], Grid]:
    """A (rows, columns, ...) image of the cells on a finer grid, with each patch's value under its box.

    Overlapping patches each get their middle. Where there is no patch, floats are NaN and integers 0.
    """
    if boxes is None:
        return image, grid
    parts = int(np.clip(_MOST_SIDE // max(grid.shape), 1, _MOST_PARTS))
    size = np.array([grid.cell_height, grid.cell_width]) / parts
    centres = (boxes[:, :2] + boxes[:, 2:] / 2)[:, ::-1]
    starts = np.rint(centres / size - parts / 2).astype(int).clip(0)
    rows, columns = ((side + 1) * parts for side in grid.shape)
    fine = np.full((rows, columns, *image.shape[2:]), np.nan if image.dtype.kind == "f" else 0, image.dtype)
    values = image[*cells.T]
    for offset in np.ndindex(parts, parts):
        fine[*(starts + offset).T] = values
    height, width = size.tolist()
    return fine, replace(grid, rows=rows, columns=columns, cell_height=height, cell_width=width)
