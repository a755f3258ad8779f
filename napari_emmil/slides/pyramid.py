"""A slide as lazy arrays, for viewing."""

import uuid
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np

from napari_emmil.arrays import Pixels
from napari_emmil.slides.geometry import Box
from napari_emmil.slides.slide import Slide

_LAST_LEVEL = 512  # napari reads the last level whole
_CHUNKS = (128, 128, 3)  # napari widens every view to whole chunks


def lazy_pyramid(slide: Slide) -> list[da.Array]:
    """(row, column, RGB) arrays, each half the size of the one before. They keep the slide open.

    Every level spans the whole slide exactly, as napari assumes.
    """
    shapes = [(slide.height, slide.width)]
    while max(shapes[-1]) > _LAST_LEVEL:
        shapes.append((-(-shapes[-1][0] // 2), -(-shapes[-1][1] // 2)))
    return [
        _lazy(_Region(slide, slide.width / columns, slide.height / rows, range(rows), range(columns)))
        for rows, columns in shapes
    ]


@dataclass(frozen=True)
class _Region:
    """Some rows and columns of one level, with as much of an array's interface as dask needs."""

    slide: Slide
    step_x: float
    step_y: float
    rows: range
    columns: range
    dtype = np.dtype(np.uint8)
    ndim = 3

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.rows), len(self.columns), 3

    def crop(self, index: Any) -> "_Region | None":
        """None unless the index selects a rectangle with all its colours."""
        parts: tuple[Any, ...] = index if isinstance(index, tuple) else (index,)
        if len(parts) > self.ndim or not all(isinstance(part, slice) for part in parts):
            return None
        rows, columns, colours = (*parts, slice(None), slice(None), slice(None))[: self.ndim]
        part = replace(self, rows=self.rows[rows], columns=self.columns[columns])
        is_rectangle = part.rows.step == part.columns.step == 1 and all(part.shape)
        return part if is_rectangle and range(3)[colours] == range(3) else None

    def read(self) -> Pixels:
        height, width, _ = self.shape
        left, top = self.columns.start * self.step_x, self.rows.start * self.step_y
        return self.slide.view(Box(left, top, width * self.step_x, height * self.step_y), (width, height))

    def __getitem__(self, chunk: tuple[slice, ...]) -> Pixels:
        return replace(self, rows=self.rows[chunk[0]], columns=self.columns[chunk[1]]).read()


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
        pixels = self._region.read() if self.name == self._unchanged_name else self.compute()  # type: ignore[no-untyped-call]
        return np.asarray(pixels, dtype)


def _lazy(region: _Region) -> da.Array:
    name, meta = f"slide-{uuid.uuid4().hex}", np.empty((0, 0, 0), np.uint8)
    # With a getter of our own, dask asks for whole chunks only.
    plain = da.from_array(region, _CHUNKS, name, getitem=_Region.__getitem__, meta=meta)  # type: ignore[no-untyped-call]
    array = _LazyRegion(plain.dask, name, plain.chunks, meta=meta)  # type: ignore[no-untyped-call]
    array._region, array._unchanged_name = region, name
    return array
