"""JPEG and JPEG 2000 tiles, decoded at a fraction of their size and without holding the GIL."""

import re
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import imagecodecs
import numpy as np
import simplejpeg

from napari_emmil.arrays import Pixels
from napari_emmil.slides.formats.colour import looks_like_ycbcr

_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_JFIF, _ADOBE, _SCAN, _FRAMES = 0xE0, 0xEE, 0xDA, (0xC0, 0xC1, 0xC2, 0xC9, 0xCA)
_ADOBE_SEGMENT = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00"  # and then 0 for RGB, 1 for YCbCr
_JPEG_MOST_SHRINK = 8
_NOTHING_LOST = re.compile("extraneous bytes|unknown JFIF|Invalid SOS parameters|Unknown Adobe color")
"""libjpeg's warnings about form. Its others mean that it made up pixels."""

# JPEG 2000 marker segments (ITU-T T.800, annex A)
_CODESTREAM = b"\xff\x4f\xff\x51"
_SIZE, _CODING, _QUANTISATION, _COMMENT, _TILE, _DATA = (
    bytes([0xFF, code]) for code in (0x51, 0x52, 0x5C, 0x64, 0x90, 0x93)
)
_LAYER_FIRST, _RESOLUTION_FIRST = 0, (1, 2)
_BYTES_PER_BAND = {0: 1, 1: 0, 2: 2}  # by quantisation style


class JpegTiles:
    """Decodes the tiles of one image. Where its tag and its tiles disagree on RGB or YCbCr, pixels decide."""

    def __init__(
        self, tile: tuple[int, int], tables: bytes | None, samples: Iterable[bytes], *, tagged_rgb: bool
    ) -> None:
        self._tile, self._tables, self._overrules = tile, (tables or b"")[2:-2], False
        is_rgb = tagged_rgb
        stream, first = iter(samples), b""
        for first in stream:
            if first.startswith(_JPEG_START):
                break
        marked_rgb, is_subsampled = _stated_colour(self._tables + first[2:])
        if is_subsampled:
            is_rgb = False
        elif marked_rgb not in (None, tagged_rgb):
            self._set_colour(rgb=True, overrule=True)
            raw = decodable(lambda data: self.decode(data, 1), [first, *stream])
            is_rgb = not looks_like_ycbcr(raw)
        self._set_colour(rgb=is_rgb, overrule=marked_rgb not in (None, is_rgb))

    def decode(self, data: bytes, shrink: int) -> Pixels:
        """Data that lost pixels raises, where most decoders would fill in grey."""
        if not data.startswith(_JPEG_START):
            raise ValueError("not a JPEG tile")
        body = _without_colour_marks(data[2:]) if self._overrules else data[2:]
        return decode_jpeg(self._prefix + body, self._tile, shrink)

    def _set_colour(self, *, rgb: bool, overrule: bool) -> None:
        mark = _ADOBE_SEGMENT + bytes([not rgb]) if rgb or overrule else b""
        tables = _without_colour_marks(self._tables) if overrule else self._tables
        self._prefix, self._overrules, self.is_rgb = _JPEG_START + mark + tables, overrule, rgb


def decode_jpeg(data: bytes, size: tuple[int, int], shrink: int = 1) -> Pixels:
    width, height = (side // min(shrink, _JPEG_MOST_SHRINK) for side in size)
    room = np.empty(height * width * 3, np.uint8)  # a false size in the header cannot claim more
    pixels: Pixels
    try:
        pixels = simplejpeg.decode_jpeg(
            data + _JPEG_END, min_width=width, min_height=height, buffer=room, strict=True
        )
    except ValueError as warning:
        if not _NOTHING_LOST.search(str(warning)):
            raise
        # It goes on after a warning, even one in the header, and refuses a size other than this.
        pixels = imagecodecs.jpeg8_decode(data, out=np.empty((size[1], size[0], 3), np.uint8))
    return pixels


def with_one_pixel(jpeg: bytes) -> tuple[bytes, tuple[int, int]]:
    """A JPEG whose header claims one pixel, and its true width and height."""
    at = 7 + next(extent.start for marker, extent in _segments(jpeg[2:]) if marker in _FRAMES)
    height, width = struct.unpack_from(">2H", jpeg, at)
    return jpeg[:at] + struct.pack(">2H", 1, 1) + jpeg[at + 4 :], (width, height)


def decodable(decode: Callable[[bytes], Pixels], samples: Iterable[bytes]) -> Iterator[Pixels]:
    for data in samples:
        with suppress(Exception):  # a damaged tile shows as a gap when it is read
            yield decode(data)


def _segments(body: bytes) -> Iterator[tuple[int, slice]]:
    """The marker and the extent of each segment that comes before a JPEG's pixels."""
    at = 0
    while at + 4 <= len(body) and body[at] == 0xFF and body[at + 1] != _SCAN:
        end = at + (1 if body[at + 1] == 0xFF else 2 + int.from_bytes(body[at + 2 : at + 4]))
        yield body[at + 1], slice(at, end)
        at = end


def _stated_colour(body: bytes) -> tuple[bool | None, bool]:
    """Whether a JPEG says that it is RGB, if it says, and whether it has subsampled chroma."""
    found = {marker: body[extent] for marker, extent in _segments(body)}
    frame = next((found[marker] for marker in _FRAMES if marker in found), b"")
    is_subsampled = len(set(frame[11:19:3])) > 1
    if _JFIF in found:
        return False, is_subsampled
    if _ADOBE in found:
        return found[_ADOBE][15:16] == b"\x00", is_subsampled
    return {b"RGB": True, b"\x01\x02\x03": False}.get(frame[10:19:3]), is_subsampled


def _without_colour_marks(body: bytes) -> bytes:
    for marker, extent in reversed(list(_segments(body))):
        if marker in (_JFIF, _ADOBE):
            body = body[: extent.start] + body[extent.stop :]
    return body


def decode_jpeg2000(data: bytes, tile: tuple[int, int], shrink: int) -> Pixels:
    if data.startswith(_CODESTREAM):
        width, height = struct.unpack_from(">2I", data, 8)
        if width > tile[0] or height > tile[1]:
            raise ValueError("larger than a tile")
        if shrink > 1 and (width, height) == tile:
            data = _without_finest_resolutions(data, shrink.bit_length() - 1) or data
    pixels: Pixels = imagecodecs.jpeg2k_decode(data, numthreads=1)
    return pixels


def _without_finest_resolutions(data: bytes, count: int) -> bytes | None:
    """The codestream under a header that ends `count` resolutions early, or None if its order forbids that.

    imagecodecs has no option for this, and Pillow, which has, holds the GIL while it decodes.
    """
    segments, at = {}, 2
    while (marker := data[at : at + 2]) != _TILE:
        if marker not in (_SIZE, _CODING, _QUANTISATION, _COMMENT):
            return None
        end = at + 2 + int.from_bytes(data[at + 2 : at + 4])
        segments[marker], at = bytearray(data[at + 4 : end]), end
    size, coding, quantisation = segments[_SIZE], segments[_CODING], segments[_QUANTISATION]
    width, height, left, top, tile_width, tile_height = struct.unpack_from(">6I", size, 2)
    has_precincts, order, layers, resolutions = (
        coding[0] & 1,
        coding[1],
        int.from_bytes(coding[2:4]),
        coding[5],
    )

    finest_come_last = order in _RESOLUTION_FIRST or (order == _LAYER_FIRST and layers == 1)
    is_one_plain_tile = (
        left == top == 0
        and tile_width >= width
        and tile_height >= height
        and data[at + 12 : at + 14] == _DATA
    )
    if not finest_come_last or not is_one_plain_tile or count > resolutions:
        return None
    reduced = width >> count, height >> count
    struct.pack_into(">6I", size, 2, *reduced, 0, 0, *reduced)
    coding[5] -= count
    del coding[len(coding) - count * has_precincts :]
    del quantisation[len(quantisation) - 3 * count * _BYTES_PER_BAND[quantisation[0] & 0x1F] :]
    header = b"".join(marker + (len(body) + 2).to_bytes(2) + body for marker, body in segments.items())
    return data[:2] + header + data[at:]
