"""Another program's patches as our locations. Each keeps its box, and takes the cell under its centre."""

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import numpy as np

from napari_emmil.arrays import Floats, Ints
from napari_emmil.errors import SlideError, UnknownScaleError
from napari_emmil.features.embeddings import Embeddings, Header
from napari_emmil.features.foreign_files import FeatureFile, read_vectors
from napari_emmil.features.recipe import IMPORTED, UNPLACED, Recipe
from napari_emmil.mil.smoothing import TRUNCATE
from napari_emmil.settings import MAX_SIGMA, Filter
from napari_emmil.slides.geometry import Grid, PatchGeometry, Spacing
from napari_emmil.slides.sampling import sample_cells
from napari_emmil.slides.tissue.quality import Quality

_MOST_CELLS = 50_000_000
_ROUNDING = 0.03  # of a side: STAMP rounds its step up to whole pixels
_SAME_POWER = 1.3  # scanners of one nominal power differ by less
_NOMINAL = (0.599, 1.5)  # of a true scale to TRIDENT's, which calls all from 0.3 µm/px 20X
_LEAST_LATTICE = 8  # equal gaps that do not come about by chance
_APART = int(TRUNCATE * MAX_SIGMA + 0.5) + 1  # cells that no smoothing reaches across
_STAND_IN = PatchGeometry(256, (0.5,))


@dataclass(frozen=True)
class Unplaced:
    """Features with no coordinates. Their cells stand in one column, too far apart to be neighbours."""

    file: FeatureFile

    @property
    def recipe(self) -> Recipe:
        name = UNPLACED + "-".join(filter(None, [self.file.encoder, str(self.file.width)]))
        return _recipe(name, _STAND_IN.size, _STAND_IN.mpp[0])

    def embeddings(self, slide_id: str, sample: int | None) -> Embeddings:
        count, side, mpp = self.file.patches, _STAND_IN.size, _STAND_IN.mpp[0]
        quality = np.full((count * _APART, 1), Quality.GLASS, np.uint8)
        quality[::_APART] = Quality.TISSUE
        rows = np.sort(np.random.default_rng(0).permutation(count)[:sample])
        vectors = read_vectors(self.file.path, rows)
        grid = Grid(len(quality), 1, side, side, Spacing(mpp, mpp))
        return Embeddings(
            Header(slide_id=slide_id, grid=grid, bounds_origin=(0, 0)),
            quality,
            np.outer(rows, (_APART, 0)).astype(np.int32),
            (vectors,),
            (np.arange(len(rows), dtype=np.int32),),
            (vectors[:0],),
        )


@dataclass(frozen=True, eq=False)
class Imported:
    """A feature file with all that it left unsaid filled in. Lengths are in the unit of its corners."""

    file: FeatureFile
    corners: Floats
    recipe: Recipe
    side: float
    step: float
    """From one patch to its neighbour; less than `side` where they overlap."""
    mpp: float | None
    """Of the slide's level 0. STAMP's features can be trained on without it."""

    def embeddings(self, slide_id: str, sample: int | None) -> Embeddings:
        """Of about `sample` patches, or of all. With no scale, a pixel is a micrometre."""
        path, mpp = self.file.path, self.mpp or 1.0
        cells = np.floor((self.corners + self.side / 2) / self.step).astype(np.int64)[:, ::-1]
        rows, columns = (cells.max(axis=0) + 1).tolist()
        if cells.min() < 0 or rows * columns > _MOST_CELLS:
            raise SlideError(f"{path} has coordinates that lie outside any slide. Extract it again.")
        quality = np.full((rows, columns), Quality.GLASS, np.uint8)
        quality[*cells.T] = Quality.TISSUE
        order = np.lexsort(cells.T[::-1])
        if sample:
            order = order[sample_cells(cells[order], sample)]
        read, index = np.unique(order, return_inverse=True)
        vectors = read_vectors(path, read)

        pixels = 1 / mpp if self.file.program == "STAMP" else 1
        grid = Grid(rows, columns, self.step * pixels, self.step * pixels, Spacing(mpp, mpp))
        corners = self.corners[order]
        start, stop = (np.rint((corners + edge) * pixels).astype(np.int64) for edge in (0, self.side))
        boxes: Ints = np.hstack([start, stop - start])
        return Embeddings(
            Header(slide_id=slide_id, grid=grid, bounds_origin=(0, 0)),
            quality,
            cells[order].astype(np.int32),
            (vectors,),
            (index.astype(np.int32),),
            (vectors[:0],),
            None if np.array_equal(boxes, grid.boxes_from_cells(cells[order])) else boxes,
        )


def complete(
    file: FeatureFile, slide_mpp: float | None, patch_size: int | None, patch_mpp: float | None
) -> Imported:
    """The file's own values count first, then those given. One that neither has is asked for."""
    corners = file.corners
    if corners is None:
        raise SlideError(
            f"{file.path} has no coordinates, unlike the run's features. Give the .h5 file that has."
        )
    size, mpp = file.patch_size or patch_size, file.patch_mpp or patch_mpp
    if size and file.side and file.program == "STAMP":
        mpp = file.side / size
    if not (size and mpp):
        raise UnknownScaleError(
            f"{file.path} does not state how its patches were cut. Give their side in pixels and their "
            "µm/px, as in --patch-size 256 --mpp 0.5 for 256 px patches at 20X."
        )
    if slide_mpp and file.nominal_mpp and not _NOMINAL[0] <= slide_mpp / file.nominal_mpp <= _NOMINAL[1]:
        raise SlideError(
            f"{file.path} was cut from a slide of about {file.nominal_mpp:g} µm/px, not {slide_mpp:g}. "
            "Correct the scale that you gave, or extract it again."
        )
    slide_mpp = slide_mpp or file.nominal_mpp
    gap, count = _usual_gap(corners)
    if file.program == "CLAM" or not file.side:
        side = _clam_side(file, require_scale(file.path, slide_mpp), size, mpp)
        if count >= _LEAST_LATTICE and not file.side and gap > side * (1 + _ROUNDING):
            raise SlideError(
                f"{file.path} has patches {gap:g} px apart, but {size:g} px at {mpp:g} µm/px would be only "
                f"{side:g} px of a slide at {slide_mpp:g} µm/px. Check --patch-size, --mpp and its scale."
            )
    else:
        side = file.side
    step = gap if 0 < gap <= side * (1 + _ROUNDING) else side
    # In a CLAM file, patches cut at a higher power than was said look as if they overlapped.
    overlap = f"overlap{1 - step / side:.0%}"[:-1] if step < side * (1 - _ROUNDING) else ""
    name = IMPORTED + "-".join(filter(None, [file.program, file.encoder, str(file.width), overlap]))
    return Imported(file, corners, _recipe(name, round(size), round(mpp, 4)), side, step, slide_mpp)


def _recipe(name: str, patch_size: int, mpp: float) -> Recipe:
    checksum = hashlib.sha256(name.encode()).hexdigest()
    return Recipe(encoder=name, checksum=checksum, patch_size=patch_size, mpp=(mpp,), keep=get_args(Filter))


def require_scale(path: Path, slide_mpp: float | None) -> float:
    if slide_mpp is None:
        raise UnknownScaleError(
            f"{path} does not state its slide's scale. Give the slide's µm/px in a column named mpp; "
            "to predict, --slide-mpp or giving the slide too will also do."
        )
    return slide_mpp


def _clam_side(file: FeatureFile, slide_mpp: float, size: float, mpp: float) -> float:
    """CLAM cuts whole pixels of one pyramid level."""
    zoom = file.side / size if file.side else 2 ** max(0, round(math.log2(mpp / slide_mpp)))
    if not _within(zoom * slide_mpp / mpp, _SAME_POWER):
        raise SlideError(
            f"{file.path} is from a slide at {slide_mpp:g} µm/px, so its patches are at "
            f"{zoom * slide_mpp:g} µm/px, not {mpp:g}. Check both scales, or extract it again."
        )
    return float(size * zoom)


def _within(ratio: float, factor: float) -> bool:
    return 1 / factor <= ratio <= factor


def _usual_gap(corners: Floats) -> tuple[float, int]:
    """The commonest distance between neighbours in a row or a column, and how often it occurs."""
    found = []
    for points in (corners, corners[:, ::-1]):
        along, across = np.diff(points[np.lexsort(points.T)], axis=0).T
        found.append(along[(across == 0) & (along >= 1)])
    gaps = np.concatenate(found)
    if not len(gaps):
        return 0, 0
    values, counts = np.unique(gaps.round(), return_counts=True)
    return float(np.median(gaps[gaps.round() == values[counts.argmax()]])), int(counts.max())
