"""The scanners' own formats, through OpenSlide."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import openslide
import tifffile

from napari_emmil.arrays import Pixels
from napari_emmil.slides.formats.colour import on_glass
from napari_emmil.slides.formats.source import CUT_TILE, Header, Level, require_size
from napari_emmil.slides.geometry import Box, Spacing

_SHARED_CACHE = openslide.OpenSlideCache(32 << 20)  # otherwise every handle has one of this size
_TILE_SIDES = range(128, 1025)
_WITH_SCENES = ("leica", "ventana", "zeiss")


def vendor_of(path: Path) -> str | None:
    return openslide.OpenSlide.detect_format(path)


class OpenSlideSource:
    def __init__(self, path: Path, levels: Mapping[tuple[int, int], Level] | None = None) -> None:
        """`levels`, by their stored size, are the ones to use, where their place is better known."""
        self._path = path.absolute()
        handle = self._open()
        self._handle: openslide.OpenSlide | None = handle
        self._identity = _identity(handle)
        require_size(*handle.dimensions)
        vendor = handle.properties["openslide.vendor"]
        spacing = _numbers(handle, "mpp-x", "mpp-y")
        bounds = _numbers(handle, "bounds-x", "bounds-y", "bounds-width", "bounds-height")
        sizes = handle.level_dimensions
        self._stored = [
            (index, _level(handle, index))
            for index in range(len(sizes))
            if not levels or sizes[index] in levels
        ]
        if not self._stored or self._stored[0][0]:
            raise openslide.OpenSlideError("another image was taken for the slide")
        placed = [
            replace(levels[sizes[index]], tile=level.tile) if levels else level
            for index, level in self._stored
        ]
        self.header = Header(
            levels=tuple(placed),
            scanner=vendor,
            stated_spacing=Spacing(*spacing) if spacing else None,
            icc_profile=handle.color_profile.tobytes() if handle.color_profile else None,
            bounds=Box(*bounds) if bounds else None,
            scenes=_regions(handle) if vendor in _WITH_SCENES else (),
            fluorescence=vendor == "hamamatsu" and _names_a_fluorescence_filter(path),
        )

    def read_tile(self, level: int, row: int, column: int, shrink: int) -> Pixels:
        level, stored = self._stored[level]
        tile, step = stored.tile, stored.downsample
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


def _regions(handle: openslide.OpenSlide) -> tuple[Box, ...]:
    boxes: list[Box] = []
    while box := _numbers(handle, *(f"region[{len(boxes)}].{side}" for side in Box._fields)):
        boxes.append(Box(*box))
    return tuple(boxes)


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
