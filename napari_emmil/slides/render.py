"""Any box of a slide at any size: choose a level, lay its tiles side by side, and resample.

Pairs are (x, y). The mosaic is the whole level with its tiles reduced; only a window of it is ever made.
"""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import cv2
import numpy as np

from napari_emmil.arrays import Mask, Pixels
from napari_emmil.slides.formats.colour import GLASS
from napari_emmil.slides.formats.source import Level
from napari_emmil.slides.geometry import Box
from napari_emmil.slides.tiles import Reduction, Tiles

GAP = 176
"""The grey that stands for pixels that could not be read."""
_MOST_ENLARGEMENT = 1.06  # lets a 0.26 µm/px scan be decoded at half size for 0.5 µm/px
_MOST_SHRINK = 16
_SAME = 1e-6
_LINEAR_BLUR = 1 / 6  # the variance that linear interpolation adds by itself
_THREADS = min(8, os.cpu_count() or 1)
_MANY_TILES = 512  # more than any patch needs: patches are already read on every core
_TOO_MANY_TO_SHOW = 8192
_SKETCH_PIXELS = 16  # a sketch decodes one tile for about this many pixels of the result, each way


@dataclass(frozen=True)
class _Axis:
    """How one axis of the result lies on the mosaic, in the mosaic's pixels."""

    start: float
    step: float
    count: int
    tile: int
    extent: float
    """Where the slide ends."""

    @property
    def is_aligned(self) -> bool:
        return abs(self.step - 1) * self.count < _SAME and abs(self.start - round(self.start)) < _SAME

    @property
    def sigma(self) -> float:
        """The blur that widens a mosaic pixel's footprint to that of a result pixel."""
        return math.sqrt((self.step**2 - 1) / 12) if self.step > _MOST_ENLARGEMENT else 0

    def window(self) -> range:
        """The mosaic pixels that the result depends on."""
        if self.is_aligned:
            return range(round(self.start), round(self.start) + self.count)
        reach = 2 + math.ceil(3 * self.sigma)
        first = max(math.floor(self.start), 0)
        last = min(math.ceil(self.start + self.step * self.count), math.ceil(self.extent))
        return range(first - reach, max(first, last) + reach)

    def tiles(self, window: range) -> range:
        stop = min(window.stop, self.extent - _SAME)
        return range(max(window.start, 0) // self.tile, math.ceil(stop / self.tile))

    def overlap(self, window: range, index: int) -> tuple[slice, slice]:
        """Where a tile meets the window: in the window, and in the tile."""
        edge = index * self.tile
        first, last = max(edge, window.start), min(edge + self.tile, window.stop)
        return slice(first - window.start, last - window.start), slice(first - edge, last - edge)

    def covered_by(self, index: int) -> slice:
        """The pixels of the result that a tile lies under."""
        edges = index * self.tile, min((index + 1) * self.tile, self.extent)
        first, last = (max(edge - self.start, 0) / self.step for edge in edges)
        return slice(math.floor(first + _SAME), math.ceil(last - _SAME))


def render(tiles: Tiles, box: Box, size: tuple[int, int], *, for_display: bool) -> tuple[Pixels, Mask | None]:
    """The pixels, and where they could not be read.

    For display, resampling is cheaper, and a far view of a giant without a pyramid is only sketched.
    """
    wanted = box.width / size[0], box.height / size[1]
    reduction = _choose_reduction(tiles.levels, wanted)
    level = tiles.levels[reduction.level]
    stride = _sketch_stride(level, wanted) if for_display else 1
    if stride > 1:
        reduction = reduction._replace(size=(1, 1))

    def axis(i: int) -> _Axis:
        per_pixel = level.tile[i] * stride / reduction.size[i]  # of the level, for one of the mosaic
        offset = (reduction.shrink - 1) / 2 if level.wavelet and not for_display else 0
        start = (box[i] / level.step[i] + offset) / per_pixel
        extent = (level.width, level.height)[i] / per_pixel
        return _Axis(start, wanted[i] / level.step[i] / per_pixel, size[i], reduction.size[i], extent)

    x, y = axis(0), axis(1)
    mosaic, unreadable = _lay_tiles(tiles, reduction, x, y, stride, in_parallel=for_display)
    pixels = mosaic if x.is_aligned and y.is_aligned else _resample(mosaic, x, y, for_display)
    if not unreadable:
        return pixels, None
    gaps = np.zeros(pixels.shape[:2], bool)
    for row, column in unreadable:
        gaps[y.covered_by(row), x.covered_by(column)] = True
    return pixels, gaps if gaps.any() else None


def _choose_reduction(levels: tuple[Level, ...], wanted: tuple[float, float]) -> Reduction:
    """The least data that still has the wanted detail."""

    def spare(level: Level) -> list[float]:
        return [_MOST_ENLARGEMENT * want / step for want, step in zip(wanted, level.step, strict=True)]

    index = max((index for index, level in enumerate(levels) if min(spare(level)) >= 1), default=0)
    width, height = levels[index].tile
    across, down = (1 << max(0, math.floor(math.log2(times))) for times in spare(levels[index]))
    size = math.ceil(width / across), math.ceil(height / down)
    return Reduction(index, size, math.gcd(across, down, width, height, _MOST_SHRINK))


def _sketch_stride(level: Level, wanted: tuple[float, float]) -> int:
    """The side of the group of tiles that one tile's mean colour stands for; 1 to decode them all."""
    if level.width * level.height <= _TOO_MANY_TO_SHOW * math.prod(level.tile):
        return 1
    return max(1, round(_SKETCH_PIXELS * wanted[0] / level.step[0] / level.tile[0] - 0.25))


def _lay_tiles(
    tiles: Tiles, reduction: Reduction, x: _Axis, y: _Axis, stride: int, *, in_parallel: bool
) -> tuple[Pixels, list[tuple[int, int]]]:
    """The window of the mosaic, and the (row, column) of each tile in it that could not be read."""
    level = tiles.levels[reduction.level]
    last_row, last_column = (level.height - 1) // level.tile[1], (level.width - 1) // level.tile[0]
    across, down = x.window(), y.window()
    columns = [(column, *x.overlap(across, column)) for column in x.tiles(across)]
    mosaic = np.full((len(down), len(across), 3), GLASS, np.uint8)
    unreadable = []

    def lay_row(row: int) -> None:
        to_y, from_y = y.overlap(down, row)
        stored_row = min(row * stride + stride // 2, last_row)
        for column, to_x, from_x in columns:
            tile = tiles.get(reduction, stored_row, min(column * stride + stride // 2, last_column))
            mosaic[to_y, to_x] = GAP if tile is None else tile[from_y, from_x]
            if tile is None:
                unreadable.append((row, column))

    rows = y.tiles(down)
    if len(rows) > 1 and (in_parallel or len(rows) * len(columns) > _MANY_TILES):
        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(lay_row, rows))
    else:
        for row in rows:
            lay_row(row)
    return mosaic, unreadable


def _resample(mosaic: Pixels, x: _Axis, y: _Axis, for_display: bool) -> Pixels:
    sigmas = [math.sqrt(max(0, axis.sigma**2 - _LINEAR_BLUR * for_display)) for axis in (x, y)]
    if any(sigmas):
        across, down = map(_blur_kernel, sigmas)
        mosaic = np.asarray(cv2.sepFilter2D(mosaic, -1, across, down), np.uint8)
    if not for_display:
        # Linear interpolation would blur only the slides that need resampling, which a network can learn.
        method = cv2.INTER_CUBIC
    elif max(abs(x.step - 1), abs(y.step - 1)) < 0.01:
        method = cv2.INTER_NEAREST
    else:
        method = cv2.INTER_LINEAR
    left, top = (axis.start - axis.window().start + (axis.step - 1) / 2 for axis in (x, y))
    matrix = np.array([[x.step, 0, left], [0, y.step, top]])
    flags = method | cv2.WARP_INVERSE_MAP
    pixels = cv2.warpAffine(mosaic, matrix, (x.count, y.count), flags=flags, borderValue=(GLASS,) * 3)
    return np.asarray(pixels, np.uint8)


def _blur_kernel(sigma: float) -> cv2.typing.MatLike:
    if sigma > 0.6:
        return cv2.getGaussianKernel(1 + 2 * math.ceil(3 * sigma), sigma)
    return np.array(
        [sigma**2 / 2, 1 - sigma**2, sigma**2 / 2]
    )  # a sampled Gaussian this narrow blurs too little
