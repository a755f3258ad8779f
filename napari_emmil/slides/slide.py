"""A slide file as sRGB pixels."""

import math
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import openslide
from PIL import Image

from napari_emmil.arrays import Mask, Pixels
from napari_emmil.errors import SlideError, UnknownScaleError
from napari_emmil.slides.geometry import Box, Spacing


class Level(NamedTuple):
    width: int
    height: int
    downsample: float


class Slide:
    def __init__(self, path: Path, mpp: float | None) -> None:
        self.path = path
        try:
            self._handle = openslide.OpenSlide(min(path.glob("*.dcm")) if path.is_dir() else path)
        except (openslide.OpenSlideError, ValueError) as error:
            raise SlideError(f"{path} cannot be opened as a slide: {error}") from error
        self.width: int = self._handle.dimensions[0]
        self.height: int = self._handle.dimensions[1]
        self.levels = tuple(Level(w, h, self.width / w) for w, h in self._handle.level_dimensions)
        stated = Spacing(*(mpp or float(self._handle.properties.get(f"openslide.mpp-{a}", 0)) for a in "xy"))
        self.spacing = stated if mpp or 0.05 < stated.x < 20 else None
        self.bounds = Box(0, 0, self.width, self.height)
        self.scanner: str = self._handle.properties["openslide.vendor"]
        self.planes = 1
        self.fluorescence = False

    def require_spacing(self) -> Spacing:
        if self.spacing is None:
            raise UnknownScaleError(f"{self.path} has no scale. Give it with --slide-mpp or an mpp column.")
        return self.spacing

    def read(self, box: Box, size: tuple[int, int]) -> Pixels:
        return self.read_with_gaps(box, size)[0]

    def read_with_gaps(self, box: Box, size: tuple[int, int]) -> tuple[Pixels, Mask | None]:
        index = self._handle.get_best_level_for_downsample(1.02 * box.width / size[0])
        step = self.levels[index].downsample
        x, y = math.floor(box.x), math.floor(box.y)
        left, top = (box.x - x) / step, (box.y - y) / step
        inner = (left, top, left + box.width / step, top + box.height / step)
        region = self._handle.read_region((x, y), index, (math.ceil(inner[2]), math.ceil(inner[3])))
        glass = Image.new("RGB", region.size, "white")
        glass.paste(region, mask=region)
        return np.array(glass.resize(size, Image.Resampling.BILINEAR, inner)), None

    def thumbnail(self, longest: int) -> Pixels:
        step = max(1, self.width / longest, self.height / longest)
        size = max(1, round(self.width / step)), max(1, round(self.height / step))
        return self.read(Box(0, 0, self.width, self.height), size)

    def close(self) -> None:
        self._handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open_slide(path: Path | str, *, mpp: float | None = None, plane: int = 0) -> Slide:
    return Slide(Path(path), mpp)
