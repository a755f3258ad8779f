"""PNG and JPEG files, which are decoded whole when their first pixel is needed."""

import io
import threading
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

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
from napari_emmil.slides.formats.tile_codecs import decode_jpeg, with_one_pixel
from napari_emmil.slides.geometry import Spacing

_JPEG_HEADER_BYTES = 20 << 20  # an ICC profile can take 16 MiB


class PictureSource:
    def __init__(self, path: Path, kind: str) -> None:
        self._path, self._type = path.absolute(), kind
        self._lock = threading.Lock()
        image, size = self._open()
        with image:
            require_size(*size, most_pixels=MAX_UNTILED_PIXELS)
            dpi = [float(dots) for dots in image.info.get("dpi", (0, 0))]
            self.header = Header(
                levels=(Level(*size, (1, 1), CUT_TILE),),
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

    def _open(self) -> tuple[Image.Image, tuple[int, int]]:
        """The header and the size. Ours is the size limit that counts: Pillow's is lower, and the host's."""
        if self._type == "PNG":
            image = PngImageFile(self._path)
            return image, image.size
        with self._path.open("rb") as file:
            header, size = with_one_pixel(file.read(_JPEG_HEADER_BYTES))
        return JpegImageFile(io.BytesIO(header)), size

    @cached_property
    def _pixels(self) -> Pixels | None:
        size = self.header.levels[0].width, self.header.levels[0].height
        if self._type == "JPEG":  # Pillow would hide corrupt data
            with suppress(Exception):
                pixels = decode_jpeg(self._path.read_bytes(), size)
                return pixels if pixels.shape[1::-1] == size else None
            return None
        with suppress(Exception), PngImageFile(self._path) as image:
            if image.size != size:
                return None
            if image.mode.startswith("I"):
                grey = np.asarray(image)
                return np.dstack([to_bytes(grey / np.float32(white_point(grey)))] * 3)
            return on_glass(image)
        return None
