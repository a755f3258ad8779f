"""OME-Zarr, from version 0.1 on, as a folder or zipped. Nothing outside the store is ever opened."""

from functools import cached_property
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.storage import LocalStore, ZipStore

from napari_emmil.arrays import Floats, Pixels
from napari_emmil.slides.formats.colour import blend_channels, find_white, to_bytes
from napari_emmil.slides.formats.levels import (
    LEAST_DOWNSAMPLE,
    reduced_level,
    spread_tiles,
    step_by_size,
    step_by_spacing,
)
from napari_emmil.slides.formats.source import (
    MAX_UNTILED_PIXELS,
    NOT_THE_SLIDE,
    Header,
    Level,
    Source,
    UnsupportedError,
    require_size,
    unreadable_variant,
)
from napari_emmil.slides.geometry import Spacing

_UM_PER_UNIT = {"nanometer": 1e-3, "micrometer": 1.0, "millimeter": 1e3, "centimeter": 1e4, "meter": 1e6}
_RED_GREEN_BLUE = ["FF0000", "00FF00", "0000FF"]
_TILE_SIDES = (256, 2048)


def zarr_images(path: Path, plane: int) -> list[Source]:
    store = LocalStore(path, read_only=True) if path.is_dir() else ZipStore(path, mode="r")
    try:
        root = zarr.open_group(store, mode="r")
    except (zarr.errors.GroupNotFoundError, zarr.errors.ContainsArrayError):
        groups: list[Any] = []
    else:
        groups = [root] if "multiscales" in _described(root) else _series(root, path)
    if not groups:
        raise UnsupportedError(
            "it is a Zarr store with no OME-Zarr image in it. Copy all of it, or export the slide as OME-Zarr"
        )
    return [ZarrSource(group, plane) for group in groups]


def _described(group: Any) -> dict[str, Any]:
    attributes = dict(group.attrs)
    return dict(attributes.get("ome", attributes))


def _series(root: Any, path: Path) -> list[Any]:
    """Bio-Formats writes one numbered group for each image, and their names in an XML file."""
    listing = path / "OME" / "METADATA.ome.xml"
    images = ElementTree.parse(listing).findall("{*}Image") if listing.is_file() else []
    names = {str(number): image.get("Name", "") for number, image in enumerate(images)}
    return [
        group
        for key, group in sorted(root.groups(), key=lambda item: (len(item[0]), item[0]))
        if (found := _described(group).get("multiscales"))
        and not any(map(NOT_THE_SLIDE.search, (key, names.get(key, ""), found[0].get("name") or "")))
    ]


class ZarrSource:
    def __init__(self, group: Any, plane: int) -> None:
        described = _described(group)
        pyramid = described["multiscales"][0]
        axes: Any = (
            pyramid.get("axes") or (pyramid.get("coordinateSystems") or [{}])[0].get("axes") or "tczyx"
        )
        self._axes = [axis if isinstance(axis, str) else _letter(axis) for axis in axes]
        if not {"x", "y"} <= set(self._axes):
            raise unreadable_variant("an OME-Zarr image with no x and y axes")
        x, y = map(self._axes.index, "xy")
        arrays = [group[each["path"]] for each in pyramid["datasets"]]
        sizes = [(array.shape[x], array.shape[y]) for array in arrays]
        scales = [_scale(pyramid, len(axes)) * _scale(each, len(axes)) for each in pyramid["datasets"]]
        spacings = [Spacing(float(scale[x]), float(scale[y])) for scale in scales]
        require_size(*sizes[0])
        lengths = dict(zip(self._axes, arrays[0].shape, strict=True))
        self._plane = min(plane, lengths.get("z", 1) - 1)

        self._arrays: list[Any] = []
        levels: list[Level] = []
        for array, size, spacing in zip(arrays, sizes, spacings, strict=True):
            chunk = array.chunks[x], array.chunks[y]
            require_size(*chunk, most_pixels=MAX_UNTILED_PIXELS)
            step = step_by_spacing(sizes[0], size, chunk, spacings[0], spacing) or step_by_size(
                sizes[0], size
            )
            keeps_planes = "z" not in lengths or array.shape[self._axes.index("z")] == lengths["z"]
            if step and keeps_planes and (not levels or step[0] >= LEAST_DOWNSAMPLE * levels[-1].step[0]):
                self._arrays.append(array)
                levels.append(
                    reduced_level(sizes[0], size, step, (_tile_side(chunk[0]), _tile_side(chunk[1])))
                )

        shown = [str(each.get("color")).upper() for each in described.get("omero", {}).get("channels", ())]
        is_marked_rgb, self._is_bytes = sorted(shown) == sorted(_RED_GREEN_BLUE), arrays[0].dtype == np.uint8
        self._is_colour = lengths.get("c") == 3 and (self._is_bytes or is_marked_rgb)
        self._order = [shown.index(colour) for colour in _RED_GREEN_BLUE] if is_marked_rgb else [0, 1, 2]
        units = [isinstance(axes[i], dict) and _UM_PER_UNIT.get(axes[i].get("unit")) for i in (x, y)]
        self.header = Header(
            levels=tuple(levels),
            scanner="ome-zarr",
            stated_spacing=Spacing(spacings[0].x * units[0], spacings[0].y * units[1])
            if units[0] and units[1]
            else None,
            planes=lengths.get("z", 1),
            fluorescence=not self._is_colour,
        )

    def read_tile(self, level: int, row: int, column: int, shrink: int) -> Pixels | None:
        samples = self._read_samples(level, row, column)
        if not self._is_colour:
            return to_bytes(blend_channels(samples.astype(np.float32) / self._white))
        if not samples.any():  # a chunk that was never written
            return None
        samples = np.ascontiguousarray(samples[..., self._order])
        return samples if self._is_bytes else to_bytes(samples.astype(np.float32) / self._white)

    def close(self) -> None:
        if self._arrays:
            self._arrays[0].store.close()
        self._arrays = []

    def _read_samples(self, level: int, row: int, column: int) -> NDArray[Any]:
        width, height = self.header.levels[level].tile
        cuts = {
            "y": slice(row * height, (row + 1) * height),
            "x": slice(column * width, (column + 1) * width),
            "c": slice(None),
        }
        index = tuple(cuts.get(axis, self._plane if axis == "z" else 0) for axis in self._axes)
        kept = [axis for axis in self._axes if axis in cuts]
        samples = np.asarray(self._arrays[level][index])
        return np.atleast_3d(samples.transpose([kept.index(a) for a in "yxc" if a in kept]))

    @cached_property
    def _white(self) -> Floats:
        if self._is_bytes:
            return np.array(255, np.float32)
        tiles = spread_tiles(self.header.levels[-1], lambda row, column: self._read_samples(-1, row, column))
        return find_white(tiles, is_colour=self._is_colour)


def _letter(axis: dict[str, str]) -> str:
    return "c" if axis.get("type") == "channel" else axis["name"].lower()


def _scale(element: dict[str, Any], axes: int) -> Floats:
    """The product of the scales among its transformations."""
    scale = np.ones(axes) * element.get("scale", 1)
    for inner in element.get("coordinateTransformations") or element.get("transformations") or ():
        scale *= _scale(inner, axes)
    return np.asarray(scale)


def _tile_side(chunk: int) -> int:
    """Whole chunks, unless they are huge."""
    return min(chunk * -(-_TILE_SIDES[0] // chunk), _TILE_SIDES[1])
