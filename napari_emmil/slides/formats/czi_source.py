"""Zeiss CZI files that OpenSlide refuses, such as JPEG XR and z-stacks. czifile decodes their subblocks."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any, Self

import cv2
import numpy as np
from cachetools import LRUCache, cached
from czifile import CziFile, CziSegment
from numpy.typing import NDArray

from napari_emmil.arrays import Floats, Ints, Mask, Pixels
from napari_emmil.slides.formats.colour import GLASS, blend_channels, find_white, to_bytes
from napari_emmil.slides.formats.levels import spread_tiles
from napari_emmil.slides.formats.source import Header, Level, require_size, unlogged, unreadable_variant
from napari_emmil.slides.geometry import Box, Spacing

_TILE = 512
_CACHE_BYTES = 96 << 20  # of decoded subblocks, each of which lies under many tiles
_STEPS = np.unique([base**power for base in (2, 3) for power in range(12)])


@dataclass(frozen=True, eq=False)
class _Subblock:
    entry: Any
    edges: tuple[int, int, int, int]
    """Left, top, right and bottom, in level-0 pixels of the file's own frame."""
    step: int
    plane: int
    channel: int

    @classmethod
    def of(cls, entry: Any) -> Self:
        start, size, stored = (
            dict(zip(entry.dims, each, strict=True))
            for each in (entry.start, entry.shape, entry.stored_shape)
        )
        longer = max("XY", key=size.__getitem__)  # a sliver's other side gives an odd ratio
        step = _STEPS[np.abs(np.log(_STEPS * stored[longer] / size[longer])).argmin()]
        edges = start["X"], start["Y"], start["X"] + size["X"], start["Y"] + size["Y"]
        return cls(entry, edges, int(step), start.get("Z", 0), start.get("C", 0))


class CziSource:
    def __init__(self, path: Path, plane: int) -> None:
        with unlogged("czifile"), ExitStack() as on_failure:
            self._file: Any = on_failure.enter_context(CziFile(path))
            self._file.set_lock(True)
            self._read_directory(plane)
            on_failure.pop_all()
        cache: LRUCache[Any, Any] = LRUCache(_CACHE_BYTES, lambda decoded: decoded[0].nbytes)
        self._decoded = cached(cache, lock=Lock())(self._decode)

    def read_tile(self, level: int, row: int, column: int, shrink: int) -> Pixels:
        samples, scanned = self._read_samples(level, row, column)
        if not self._is_colour:
            return to_bytes(blend_channels(samples.astype(np.float32) / self._white))
        pixels = samples if samples.dtype == np.uint8 else to_bytes(samples.astype(np.float32) / self._white)
        return np.where(scanned[..., None], pixels, np.uint8(GLASS))

    def close(self) -> None:
        self._file.close()

    def _read_directory(self, plane: int) -> None:
        listed: Any = CziSegment(self._file, self._file.header.directory_position).data()
        if any(entry.file_part for entry in listed.entries):  # the other files' tissue would pass for glass
            raise unreadable_variant("a CZI that is spread over several files")
        entries = sorted(listed.entries, key=lambda entry: entry.mosaic_index)  # the later lies on top
        blocks = list(map(_Subblock.of, entries))
        planes = sorted({block.plane for block in blocks})
        finest = [block for block in blocks if block.step == 1]
        left, top, width, height = self._area = _bounds(finest)
        require_size(width, height)
        self._dtype = finest[0].entry.dtype
        self._is_colour = finest[0].entry.pixel_type.name.startswith("BGR")
        self._channels = sorted({block.channel for block in blocks})[: 1 if self._is_colour else None]

        layers: dict[int, dict[int, list[_Subblock]]] = defaultdict(lambda: defaultdict(list))
        for block in blocks:
            if block.plane == planes[min(plane, len(planes) - 1)] and block.channel in self._channels:
                layers[block.entry.scene_index][block.step].append(block)
        steps = sorted({1, *(step for own in layers.values() for step in own)})
        # A small scene has fewer layers than the slide, so each gives the coarsest that is fine enough.
        self._blocks = [
            [
                block
                for own in layers.values()
                for block in own.get(max(filter(step.__ge__, own), default=0), ())
            ]
            for step in steps
        ]
        self._edges = [np.array([block.edges for block in each]).reshape(-1, 4) for each in self._blocks]

        scenes = sorted({block.entry.scene_index for block in finest} - {-1})
        boxes = (_bounds([block for block in finest if block.entry.scene_index == each]) for each in scenes)
        root = self._file.xml_element
        metres = [
            root is not None and root.findtext(f".//Scaling/Items/Distance[@Id='{a}']/Value") for a in "XY"
        ]
        self.header = Header(
            levels=tuple(
                Level(max(1, width // step), max(1, height // step), (step, step), (_TILE, _TILE))
                for step in steps
            ),
            scanner="zeiss",
            stated_spacing=Spacing(*(1e6 * float(side) for side in metres)) if all(metres) else None,
            planes=len(planes),
            fluorescence=not self._is_colour,
            scenes=tuple(Box(x - left, y - top, across, down) for x, y, across, down in boxes),
        )

    def _read_samples(self, level: int, row: int, column: int) -> tuple[NDArray[Any], Mask]:
        """A tile's samples, and where it was scanned."""
        step = self.header.levels[level].downsample
        corner = np.array([column, row]) * _TILE
        edges: Ints = np.rint((self._edges[level] - np.tile(self._area[:2], 2)) / step).astype(int) - np.tile(
            corner, 2
        )
        samples = np.zeros((_TILE, _TILE, 3 if self._is_colour else len(self._channels)), self._dtype)
        scanned = np.zeros((_TILE, _TILE), bool)
        clipped = edges.clip(0, _TILE)
        for number in np.flatnonzero((clipped[:, :2] < clipped[:, 2:]).all(axis=1)).tolist():
            block, (left, top, right, bottom) = self._blocks[level][number], edges[number].tolist()
            pixels, valid = self._decoded(block, (right - left, bottom - top))
            x0, y0, x1, y1 = clipped[number].tolist()
            own, placed = np.s_[y0 - top : y1 - top, x0 - left : x1 - left], np.s_[y0:y1, x0:x1]
            target = (
                samples[placed]
                if self._is_colour
                else samples[placed][..., self._channels.index(block.channel), None]
            )
            np.copyto(target, pixels[own], where=valid[own][..., None])
            scanned[placed] |= valid[own]
        return samples, scanned

    def _decode(self, block: _Subblock, size: tuple[int, int]) -> tuple[NDArray[Any], Mask]:
        """At that width and height, with the pixels that the scanner wrote."""
        with unlogged("czifile"):
            segment = block.entry.read_segment_data(self._file)
            pixels, valid = segment.data(copy=False), segment.mask()
        pixels = pixels.reshape(pixels.shape[-3:])[..., :3]
        if pixels.shape[1::-1] != size:
            pixels = np.atleast_3d(
                cv2.resize(np.ascontiguousarray(pixels), size, interpolation=cv2.INTER_AREA)
            )
        if valid is None:
            return pixels, np.broadcast_to(True, size[::-1])
        return pixels, cv2.resize(valid.astype(np.uint8), size, interpolation=cv2.INTER_NEAREST).astype(bool)

    @cached_property
    def _white(self) -> Floats:
        tiles = spread_tiles(
            self.header.levels[-1], lambda row, column: self._read_samples(-1, row, column)[0]
        )
        return find_white(tiles, is_colour=self._is_colour)


def _bounds(blocks: Sequence[_Subblock]) -> tuple[int, int, int, int]:
    """x, y, width and height."""
    lefts, tops, rights, bottoms = zip(*(block.edges for block in blocks), strict=True)
    return min(lefts), min(tops), max(rights) - min(lefts), max(bottoms) - min(tops)
