"""The scanners' own formats, through OpenSlide."""

from contextlib import suppress
from pathlib import Path

import openslide
import tifffile

from napari_emmil.arrays import Pixels
from napari_emmil.slides.formats.colour import on_glass
from napari_emmil.slides.formats.source import CUT_TILE, Header, Level, require_size
from napari_emmil.slides.geometry import Box, Spacing

_SHARED_CACHE = openslide.OpenSlideCache(32 << 20)  # otherwise every handle has one of this size
_TILE_SIDES = range(128, 1025)


class OpenSlideSource:
    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        handle = self._open()
        self._handle: openslide.OpenSlide | None = handle
        self._identity = _identity(handle)
        require_size(*handle.dimensions)
        vendor = handle.properties["openslide.vendor"]
        spacing = _numbers(handle, "mpp-x", "mpp-y")
        bounds = _numbers(handle, "bounds-x", "bounds-y", "bounds-width", "bounds-height")
        self.header = Header(
            levels=tuple(_level(handle, index) for index in range(handle.level_count)),
            scanner=vendor,
            stated_spacing=Spacing(*spacing) if spacing else None,
            icc_profile=handle.color_profile.tobytes() if handle.color_profile else None,
            bounds=Box(*bounds) if bounds else None,
            fluorescence=vendor == "hamamatsu" and _names_a_fluorescence_filter(path),
        )

    def read_tile(self, level: int, row: int, column: int, shrink: int) -> Pixels:
        tile, step = self.header.levels[level].tile, self.header.levels[level].downsample
        origin = round(column * tile[0] * step), round(row * tile[1] * step)
        if handle := self._handle:
            with suppress(openslide.OpenSlideError):
                return on_glass(handle.read_region(origin, level, tile))
        # One bad tile breaks a handle for good, and it may have been another thread's tile.
        handle = self._open()
        if _identity(handle) != self._identity:
            raise OSError("the file was replaced")
        pixels = on_glass(handle.read_region(origin, level, tile))
        if self._handle:
            self._handle = handle
        return pixels

    def close(self) -> None:
        # Closing a handle under a reading thread would crash. It closes itself with its last reference.
        self._handle = None

    def _open(self) -> openslide.OpenSlide:
        handle = openslide.OpenSlide(self._path)
        handle.set_cache(_SHARED_CACHE)
        return handle


def _identity(handle: openslide.OpenSlide) -> object:
    return handle.level_dimensions, handle.properties.get("openslide.quickhash-1")


def _numbers(handle: openslide.OpenSlide, *names: str) -> list[float] | None:
    values = [handle.properties.get(f"openslide.{name}") for name in names]
    return [float(value) for value in values if value] if all(values) else None


def _level(handle: openslide.OpenSlide, index: int) -> Level:
    stored = _numbers(handle, f"level[{index}].tile-width", f"level[{index}].tile-height")
    width, height = stored if stored and all(side in _TILE_SIDES for side in stored) else CUT_TILE
    step = handle.level_downsamples[index]
    return Level(*handle.level_dimensions[index], (step, step), (int(width), int(height)))


def _names_a_fluorescence_filter(path: Path) -> bool:
    if path.suffix.lower() != ".ndpi":
        return False
    with tifffile.TiffFile(path) as tiff:
        tags = tiff.pages.first.ndpi_tags or {}
        return bool(tags.get("Fluorescence")) and tags.get("Wavelength", 0) > 0
