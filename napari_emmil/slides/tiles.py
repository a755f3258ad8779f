"""Decoded sRGB tiles, in one bounded cache that all open slides share."""

import math
import threading
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from cachetools import LRUCache

from napari_emmil.arrays import Pixels
from napari_emmil.slides.formats.colour import GLASS, srgb_converter
from napari_emmil.slides.formats.source import Level, Source
from napari_emmil.slides.formats.trust import TrustedSource

CACHE_BYTES = 160 << 20
_ENTRY_BYTES = 600  # Python's own cost of an entry, which exceeds the pixels of a much reduced tile


class Reduction(NamedTuple):
    """A stored level whose tiles are each reduced to `size` (width, height)."""

    level: int
    size: tuple[int, int]
    shrink: int
    """The power of two that is left to the codec."""


_cache: LRUCache[tuple[object, Reduction, int, int], Pixels] = LRUCache(
    CACHE_BYTES, getsizeof=lambda tile: tile.nbytes + _ENTRY_BYTES
)
_lock = threading.Lock()


class Tiles:
    """The tiles of one image."""

    def __init__(self, source: Source) -> None:
        self._stored = source
        self._to_srgb = srgb_converter(profile) if (profile := source.header.icc_profile) else None
        self._owner = object()

    @property
    def levels(self) -> tuple[Level, ...]:
        return self._source.header.levels

    @cached_property
    def _source(self) -> Source:
        """Made at the first read, since checking the levels decodes a few tiles."""
        return TrustedSource(self._stored)

    def get(self, reduction: Reduction, row: int, column: int) -> Pixels | None:
        """None if it cannot be read. That is never cached, because a drive may come back."""
        key = self._owner, reduction, row, column
        with _lock:
            tile = _cache.get(key)
        if tile is None:
            try:
                tile = self._decode(reduction, row, column)
            except Exception:  # damage can make a codec raise anything
                return None
            with _lock:
                _cache[key] = tile
        return tile

    def forget(self) -> None:
        with _lock:
            for key in [key for key in _cache if key[0] is self._owner]:
                del _cache[key]

    def _decode(self, reduction: Reduction, row: int, column: int) -> Pixels:
        level, size, shrink = self.levels[reduction.level], reduction.size, reduction.shrink
        width, height = level.tile
        inside = min(height, level.height - row * height), min(width, level.width - column * width)
        is_whole = inside == (height, width)
        # An edge tile's padding is often black, and must be gone before anything is averaged.
        tile = self._source.read_tile(reduction.level, row, column, shrink if is_whole else 1)
        if tile is None:
            return np.full((size[1], size[0], 3), GLASS, np.uint8)
        if tile.dtype != np.uint8 or tile.shape[2] != 3:
            raise ValueError("not an RGB tile")
        if is_whole and (height % len(tile) or tile.shape[1] * height != width * len(tile)):
            raise ValueError("a tile of the wrong size")
        if not is_whole:
            padded = np.full((height, width, 3), GLASS, np.uint8)
            padded[: inside[0], : inside[1]] = self._srgb(tile[: inside[0], : inside[1]])
            tile = padded
        if level.wavelet and shrink > 1 and len(tile) == height:
            tile = _shifted(tile, (shrink - 1) / 2, inside)  # to lie like tiles that the codec reduced
        if tile.shape[1::-1] != size:
            tile = np.asarray(cv2.resize(tile, size, interpolation=cv2.INTER_AREA), np.uint8)
        return self._srgb(tile) if is_whole else tile

    def _srgb(self, pixels: Pixels) -> Pixels:
        return self._to_srgb(pixels) if self._to_srgb else pixels


def _shifted(tile: Pixels, by: float, inside: tuple[int, int]) -> Pixels:
    """Beyond the height and width of `inside` it is glass, which need not be moved."""
    matrix, moved = np.array([[1, 0, by], [0, 1, by]]), tile.copy()
    part = moved[: inside[0] + math.ceil(by) + 2, : inside[1] + math.ceil(by) + 2]
    part[:] = cv2.warpAffine(
        tile, matrix, part.shape[1::-1], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    return moved
