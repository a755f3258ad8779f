"""PNG and JPEG files, which are decoded whole when their first pixel is needed."""

import threading
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import Image

from napari_emmil.arrays import Pixels
from napari_emmil.slides.formats.colour import on_glass, to_bytes, white_point
from napari_emmil.slides.formats.source import (
    CUT_TILE,
    MAX_UNTILED_PIXELS,
    UM_PER_INCH,
    Header,
    Level,
    require_size,
)
from napari_emmil.slides.geometry import Spacing

PICTURE_TYPES = {b"\x89PN": "PNG", b"\xff\xd8\xff": "JPEG"}
"""By a file's first three bytes."""

_limit_lock = threading.Lock()


class PictureSource:
    def __init__(self, path: Path, signature: bytes) -> None:
        self._path, self._type = path.absolute(), PICTURE_TYPES[signature]
        self._lock = threading.Lock()
        with self._open() as image:
            require_size(*image.size, most_pixels=MAX_UNTILED_PIXELS)
            dpi = [float(dots) for dots in image.info.get("dpi", (0, 0))]
            self.header = Header(
                levels=(Level(*image.size, (1, 1), CUT_TILE),),
                scanner=self._type.lower(),
                stated_spacing=Spacing(*(UM_PER_INCH / dots for dots in dpi)) if all(dpi) else None,
                icc_profile=image.info.get("icc_profile"),
                fluorescence=Image.getmodebase(image.mode) == "L",
            )

    def read_tile(self, level: int, row: int, column: int, shrink: int) -> Pixels:
        with self._lock:
            pixels = self._pixels
        if pixels is None:
            raise OSError("the picture is damaged")
        width, height = CUT_TILE
        return pixels[row * height : (row + 1) * height, column * width : (column + 1) * width].copy()

    def close(self) -> None:
        with self._lock:
            self._pixels = None

    def _open(self) -> Image.Image:
        """Reads only the header. Ours is the size limit that counts: Pillow's is lower, and global."""
        with _limit_lock:
            limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
            try:
                return Image.open(self._path, formats=[self._type])
            finally:
                Image.MAX_IMAGE_PIXELS = limit

    @cached_property
    def _pixels(self) -> Pixels | None:
        level = self.header.levels[0]
        with suppress(Exception), self._open() as image:
            if image.size != (level.width, level.height):
                return None
            if self._type == "JPEG":  # Pillow would hide corrupt data
                return np.asarray(simplejpeg.decode_jpeg(self._path.read_bytes(), strict=True))
            if image.mode.startswith("I"):
                grey = np.asarray(image)
                return np.dstack([to_bytes(grey / np.float32(white_point(grey)))] * 3)
            return on_glass(image)
        return None
