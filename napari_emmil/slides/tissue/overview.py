"""A small picture of a whole slide, laid exactly over its grid, and the light in which it was scanned."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_emmil.arrays import Floats, Ints, Mask, Pixels
from napari_emmil.progress import Progress, Reporter
from napari_emmil.slides.geometry import Box, Grid
from napari_emmil.slides.slide import Slide

_SAMPLE_UM = 8.2  # one nucleus; just over a 32x reduction of any 40X scan, which decodes cheaply
_FEWEST_SAMPLES = 4  # along a cell's side
_MOST_SAMPLES = 48e6  # in all; only a section larger than 3,000 mm² is sampled more coarsely
_PIECE_SIDE = 8192  # stored pixels read between two reports
_SPOTS = 100  # along each side of the scan, for its statistics
_SPOT_SIDE = 4  # samples
_UNSCANNED = 253  # scanners fill what they skip with pure white


@dataclass(frozen=True)
class Overview:
    """`pixels` has `side` × `side` samples for each cell. `gaps` is each cell's unreadable share."""

    pixels: Pixels
    side: int
    sample_um: float
    gaps: Floats
    scanned: tuple[slice, slice]
    """The rows and columns of `pixels` that the scanner covered."""
    corner: tuple[int, int] = (0, 0)
    """The row and column of its first cell."""

    def around(self, box: Box, grid: Grid) -> "Overview":
        """The cells under one scene, which has its own light and its own edges."""
        rows = slice(int(box.y / grid.cell_height), math.ceil((box.y + box.height) / grid.cell_height))
        columns = slice(int(box.x / grid.cell_width), math.ceil((box.x + box.width) / grid.cell_width))
        side, x, y = self.side, columns.start * grid.cell_width, rows.start * grid.cell_height
        pixels = self.pixels[rows.start * side : rows.stop * side, columns.start * side : columns.stop * side]
        scanned = _samples_under(box._replace(x=box.x - x, y=box.y - y), grid, side)
        return Overview(
            pixels, side, self.sample_um, self.gaps[rows, columns], scanned, (rows.start, columns.start)
        )

    @cached_property
    def glass_colour(self) -> Floats:
        """The RGB of bare glass: what is bright, nearly colourless and featureless. White if none shows."""
        spots = self._spots()
        red, green, blue = spots[0].T
        darkest = spots[0].min(axis=1)
        glass = (
            (np.ptp(spots, axis=0).max(axis=1) <= 5)
            & (darkest > 130)
            & (darkest < _UNSCANNED)
            & (np.ptp(spots[0], axis=1) <= 50)
            & (red + blue - 2 * green <= 50)
        )
        if glass.sum() <= 0.03 * glass.size:
            return np.full(3, 255.0)
        return np.asarray(np.median(spots[:, glass], axis=(0, 1)))

    def is_dark_field(self) -> bool:
        """Whether this is glowing colour on black, where brightfield has glass or pink tissue."""
        samples = self._spots().reshape(-1, 3)
        samples = samples[samples.min(axis=1) < _UNSCANNED]
        dark = samples.max(axis=1) < 50
        brightfield = (samples > (100, 20, 60)).all(axis=1)
        return bool(dark.sum() > 0.2 * len(samples) and brightfield.sum() <= 0.25 * (~dark).sum())

    def _spots(self) -> Ints:
        """(samples of a spot, spots, 3): small squares on a lattice over the scanned area."""
        pixels = self.pixels[self.scanned]
        side = min(_SPOT_SIDE, *pixels.shape[:2])
        squares = np.lib.stride_tricks.sliding_window_view(pixels, (side, side), axis=(0, 1))
        down, across = (math.ceil(count / _SPOTS) for count in squares.shape[:2])
        return squares[::down, ::across].reshape(-1, 3, side * side).transpose(2, 0, 1).astype(np.int16)


def read_overview(slide: Slide, grid: Grid, report: Reporter) -> Overview:
    """Read it piece by piece, so that the work can be stopped even on a giant with no pyramid."""
    cell_um = grid.cell_width * grid.spacing.x
    affordable = math.sqrt(_MOST_SAMPLES / (grid.rows * grid.columns))
    side = max(1, int(min(max(cell_um / _SAMPLE_UM, _FEWEST_SAMPLES), affordable)))
    step_x = grid.cell_width / side
    downsample = max((level.downsample for level in slide.levels if level.downsample <= step_x), default=1)
    span = math.ceil(_PIECE_SIDE * downsample / grid.cell_width)

    pixels = np.empty((grid.rows * side, grid.columns * side, 3), np.uint8)
    gaps = np.zeros(grid.shape, np.float32)
    corners = list(itertools.product(range(0, grid.rows, span), range(0, grid.columns, span)))
    for done, (row, column) in enumerate(corners):
        report(Progress("Finding tissue", done, len(corners)))
        rows, columns = min(span, grid.rows - row), min(span, grid.columns - column)
        box = Box(
            *np.multiply((column, row, columns, rows), (grid.cell_width, grid.cell_height) * 2).tolist()
        )
        piece, unread = slide.read_with_gaps(box, (columns * side, rows * side))
        if unread is not None:
            piece = np.where(unread[..., None], np.uint8(255), piece)
            gaps[row : row + rows, column : column + columns] = share_by_cell(unread, side)
        pixels[row * side : (row + rows) * side, column * side : (column + columns) * side] = piece
    report(Progress("Finding tissue", len(corners), len(corners)))

    return Overview(pixels, side, cell_um / side, gaps, _samples_under(slide.bounds, grid, side))


def _samples_under(box: Box, grid: Grid, side: int) -> tuple[slice, slice]:
    step_x, step_y = grid.cell_width / side, grid.cell_height / side
    return (
        slice(max(0, int(box.y / step_y)), math.ceil((box.y + box.height) / step_y)),
        slice(max(0, int(box.x / step_x)), math.ceil((box.x + box.width) / step_x)),
    )


def share_by_cell(marked: Mask, side: int) -> Floats:
    """The share of marked samples in each cell of `side` × `side`."""
    rows = marked.view(np.uint8).reshape(-1, side, marked.shape[1]).sum(axis=1, dtype=np.uint16)
    return np.asarray(rows.reshape(len(rows), -1, side).sum(axis=2) / side**2, np.float32)
