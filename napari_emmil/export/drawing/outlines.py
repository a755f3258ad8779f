"""The borders of a map's tinted areas, which stand in for the tint at high power."""

import math

import numpy as np
from contourpy import LineType, contour_generator

from napari_emmil.arrays import Floats
from napari_emmil.export.drawing.cell_maps import CellMap
from napari_emmil.export.drawing.placement import as_drawn
from napari_emmil.model.result import SlideResult
from napari_emmil.slides.geometry import Box

_MOST_SAMPLES = 400  # along a side of the box; finer lines could not be told apart on a screen
_MOST_PARTS = 16


def outlines(shown: CellMap, result: SlideResult | None, cutoff: float, box: Box) -> list[Floats]:
    """Closed (m, 2) lines of level-0 x, y around what reaches the cut-off. They hold inside the box.

    The tinted side is that to which (-dy, dx) points.
    """
    image, grid = shown.image, shown.grid
    if result and result.grid == grid:
        image, grid = as_drawn(image, grid, result.cells, result.boxes)
    size = np.array([grid.cell_width, grid.cell_height])
    step = math.ceil(max(np.minimum(box[2:] / size, grid.shape[::-1])) / _MOST_SAMPLES)
    first = np.maximum(np.floor(box[:2] / size / step) - 1, 0).astype(int) * step
    last = np.maximum(np.ceil(np.add(box[:2], box[2:]) / size) + step, 0).astype(int)
    part = np.nan_to_num(image[first[1] : last[1], first[0] : last[0]])
    if not part.size:
        return []
    if step > 1:  # the highest of each square, so that no small focus is lost
        for axis in (0, 1):
            part = np.maximum.reduceat(part, np.arange(0, part.shape[axis], step), axis=axis)
    parts = 1
    if not shown.is_detail:  # along the cells' own sides, since nothing finer is known
        parts = int(np.clip(_MOST_SAMPLES // max(part.shape), 1, _MOST_PARTS))
        part, cutoff = (part >= cutoff).astype(np.float32).repeat(parts, 0).repeat(parts, 1), 0.5
    # Mirrored in the cut-off, so that the line runs along the very edge of the analysed tissue.
    padded = np.pad(part, 1)
    around = np.maximum.reduce([np.roll(padded, shift, axis) for shift in (-1, 1) for axis in (0, 1)])
    padded = np.where((padded == 0) & (around > cutoff), 2 * cutoff - around, padded)
    lines = contour_generator(z=padded, line_type=LineType.Separate).lines(cutoff - 1e-6)
    return [((np.asarray(line) - 0.5) * step / parts + first) * size for line in lines]


def two_sided(lines: list[Floats], width: float) -> tuple[Floats, Floats]:
    """(n, 2 ends, x and y) segments of that width along the inside of the lines, and along their outside."""
    segments = np.concatenate([np.empty((0, 2, 2)), *(np.stack([each[:-1], each[1:]], 1) for each in lines)])
    along = segments[:, 1] - segments[:, 0]
    along *= width / 2 / np.maximum(np.hypot(*along.T), 1e-9)[:, None]
    segments += np.stack([-along, along], axis=1) / 2  # which closes the gaps at bends
    inward = (along[:, ::-1] * (-1, 1))[:, None]
    return segments + inward, segments - inward
