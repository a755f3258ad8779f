"""JPEG and JPEG 2000 tiles, decoded at a fraction of their size and without holding the GIL."""

import struct

import imagecodecs
import numpy as np
import simplejpeg

from napari_emmil.arrays import Pixels

_JPEG_START = b"\xff\xd8"
_JPEG_IS_RGB = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"
_JPEG_MOST_SHRINK = 8

# JPEG 2000 marker segments (ITU-T T.800, annex A)
_CODESTREAM = b"\xff\x4f\xff\x51"
_SIZE, _CODING, _QUANTISATION, _COMMENT, _TILE, _DATA = (
    bytes([0xFF, code]) for code in (0x51, 0x52, 0x5C, 0x64, 0x90, 0x93)
)
_LAYER_FIRST, _RESOLUTION_FIRST = 0, (1, 2)
_BYTES_PER_BAND = {0: 1, 1: 0, 2: 2}  # by quantisation style


def jpeg_prefix(tables: bytes | None, *, rgb: bool) -> bytes:
    """What a TIFF keeps outside its tiles: shared tables, and the fact that samples are RGB, not YCbCr."""
    return _JPEG_START + (_JPEG_IS_RGB if rgb else b"") + (tables or b"")[2:-2]


def decode_jpeg(prefix: bytes, data: bytes, tile: tuple[int, int], shrink: int) -> Pixels:
    """Corrupt data raises, where most decoders would fill in grey."""
    if not data.startswith(_JPEG_START):
        raise ValueError("not a JPEG tile")
    width, height = (side // min(shrink, _JPEG_MOST_SHRINK) for side in tile)
    room = np.empty(height * width * 3, np.uint8)  # a false size in the tile's header cannot claim more
    pixels: Pixels = simplejpeg.decode_jpeg(
        prefix + data[2:], min_width=width, min_height=height, buffer=room, strict=True
    )
    return pixels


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
