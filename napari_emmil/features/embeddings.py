"""What the networks make of a slide's patches, and its form in the cache."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from napari_emmil.arrays import Arrays, Floats, Ints
from napari_emmil.errors import StoreError
from napari_emmil.features.parts import Parts
from napari_emmil.slides.geometry import Box, Grid
from napari_emmil.slides.tissue.quality import Quality
from napari_emmil.store.files import read_arrays, write_arrays
from napari_emmil.store.records import HexId, Record


class Header(Record):
    version: Literal[1] = 1
    slide_id: HexId
    grid: Grid
    bounds_origin: tuple[float, float]
    scenes: tuple[Box, ...] = ()
    """Empty unless the slide has several."""
    coarse_scenes: tuple[int, ...] = ()
    """Indices of those that were scanned too coarsely for these patches."""
    other_images: int = 0
    """How many images of the file were taken for previews or rescans."""
    colour: tuple[float, float, float] | None = None
    """The tissue's mean RGB, where it is known."""


@dataclass(frozen=True, eq=False)
class Embeddings:
    """Network outputs for n of a slide's tissue cells. The tuples have one item for each scale."""

    header: Header
    quality: NDArray[np.uint8]
    """(rows, columns) `Quality` of every cell."""
    cells: Ints
    """(n, 2), in reading order."""
    vectors: tuple[Floats, ...]
    """(m, width). Cells share coarse patches, so m may be less than n."""
    index: tuple[Ints, ...]
    """(n,) each cell's row of `vectors`."""
    stain_shifts: tuple[Floats, ...]
    """(p, width) how some vectors changed when their patch was restained and turned."""
    boxes: Ints | None = None
    """(n, 4) level-0 x, y, width, height of imported patches that do not fill their cells."""
    parts: Parts | None = None
    """If a task with a readout has just computed them. They are not stored with the rest."""

    @property
    def is_whole(self) -> bool:
        return len(self.cells) == np.count_nonzero(self.quality == Quality.TISSUE)

    def only(self, rows: Ints) -> Self:
        boxes = None if self.boxes is None else self.boxes[rows]
        return replace(self, cells=self.cells[rows], index=tuple(i[rows] for i in self.index), boxes=boxes)

    def compact(self) -> Self:
        """Without the vectors that no cell uses."""
        used = [np.unique(index, return_inverse=True) for index in self.index]
        vectors = tuple(each[rows] for each, (rows, _) in zip(self.vectors, used, strict=True))
        return replace(self, vectors=vectors, index=tuple(index.astype(np.int32) for _, index in used))

    def within(self, quality: NDArray[np.uint8]) -> Self:
        """The cells that another quality map of the same slide still calls tissue."""
        return replace(self, quality=quality).only(np.flatnonzero(quality[*self.cells.T] == Quality.TISSUE))


_BY_SCALE = ("vectors", "index", "stain_shifts")


def to_arrays(embeddings: Embeddings) -> Arrays:
    arrays = {f"{name}/{s}": array for name in _BY_SCALE for s, array in enumerate(getattr(embeddings, name))}
    return arrays | {"quality": embeddings.quality, "cells": embeddings.cells}


def from_arrays(header: Header, arrays: Arrays) -> Embeddings:
    scales = range(sum(name.startswith("vectors/") for name in arrays))
    vectors, index, shifts = (tuple(arrays[f"{name}/{scale}"] for scale in scales) for name in _BY_SCALE)
    return Embeddings(header, arrays["quality"], arrays["cells"], vectors, index, shifts)


def write_embeddings(path: Path, embeddings: Embeddings) -> None:
    write_arrays(path, to_arrays(embeddings), embeddings.header.model_dump_json())


def read_embeddings(path: Path) -> Embeddings:
    arrays, header = read_arrays(path)
    try:
        return from_arrays(Header.model_validate_json(header), arrays)
    except (KeyError, ValidationError):
        raise StoreError(f"{path} is damaged or from a newer napari-emmil. Embed the slide again.") from None
