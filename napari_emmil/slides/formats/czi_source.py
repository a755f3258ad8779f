"""Zeiss CZI files that OpenSlide refuses, such as JPEG XR and z-stacks, through the maker's own library."""

from functools import cached_property
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import cv2
import numpy as np
from numpy.typing import NDArray
from pylibCZIrw import czi

from napari_emmil.arrays import Floats, Pixels
from napari_emmil.slides.formats.colour import GLASS, blend_channels, find_white, to_bytes
from napari_emmil.slides.formats.levels import spread_tiles
from napari_emmil.slides.formats.source import Header, Level, require_size
from napari_emmil.slides.geometry import Box, Spacing

_TILE = (512, 512)
_CACHE_BYTES = 96 << 20  # of decoded subblocks, each of which lies under many tiles


class CziSource:
    def __init__(self, path: Path, plane: int) -> None:
        cache = czi.CacheOptions(type=czi.CacheType.Standard, max_memory_usage=_CACHE_BYTES)
        reader = czi.CziReader(
            str(path), cache_options=cache, reader_options=czi.ReaderOptions(enable_mask_awareness=True)
        )
        self._reader: Any = reader
        self._left, self._top, width, height = reader.total_bounding_rectangle_no_pyramid
        require_size(width, height)
        steps: set[int] = set()
        planes: set[int] = set()

        def note(_: int, block: Any) -> bool:
            steps.add(round(block.logicalRect.w / block.physicalSize.w))
            planes.add(block.coordinate.to_dict().get("Z", 0))
            return True

        reader.enumerate_subblocks(note)
        self._z = sorted(planes)[min(plane, len(planes) - 1)]
        types = reader.pixel_types
        self._is_colour, self._is_plain = types[0].startswith("Bgr"), types[0] == "Bgr24"
        self._channels = 1 if self._is_colour else len(types)
        scaling = ElementTree.fromstring(reader.raw_metadata or "<none/>").find(".//Scaling/Items")
        metres = [scaling is not None and scaling.findtext(f"Distance[@Id='{axis}']/Value") for axis in "XY"]
        # A sliver at the edge of a pyramid's layer gives an odd ratio.
        layers = [
            step
            for step in sorted(steps)
            if step > 1 and any(base**power == step for base in (2, 3) for power in range(12))
        ]
        self.header = Header(
            levels=tuple(
                Level(max(1, width // step), max(1, height // step), (step, step), _TILE)
                for step in (1, *layers)
            ),
            scanner="zeiss",
            stated_spacing=Spacing(*(1e6 * float(side) for side in metres if side)) if all(metres) else None,
            planes=len(planes),
            fluorescence=not self._is_colour,
            scenes=tuple(
                Box(x - self._left, y - self._top, across, down)
                for _, (x, y, across, down) in sorted(reader.scenes_bounding_rectangle_no_pyramid.items())
            ),
        )

    def read_tile(self, level: int, row: int, column: int, shrink: int) -> Pixels:
        samples = self._read_samples(level, row, column)
        if self._is_plain:
            return samples
        shares = samples.astype(np.float32) / self._white
        if not self._is_colour:
            return to_bytes(blend_channels(shares))
        return np.where(samples.any(axis=2, keepdims=True), to_bytes(shares), np.uint8(GLASS))

    def close(self) -> None:
        # Closing it under a reading thread would crash. It closes itself with its last reference.
        self._reader = None

    def _read_samples(self, level: int, row: int, column: int) -> NDArray[Any]:
        step = int(self.header.levels[level].downsample)
        width, height = _TILE[0] * step, _TILE[1] * step
        area = self._left + column * width, self._top + row * height, width, height
        unscanned = (float(self._is_plain),) * 3  # deeper colour has a white of its own, which is set later
        channels = [
            self._reader.read(area, {"Z": self._z, "C": channel}, zoom=1 / step, background_pixel=unscanned)
            for channel in range(self._channels)
        ]
        samples = np.ascontiguousarray(channels[0][..., ::-1]) if self._is_colour else np.dstack(channels)
        if samples.shape[1::-1] != _TILE:  # a third is rounded down
            samples = np.atleast_3d(cv2.resize(samples, _TILE, interpolation=cv2.INTER_NEAREST))
        return samples

    @cached_property
    def _white(self) -> Floats:
        tiles = spread_tiles(self.header.levels[-1], lambda row, column: self._read_samples(-1, row, column))
        return find_white(tiles, is_colour=self._is_colour)
