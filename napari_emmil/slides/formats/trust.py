"""Reduced levels are only a shortcut: one that disagrees with the level below it is not used."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import product

import cv2
import numpy as np
from cachetools import LRUCache

from napari_emmil.arrays import Floats, Pixels
from napari_emmil.slides.formats.colour import GLASS
from napari_emmil.slides.formats.levels import read_area
from napari_emmil.slides.formats.source import Level, Place, Source
from napari_emmil.slides.geometry import Box

_SPOT = 64  # pixels of the reduced level, each way
_SAMPLE = 4  # so many are averaged, which forgives any filter and a shift of a few of them
_FEWEST_SAMPLES = 40
_MOST_FINER_PIXELS = 1024
# In grey levels.
_FLAT, _TEXTURED, _OTHER_COLOUR = 2.0, 5.0, 20.0
_LEAST_CORRELATION = 0.5
_IN_EACH_QUARTER = tuple(product((0.3, 0.7), (0.3, 0.7)))
_ALL_OVER = tuple(((x + 0.5) / 16, (y + 0.5) / 16) for x, y in product(range(16), range(16)))


class TrustedSource:
    """A source without its false levels. A reduced tile that is empty or damaged is made from finer ones."""

    def __init__(self, source: Source) -> None:
        self._source, self._indices = source, trusted_levels(source)
        self.header = replace(source.header, levels=tuple(source.header.levels[i] for i in self._indices))

    def read_tile(self, level: int, row: int, column: int, shrink: int) -> Pixels | None:
        if level == 0:
            return self._source.read_tile(0, row, column, shrink)
        with suppress(Exception):
            if (tile := self._source.read_tile(self._indices[level], row, column, shrink)) is not None:
                return tile
        own = self.header.levels[level]
        width, height = own.tile[0] * own.step[0], own.tile[1] * own.step[1]
        return read_area(
            self, level - 1, Box(column * width, row * height, width, height), own.tile, exact=True
        )

    def close(self) -> None:
        self._source.close()


class _Remembering:
    """Decodes each tile once, since the spots of neighbouring levels lie above each other."""

    def __init__(self, source: Source) -> None:
        self.header, self.close, self._read = source.header, source.close, source.read_tile
        self._tiles: LRUCache[tuple[int, int, int], tuple[int, Pixels | None]] = LRUCache(32)

    def read_tile(self, level: int, row: int, column: int, shrink: int) -> Pixels:
        key = level, row, column
        if key not in self._tiles or self._tiles[key][0] > shrink:
            self._tiles[key] = shrink, self._read(*key, shrink)
        if (tile := self._tiles[key][1]) is None:
            raise LookupError("an empty tile says nothing of its level")
        return tile


def trusted_levels(source: Source) -> list[int]:
    """Judged at one spot in each quarter of the slide, which costs a few tiles of every level."""
    count, trusted = len(source.header.levels), [0]
    if count > 1:
        source = _Remembering(source)
        spots = _busiest_spots(source, source.header.fullest or _IN_EACH_QUARTER)
        for index in range(1, count):
            if _agrees(source, index, trusted[-1], spots) is not False:
                trusted.append(index)
    return trusted


def smallest_agrees(source: Source) -> bool | None:
    """Whether the last level shows what the one before it does; None if they show too little to tell.

    It may be a scene of its own, so where four spots show only glass, the rest is searched.
    """
    last = len(source.header.levels) - 1
    source = _Remembering(source)
    for places in (source.header.fullest or _IN_EACH_QUARTER, _ALL_OVER):
        if (verdict := _agrees(source, last, last - 1, _busiest_spots(source, places))) is not None:
            break
    return verdict


def _busiest_spots(source: Source, places: Iterable[Place]) -> list[tuple[float, float]]:
    """Level-0 x, y: where the smallest level shows most, within the tile and the quarter of each place."""
    index = len(source.header.levels) - 1
    level, spots = source.header.levels[index], {}
    for place in places:
        starts, sides = [], []
        for share, end, tile in zip(place, (level.width, level.height), level.tile, strict=True):
            edge, half = int(share * end) // tile * tile, (0, end // 2) if share < 0.5 else (end // 2, end)
            starts.append(max(edge, half[0]))
            sides.append(max(1, min(edge + tile, half[1]) - starts[-1]))
        if (box := _in_level_0(level, starts, sides)) in spots:
            continue
        spots[box] = place[0] * level.width * level.step[0], place[1] * level.height * level.step[1]
        with suppress(Exception):
            green = _samples(source, index, box, (sides[0], sides[1]))[..., 1]
            # Darkness counts too, or the spot would be half on glass.
            busy = cv2.blur(
                np.abs(green - cv2.blur(green, (3, 3))).clip(max=6) + (GLASS - green) / 16, (9, 9)
            )
            if _spread(busy) > 0.2:
                x, y = cv2.minMaxLoc(busy)[3]
                down, across = busy.shape
                spots[box] = box.x + (x + 0.5) / across * box.width, box.y + (y + 0.5) / down * box.height
    return list(spots.values())


def _in_level_0(level: Level, starts: list[int], sides: list[int]) -> Box:
    return Box(*(pixels * step for pixels, step in zip(starts + sides, level.step * 2, strict=True)))


def _spread(values: cv2.typing.MatLike) -> float:
    return float(cv2.meanStdDev(values)[1].item())


def _agrees(source: Source, index: int, finer: int, spots: list[tuple[float, float]]) -> bool | None:
    level, below = source.header.levels[index], source.header.levels[finer]
    verdicts = []
    for box, size in {_spot_box(level, below, spot) for spot in spots}:
        with suppress(Exception):  # what is empty or damaged says nothing
            own, truth = (_samples(source, each, box, size) for each in (index, finer))
            (colour, spreads), (true_colour, true_spreads) = cv2.meanStdDev(own), cv2.meanStdDev(truth)
            spread, true_spread = spreads.item(1), true_spreads.item(1)
            is_other_colour = cv2.norm(colour, true_colour, cv2.NORM_INF) > _OTHER_COLOUR
            if spread < _FLAT and true_spread > _TEXTURED and is_other_colour:
                return False  # blank over tissue
            if is_other_colour or spread > 4 * (true_spread + _FLAT):
                verdicts.append(False)
            elif true_spread > _TEXTURED and min(own.shape[:2]) >= 8:
                verdicts.append(bool(spread >= _FLAT / 2) and _correlates(own[..., 1], truth[..., 1]))
    return verdicts.count(True) > verdicts.count(False) if verdicts else None


def _correlates(own: Floats, truth: Floats) -> bool:
    """Within the tissue where it can: its outline alone would also suit another section."""
    inner = truth[1:-1, 1:-1]
    within = cv2.dilate(truth, np.ones((3, 3), np.uint8))[1:-1, 1:-1] < truth.max() - _OTHER_COLOUR
    values = inner[within]
    mask = within.view(np.uint8) if len(values) >= _FEWEST_SAMPLES and _spread(values) > _TEXTURED else None
    match = cv2.matchTemplate(own, inner, cv2.TM_CCOEFF_NORMED, mask=mask)
    return bool((np.isfinite(match) & (match > _LEAST_CORRELATION)).any())


def _spot_box(level: Level, below: Level, spot: tuple[float, float]) -> tuple[Box, tuple[int, int]]:
    """On a lattice of its own size, so that it lies on as few tiles as can be."""
    starts, sides = [], []
    for i, (end, finer_end) in enumerate(((level.width, below.width), (level.height, below.height))):
        times = level.step[i] / below.step[i]
        end = max(1, min(end, int(finer_end / times)))
        side = round(below.tile[i] / times) if _SPOT * 0.75 <= below.tile[i] / times <= 2 * _SPOT else _SPOT
        sides.append(max(1, min(side, end, int(_MOST_FINER_PIXELS / times))))
        starts.append(min(int(spot[i] / level.step[i]) // sides[-1] * sides[-1], end - sides[-1]))
    return _in_level_0(level, starts, sides), (sides[0], sides[1])


def _samples(source: Source, index: int, box: Box, size: tuple[int, int]) -> Floats:
    """The box, which has `size` pixels in the reduced level, as averages of those."""
    pixels = read_area(source, index, box, (max(1, size[0] // _SAMPLE), max(1, size[1] // _SAMPLE)))
    if pixels is None:
        raise LookupError("the spot lies off the level")
    return pixels.astype(np.float32)
