"""The samples of one TIFF page, a tile at a time, whether it is stored in tiles or in strips."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG

from napari_emmil.slides.formats.source import CUT_TILE, MAX_UNTILED_PIXELS, require_size
from napari_emmil.slides.formats.tile_codecs import decode_jpeg, decode_jpeg2000, jpeg_prefix

_JPEG2000 = (COMPRESSION.APERIO_JP2000_RGB, COMPRESSION.JPEG2000, COMPRESSION.JPEG_2000_LOSSY)
_TILE_SIDES = range(16, 2049)
_STRIP_BYTES = 256 << 20


class TiffPage:
    """A segment is what the file compresses as one: a tile or a strip, of all samples or of one."""

    def __init__(self, page: Any, read_bytes: Callable[[int, int], bytes]) -> None:
        key = page.keyframe
        self._read_bytes, self._decode, self._tables = read_bytes, key.decode, page.jpegtables
        self._offsets, self._counts = page.dataoffsets, page.databytecounts
        self._width, self._height = int(key.imagewidth), int(key.imagelength)
        self._segment: tuple[int, int] = (
            (key.tilewidth, key.tilelength) if key.is_tiled else (self._width, key.rowsperstrip)
        )
        self._parts = key.samplesperpixel if key.planarconfig == PLANARCONFIG.SEPARATE else 1
        self._samples, self._dtype = key.samplesperpixel // self._parts, key.dtype
        self._stored_dtype = key.dtype.newbyteorder(key.parent.byteorder)
        self._is_raw = not key.is_tiled and key.is_final and key.imagedepth == 1
        if not self._is_raw:
            require_size(*self._segment, most_pixels=MAX_UNTILED_PIXELS)
        self._across = -(-self._width // self._segment[0])
        if (
            len(self._offsets)
            != self._across * -(-self._height // self._segment[1]) * self._parts * key.imagedepth
        ):
            raise ValueError("the segments do not cover the image")

        self._is_tiled = key.is_tiled and all(side in _TILE_SIDES for side in self._segment)
        self.tile: tuple[int, int] = self._segment if self._is_tiled else CUT_TILE
        is_rgb = self._is_tiled and self._samples == 3 and key.bitspersample == 8
        self.is_jpeg2000: bool = is_rgb and key.compression in _JPEG2000
        self._jpeg_prefix = None
        if is_rgb and key.compression == COMPRESSION.JPEG:
            self._jpeg_prefix = jpeg_prefix(self._tables, rgb=key.photometric == PHOTOMETRIC.RGB)

        # Strips serve many tiles each, so they are kept, and decoded by one thread at a time.
        segment_bytes = self._segment[0] * self._segment[1] * self._samples * self._dtype.itemsize
        self._most_bytes = 4 * segment_bytes + (1 << 20)
        self._strips: LRUCache[int, NDArray[Any]] = LRUCache(max(self._parts, _STRIP_BYTES // segment_bytes))
        self._strip_lock = threading.Lock()

    def read(self, row: int, column: int, shrink: int) -> NDArray[Any] | None:
        """(height, width, samples), or None for a tile that the scanner left out."""
        parts = []
        for part in range(self._parts):
            first = part * len(self._offsets) // self._parts
            if self._is_raw:
                parts.append(self._cut_from_file(part, row, column))
            elif not self._is_tiled:
                parts.append(self._cut_from_strips(first, row, column))
            elif self._counts[index := first + row * self._across + column]:
                parts.append(self._read_segment(index, shrink))
            else:
                return None
        return parts[0] if len(parts) == 1 else np.dstack(parts)

    def _read_segment(self, index: int, shrink: int = 1) -> NDArray[Any]:
        data = self._read_bytes(self._offsets[index], min(self._counts[index], self._most_bytes))
        if self._jpeg_prefix:
            return decode_jpeg(self._jpeg_prefix, data, self.tile, shrink)
        if self.is_jpeg2000:
            return decode_jpeg2000(data, self.tile, shrink)
        return np.asarray(self._decode(data, index, jpegtables=self._tables)[0][0])

    def _extent(self, row: int, column: int) -> tuple[int, int, int, int]:
        left, top = column * self.tile[0], row * self.tile[1]
        return left, top, min(left + self.tile[0], self._width), min(top + self.tile[1], self._height)

    def _cut_from_file(self, part: int, row: int, column: int) -> NDArray[Any]:
        left, top, right, bottom = self._extent(row, column)
        pixel = self._samples * self._dtype.itemsize
        starts = ((part * self._height + y) * self._width + left for y in range(top, bottom))
        lines = [
            self._read_bytes(self._offsets[0] + start * pixel, (right - left) * pixel) for start in starts
        ]
        samples = np.frombuffer(b"".join(lines), self._stored_dtype)
        return samples.reshape(bottom - top, right - left, -1).astype(self._dtype)

    def _cut_from_strips(self, first: int, row: int, column: int) -> NDArray[Any]:
        left, top, right, bottom = self._extent(row, column)
        width, height = self._segment
        tile = np.empty((bottom - top, right - left, self._samples), self._dtype)
        for y in range(top // height * height, bottom, height):
            for x in range(left // width * width, right, width):
                strip = self._strip(first + y // height * self._across + x // width)
                piece = strip[max(top - y, 0) : bottom - y, max(left - x, 0) : right - x]
                tile[max(y - top, 0) : y + height - top, max(x - left, 0) : x + width - left] = piece
        return tile

    def _strip(self, index: int) -> NDArray[Any]:
        with self._strip_lock:
            if index not in self._strips:
                self._strips[index] = self._read_segment(index)
            return self._strips[index]
