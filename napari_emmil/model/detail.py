"""Probabilities for the parts of each cell. They are for maps alone: EM and the answer rest on cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import binary_opening, gaussian_filter
from scipy.special import log_softmax, softmax

from napari_emmil.arrays import Arrays, Floats, Ints, Mask
from napari_emmil.features.parts import Parts
from napari_emmil.features.recipe import IMPORTED
from napari_emmil.model.record import Model
from napari_emmil.slides.geometry import PARTS, Grid

SIGMA = 2.0
"""In parts. One part alone sees a few nuclei, and is mostly noise."""
_LEAST_LOG = -6.0  # so that no one part outvotes all its neighbours
_SMALLEST_GAP = np.ones((3, 3), bool)  # in parts; a fat cell or a small lumen belongs to the tissue
_STRIP_CELLS = 8192
_LONGEST_SIDE = 4096


def may_have_detail(model: Model) -> bool:
    """It also takes the slide's pixels, and an encoder whose embedding is a spatial mean."""
    return bool(model.encoder_checksum) and not model.settings.encoder.startswith(IMPORTED)


def readout(weights: Arrays, members: Sequence[int]) -> Floats:
    """(width, patch classes): the members' mean logits at the fine scale, as a function of the embedding."""
    heads = np.mean([weights[f"{member}/heads"][0, :-1] for member in members], axis=0, dtype=np.float64)
    # Not by BLAS, whose rounding depends on its threads: the cache knows a readout by its bytes.
    return np.asarray(np.einsum("ij,jk", weights["projection/0"][:-1].astype(np.float64), heads), np.float32)


@dataclass(frozen=True, eq=False)
class Detail:
    """For each cell of a result."""

    probabilities: Floats
    """(n, PARTS, PARTS, patch classes)"""
    bare: Mask
    """(n, PARTS, PARTS) where there is only glass."""
    known: Mask
    """(n,) whose parts were read. Any other cell has its own probabilities throughout."""

    @classmethod
    def of(cls, cells: Ints, by_scale: Floats, scale_weights: Sequence[float], parts: Parts) -> Self:
        """In strips, to bound the memory. A part depends on its own cell and the eight around it."""
        rows, blend = parts.rows_of(cells), np.array(scale_weights, np.float32)
        flat = np.tensordot(blend, by_scale, axes=1).astype(np.float32)
        probabilities = np.tile(flat[:, None, None], (1, PARTS, PARTS, 1))
        bare, known = np.zeros(probabilities.shape[:3], bool), rows >= 0
        height = max(4, _STRIP_CELLS // (np.ptp(cells[:, 1]) + 1))
        for top in np.unique(cells[known, 0] // height * height):
            near = np.flatnonzero(known & (cells[:, 0] >= top - 1) & (cells[:, 0] <= top + height))
            own = (cells[near, 0] >= top) & (cells[near, 0] < top + height)
            places = cells[near] - cells[near].min(axis=0)
            by_part = _by_part(places, by_scale[:, near], parts.shifts[rows[near]])
            blended = sum(weight * each[own] for weight, each in zip(blend, by_part, strict=True))
            probabilities[near[own]] = blended
            gaps = ~_image(places, ~parts.bare[rows[near]])
            gaps = binary_opening(np.pad(gaps, 2, constant_values=True), _SMALLEST_GAP)[2:-2, 2:-2]
            bare[near[own]] = _blocks(places, gaps)[own]
        return cls(probabilities, bare, known)

    def parts_that_fit(self, grid: Grid) -> int:
        """Along a cell's side: fewer on a slide of so many cells that a picture of them would be huge."""
        return next((parts for parts in (PARTS, 4, 2) if parts * max(grid.shape) <= _LONGEST_SIDE), 1)


def merged(blocks: NDArray[Any], parts: int) -> Floats:
    """(n, PARTS, PARTS, ...) averaged to (n, parts, parts, ...)."""
    span = PARTS // parts
    if span == 1:
        return blocks
    shape = len(blocks), parts, span, parts, span, *blocks.shape[3:]
    return np.asarray(blocks.reshape(shape).mean(axis=(2, 4), dtype=np.float32))


def _by_part(places: Ints, by_scale: Floats, shifts: Floats) -> list[Floats]:
    """(n, PARTS, PARTS, classes) for each scale. A class that a cell rules out, with 0, stays out."""

    def blurred(values: Floats) -> Floats:
        image = gaussian_filter(_image(places, values), SIGMA, mode="constant", radius=PARTS, axes=(0, 1))
        return _blocks(places, image)

    mass, found = blurred(np.ones((*shifts.shape[:3], 1), np.float32)), []
    for scale, own in enumerate(by_scale[:, :, None, None].astype(np.float32)):
        logits = np.log(np.maximum(own, 1e-30)) + (np.zeros_like(shifts) if scale else shifts)
        logits = blurred(log_softmax(logits, axis=3).clip(_LEAST_LOG)) / mass
        found.append(softmax(np.where(own > 0, logits, -1e4), axis=3) * (own > 0))
    return found


def _image(places: Ints, blocks: NDArray[Any]) -> NDArray[Any]:
    """(n, PARTS, PARTS, ...) laid out at (n, 2) places, on zeros."""
    rows, columns = places.max(axis=0) + 1
    image = np.zeros((rows, PARTS, columns, *blocks.shape[2:]), blocks.dtype)
    image[places[:, 0], :, places[:, 1]] = blocks
    return image.reshape(rows * PARTS, columns * PARTS, *blocks.shape[3:])


def _blocks(places: Ints, image: NDArray[Any]) -> NDArray[Any]:
    by_cell = image.reshape(len(image) // PARTS, PARTS, -1, PARTS, *image.shape[2:])
    return by_cell[places[:, 0], :, places[:, 1]]
