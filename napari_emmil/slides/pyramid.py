"""A slide as lazy arrays, for viewing."""

import uuid
from dataclasses import dataclass, replace
from typing import Any

import cv2
import dask.array as da
import numpy as np

from napari_emmil.arrays import Pixels
from napari_emmil.slides.geometry import Box
from napari_emmil.slides.slide import Slide

_LAST_LEVEL = 512  # napari reads the last level whole
_FIRST_VIEW = 2048  # and then, to fill the window, a level of up to this size
_CHUNKS = (1, 128, 128, 3)  # napari widens every view to whole chunks


def lazy_pyramid(slide: Slide, *other_planes: Slide) -> list[da.Array]:
    """(row, column, RGB) arrays, each half the size of the one before. They keep the slide open.

    Every level spans the whole slide exactly, as napari assumes. `other_planes` add a leading axis.
    """
    shapes = [(slide.height, slide.width)]
    while max(shapes[-1]) > _LAST_LEVEL:
        shapes.append((-(-shapes[-1][0] // 2), -(-shapes[-1][1] // 2)))
    planes = (slide, *other_planes) if other_planes else slide
    # Made from the first view's level, the last one decodes the same tiles. A sketch has none in common.
    shared = sum(max(shape) <= _FIRST_VIEW for shape in shapes[:-1]) if len(slide.levels) > 1 else 0
    regions = [
        _Region(planes, slide.width / columns, slide.height / rows, range(rows), range(columns))
        for rows, columns in shapes
    ]
    return [*map(_lazy, regions[:-1]), _lazy(replace(regions[-1], oversampling=2**shared))]


@dataclass(frozen=True)
class _Region:
    """Some rows and columns of one level, with as much of an array's interface as dask needs."""

    planes: Slide | tuple[Slide, ...]
    step_x: float
    step_y: float
    rows: range
    columns: range
    oversampling: int = 1
    dtype = np.dtype(np.uint8)

    @property
    def shape(self) -> tuple[int, ...]:
        leading = (len(self.planes),) if isinstance(self.planes, tuple) else ()
        return *leading, len(self.rows), len(self.columns), 3

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def crop(self, index: Any) -> "_Region | None":
        """None unless the index selects a rectangle with all its colours."""
        parts: list[Any] = list(index) if isinstance(index, tuple) else [index]
        parts += [slice(None)] * (self.ndim - len(parts))
        planes = self.planes
        if isinstance(planes, tuple):
            if not isinstance(parts[0], int | np.integer | slice):
                return None
            planes = planes[parts.pop(0)]
        if len(parts) != 3 or not all(isinstance(part, slice) for part in parts):
            return None
        part = replace(self, planes=planes, rows=self.rows[parts[0]], columns=self.columns[parts[1]])
        is_rectangle = part.rows.step == part.columns.step == 1 and all(part.shape)
        return part if is_rectangle and range(3)[parts[2]] == range(3) else None

    def read(self) -> Pixels:
        if isinstance(self.planes, tuple):
            return np.stack([replace(self, planes=plane).read() for plane in self.planes])
        width, height = len(self.columns), len(self.rows)
        left, top = self.columns.start * self.step_x, self.rows.start * self.step_y
        box, times = Box(left, top, width * self.step_x, height * self.step_y), self.oversampling
        pixels = self.planes.view(box, (width * times, height * times))
        if times == 1:
            return pixels
        return np.asarray(cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA), np.uint8)

    def __getitem__(self, chunk: tuple[slice, ...]) -> Pixels:
        part = self.crop(chunk)
        if part is None:
            raise IndexError(f"{chunk} is not a chunk")
        return part.read()


class _LazyRegion(da.Array):
    """A dask array that reads a rectangle in one call: a task for each chunk costs more than its pixels."""

    _region: _Region
    _unchanged_name: str  # assigning to a dask array renames it

    def __getitem__(self, index: Any) -> Any:
        part = self._region.crop(index) if self.name == self._unchanged_name else None
        if part is None:
            return super().__getitem__(index)  # type: ignore[no-untyped-call]
        return self if part == self._region else _lazy(part)

    def __array__(self, dtype: Any = None, copy: bool | None = None, **_: Any) -> Any:
        if self.name == self._unchanged_name:
            return np.asarray(self._region.read(), dtype)
        return np.asarray(self.compute(), dtype)  # type: ignore[no-untyped-call]


def _lazy(region: _Region) -> da.Array:
    name, meta = f"slide-{uuid.uuid4().hex}", np.empty((0,) * region.ndim, np.uint8)
    chunks = _CHUNKS[-region.ndim :]
    # With a getter of our own, dask asks for whole chunks only.
    plain = da.from_array(region, chunks, name, getitem=_Region.__getitem__, meta=meta)  # type: ignore[no-untyped-call]
    array = _LazyRegion(plain.dask, name, plain.chunks, meta=meta)  # type: ignore[no-untyped-call]
    array._region, array._unchanged_name = region, name
    return array
