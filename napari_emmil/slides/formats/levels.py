"""Where a reduced level lies on the full one, and rough pictures made straight from a source's tiles."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import product
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from napari_emmil.arrays import Pixels
from napari_emmil.slides.formats.colour import GLASS
from napari_emmil.slides.formats.source import Level, Source
from napari_emmil.slides.geometry import Box, Spacing

Size = tuple[int, int]
Step = tuple[float, float]
LEAST_DOWNSAMPLE = 1.2
_FEW_DIGITS = 0.01  # how far off a stated spacing may be through rounding alone
_TILES_PER_SIDE = 4


def step_by_size(full: Size, size: Size) -> Step | None:
    """Scanners reduce by a whole number and drop what is left over: a ratio of 4.0003 is a step of 4."""
    if abs(size[0] * full[1] - size[1] * full[0]) > 2 * sum(full):
        return None
    whole = max(1, round(max(full) / max(size)))
    if all(abs(pixels / whole - reduced) < 1 for pixels, reduced in zip(full, size, strict=True)):
        return whole, whole
    return full[0] / size[0], full[1] / size[1]


def step_by_spacing(
    full: Size, size: Size, tile: Size, full_spacing: Spacing | None, spacing: Spacing | None
) -> Step | None:
    """Some scanners pad every level to whole tiles, so that only its spacing tells its step.

    None if it states none of its own, or one at which it would not cover the full image.
    """
    if not full_spacing or not spacing or min(full_spacing) <= 0:
        return None
    stated = spacing.x / full_spacing.x, spacing.y / full_spacing.y
    if not all(LEAST_DOWNSAMPLE <= step < math.inf for step in stated):
        return None
    by_size, whole = step_by_size(full, size), round(stated[0])
    is_whole = all(math.isclose(step, whole, rel_tol=_FEW_DIGITS) for step in stated)
    if by_size and (
        all(abs(full[i] / stated[i] - size[i]) <= 1 for i in (0, 1))
        or (not is_whole and np.allclose(stated, by_size, rtol=_FEW_DIGITS))
    ):
        return by_size
    step = (whole, whole) if is_whole else stated
    return step if covers(full, size, tile, step) else None


def covers(full: Size, size: Size, tile: Size, step: Step) -> bool:
    """Whether a level spans the full image at that step, where either may be padded to whole tiles."""
    return all(-tile[i] / step[i] - 1 <= size[i] - full[i] / step[i] <= tile[i] for i in (0, 1))


def reduced_level(full: Size, size: Size, step: Step, tile: Size, wavelet: bool = False) -> Level:
    """It ends where the full image does: what lies beyond is padding."""
    width, height = (min(size[i], math.ceil(full[i] / step[i] - 1e-6)) for i in (0, 1))
    return Level(width, height, step, tile, wavelet)


def spread_tiles(level: Level, read: Callable[[int, int], NDArray[Any] | None]) -> Iterator[NDArray[Any]]:
    """The tiles that can be read of a few that are spread over a level."""
    places = (np.arange(_TILES_PER_SIDE) + 0.5) / _TILES_PER_SIDE
    rows, columns = places * level.height // level.tile[1], places * level.width // level.tile[0]
    for row, column in sorted(set(product(rows.astype(int), columns.astype(int)))):
        with suppress(Exception):  # a damaged tile shows as a gap when it is read
            if (tile := read(int(row), int(column))) is not None:
                yield tile


def read_area(source: Source, index: int, box: Box, size: Size, *, exact: bool = False) -> Pixels | None:
    """A level-0 box from one level, its tiles placed to the nearest pixel. None if none is stored there."""
    level = source.header.levels[index]
    zoom = [size[i] * level.step[i] / box[2 + i] for i in (0, 1)]
    ends = level.width, level.height
    spans = [
        range(
            max(0, math.floor(box[i] / level.step[i] / level.tile[i] + 1e-6)),
            math.ceil(min((box[i] + box[2 + i]) / level.step[i], ends[i]) / level.tile[i] - 1e-6),
        )
        for i in (0, 1)
    ]
    shrink = math.gcd(1 << max(0, math.floor(-math.log2(max(zoom)) + 1e-6)), *level.tile, 8)
    if exact and level.wavelet:  # which lies a little off when the codec reduces it
        shrink = 1
    area = None
    for row, column in product(spans[1], spans[0]):
        start = column * level.tile[0], row * level.tile[1]
        width, height = (min(level.tile[i], ends[i] - start[i]) for i in (0, 1))
        is_whole = (width, height) == level.tile
        if (tile := source.read_tile(index, row, column, shrink if is_whole else 1)) is None:
            continue
        if area is None:
            area = np.full((size[1], size[0], 3), GLASS, np.uint8)
        (left, right), (top, bottom) = (
            [round((start[i] + edge - box[i] / level.step[i]) * zoom[i]) for edge in (0, side)]
            for i, side in enumerate((width, height))
        )
        x, y = slice(max(left, 0), min(right, size[0])), slice(max(top, 0), min(bottom, size[1]))
        if x.start < x.stop and y.start < y.stop:
            fitted = cv2.resize(
                tile[:height, :width], (right - left, bottom - top), interpolation=cv2.INTER_AREA
            )
            area[y, x] = fitted[y.start - top : y.stop - top, x.start - left : x.stop - left]
    return area
