"""The samples of one TIFF page, a tile at a time, whether it is stored in tiles or in strips."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import pairwise, product
from typing import Any

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG

from napari_emmil.slides.formats.colour import looks_like_ycbcr, rgb_from_ycbcr
from napari_emmil.slides.formats.source import CUT_TILE, MAX_UNTILED_PIXELS, Place, require_size
from napari_emmil.slides.formats.tile_codecs import JpegTiles, decodable, decode_jpeg2000

JPEG2000 = (
    COMPRESSION.APERIO_JP2000_RGB,
    COMPRESSION.APERIO_JP2000_YCBC,
    COMPRESSION.JPEG2000,
    COMPRESSION.JPEG_2000_LOSSY,
)
_TILE_SIDES = range(16, 2049)
_STRIP_BYTES = 256 << 20
_SAMPLED_TILES = 8
_LATTICE = 64  # tiles along each side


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
        self.is_jpeg2000: bool = is_rgb and key.compression in JPEG2000
        self._is_jpeg = is_rgb and key.compression == COMPRESSION.JPEG
        self._tagged_rgb = key.photometric == PHOTOMETRIC.RGB
        # Aperio means YCbCr by this code, but Bio-Formats and QuPath use it for ordinary JPEG 2000.
        self._may_be_ycbcr = (
            self._samples == 3
            and key.bitspersample == 8
            and (
                key.compression == COMPRESSION.APERIO_JP2000_YCBC
                or (key.compression in JPEG2000 and key.photometric == PHOTOMETRIC.YCBCR)
            )
        )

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
                if (cut := self._cut_from_strips(first, row, column)) is None:
                    return None
                parts.append(cut)
            elif self._is_stored(index := first + row * self._across + column):
                parts.append(self._read_segment(index, shrink))
            else:
                return None
        return parts[0] if len(parts) == 1 else np.dstack(parts)

    def empty_tiles(self) -> set[tuple[int, int]]:
        """(row, column) of each."""
        if not self._is_tiled or self._parts > 1 or all(self._counts):
            return set()
        return {divmod(index, self._across) for index, count in enumerate(self._counts) if not count}

    def fullest_places(self) -> tuple[Place, ...]:
        """Of a lattice of tiles, the one with the most bytes in each quarter: glass takes few."""
        down = -(-self._height // self.tile[1])
        if not self._is_tiled or min(self._across, down) < 2:
            return ()
        columns, rows = (
            [range(start, stop, 1 + count // _LATTICE) for start, stop in pairwise((0, count // 2, count))]
            for count in (self._across, down)
        )
        places = []
        for xs, ys in product(columns, rows):
            sizes = [self._counts[y * self._across + x] for y in ys for x in xs]
            y, x = divmod(sizes.index(max(sizes)), len(xs))
            if max(sizes) == min(sizes):
                y, x = len(ys) // 2, len(xs) // 2
            left, top, right, bottom = self._extent(ys[y], xs[x])
            places.append(((left + right) / 2 / self._width, (top + bottom) / 2 / self._height))
        return tuple(places)

    def _is_stored(self, index: int) -> bool:
        return bool(self._counts[index] and self._offsets[index])

    def _segment_data(self, index: int) -> bytes:
        return self._read_bytes(self._offsets[index], min(self._counts[index], self._most_bytes))

    def _read_segment(self, index: int, shrink: int = 1) -> NDArray[Any]:
        data = self._segment_data(index)
        if self._is_jpeg:
            return self._jpeg.decode(data, shrink)
        samples = self._decode_other(data, index, shrink)
        return rgb_from_ycbcr(samples) if self._is_ycbcr else samples

    def _decode_other(self, data: bytes, index: int = 0, shrink: int = 1) -> NDArray[Any]:
        if self.is_jpeg2000:
            return decode_jpeg2000(data, self.tile, shrink)
        return np.asarray(self._decode(data, index, jpegtables=self._tables)[0][0])

    @cached_property
    def _jpeg(self) -> JpegTiles:
        return JpegTiles(self.tile, self._tables, self._sampled_data(), tagged_rgb=self._tagged_rgb)

    @cached_property
    def _is_ycbcr(self) -> bool:
        return self._may_be_ycbcr and looks_like_ycbcr(decodable(self._decode_other, self._sampled_data()))

    def _sampled_data(self) -> Iterator[bytes]:
        """A few segments, from the middle outwards. A drive that is away raises, so nothing is decided."""
        count = len(self._offsets)
        for part in range(_SAMPLED_TILES):
            start = (count // 2 + part * count // _SAMPLED_TILES) % count
            run = range(start, min(count, start + count // _SAMPLED_TILES + 1))
            if (index := next(filter(self._is_stored, run), None)) is not None:
                with suppress(EOFError):
                    yield self._segment_data(index)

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

    def _cut_from_strips(self, first: int, row: int, column: int) -> NDArray[Any] | None:
        left, top, right, bottom = self._extent(row, column)
        width, height = self._segment
        tile = np.empty((bottom - top, right - left, self._samples), self._dtype)
        for y in range(top // height * height, bottom, height):
            for x in range(left // width * width, right, width):
                index = first + y // height * self._across + x // width
                holds_all = x <= left and y <= top and right <= x + width and bottom <= y + height
                if holds_all and not self._is_stored(index):
                    return None
                strip = self._strip(index)
                piece = strip[max(top - y, 0) : bottom - y, max(left - x, 0) : right - x]
                tile[max(y - top, 0) : y + height - top, max(x - left, 0) : x + width - left] = piece
        return tile

    def _strip(self, index: int) -> NDArray[Any]:
        with self._strip_lock:
            if index not in self._strips:
                self._strips[index] = self._read_segment(index)
            return self._strips[index]
