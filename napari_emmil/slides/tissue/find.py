"""Which cells of a slide hold tissue, and why the others are left out."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_emmil.arrays import Floats, Mask
from napari_emmil.errors import NoDiagnosisError, SlideError
from napari_emmil.progress import Reporter, silent
from napari_emmil.slides.geometry import Grid, PatchGeometry
from napari_emmil.slides.slide import Slide
from napari_emmil.slides.tissue.materials import Shares, measure_materials
from napari_emmil.slides.tissue.overview import Overview, read_overview
from napari_emmil.slides.tissue.quality import FILTERS, Quality

TISSUE_VERSION = 4
"""Part of cache keys; changes when the cells would."""

# Shares of a cell.
_ENOUGH_TISSUE = 0.3
_SPOILING = 0.25
_TRACE = 0.05

_TOUCHING = np.ones((3, 3))


@dataclass(frozen=True)
class Tissue:
    """The `Quality` of every cell of `grid`, as (rows, columns)."""

    grid: Grid
    quality: NDArray[np.uint8]

    @property
    def cells(self) -> NDArray[np.int32]:
        """(n, 2) row and column of the cells to analyse, in reading order."""
        return np.argwhere(self.quality == Quality.TISSUE).astype(np.int32)


def find_tissue(
    slide: Slide, geometry: PatchGeometry, filters: Collection[str] = FILTERS, *, report: Reporter = silent
) -> Tissue:
    """Judge every cell from an overview. What a filter that is off would leave out counts as tissue.

    Raises `NoDiagnosisError` if the slide holds nothing to judge. Focus is left to `screen_patches`.
    """
    not_brightfield = f"{slide.path.name} is not a brightfield colour scan: it looks like fluorescence"
    if slide.fluorescence:
        raise NoDiagnosisError(f"{not_brightfield} or greyscale. Use an H&E scan.")
    grid = Grid.covering(slide.width, slide.height, slide.require_spacing(), geometry)
    overview = read_overview(slide, grid, report)
    if overview.is_dark_field():
        raise NoDiagnosisError(f"{not_brightfield}, or is black. Use an H&E scan.")
    quality, covered = _judge_cells(measure_materials(overview), overview, filters)
    scan_in_cells = slide.bounds.width * slide.bounds.height / (grid.cell_width * grid.cell_height)
    usable = float(covered[quality == Quality.TISSUE].sum())
    # A few cells are a crumb on an empty slide, but may be the whole of a picture cropped on purpose.
    if usable < np.clip(_TRACE * scan_in_cells, 0.6, 3):
        if Quality.UNREADABLE in quality:  # a failure, where a blank slide is none
            raise SlideError(
                f"{slide.path} has too little tissue that can be read. Check its drive, or copy or scan the "
                "slide again."
            )
        raise NoDiagnosisError(f"{slide.path.name} {_why_empty(quality, covered, grid)}")
    return Tissue(grid, quality)


def _judge_cells(
    shares: Shares, overview: Overview, filters: Collection[str]
) -> tuple[NDArray[np.uint8], Floats]:
    """Each cell's quality, and the share of it that counts as tissue."""
    neutral = shares.black + shares.grey
    on_edge, on_black_ink = _sort_neutral_marks(shares, overview)
    blue_ink = _confirmed_blue_ink(shares)
    # Whoever asks to keep blood must not lose it as ink.
    red_ink = shares.smooth_red * ("blood" in filters)
    edge, pen = neutral * on_edge, shares.ink + blue_ink + red_ink + neutral * on_black_ink

    covered = np.where(shares.stained < _TRACE, shares.stained, shares.tissue)
    covered += shares.smooth_red - red_ink - blue_ink
    covered += pen * ("pen" not in filters) + edge * ("edge" not in filters)
    is_tissue = covered >= _ENOUGH_TISSUE
    quality = np.where(is_tissue, Quality.TISSUE, Quality.GLASS).astype(np.uint8)
    if "blood" in filters:
        quality[is_tissue & (shares.blood > (shares.stained + shares.smooth_red) / 2)] = Quality.BLOOD
    if "pen" in filters:
        # The faint fringe of a stroke on glass can pass for stain, so a sparse cell takes less ink.
        quality[pen >= np.clip(covered / 3, 2 * _TRACE, _SPOILING)] = Quality.PEN
    if "edge" in filters:
        quality[edge >= _TRACE] = Quality.EDGE
    quality[overview.gaps >= _TRACE] = Quality.UNREADABLE
    return quality, covered


def _sort_neutral_marks(shares: Shares, overview: Overview) -> tuple[Mask, Mask]:
    """The cells on a coverslip edge or border, and those on black ink. Other grey marks are dust.

    Edges and borders are long. So is a ring drawn around the tissue, but that is black and stays inside.
    They are also thin or solid, unlike pigment scattered through a section.
    """
    neutral = shares.black + shares.grey
    marks, count = ndimage.label(neutral >= _TRACE, _TOUCHING)
    sizes = np.bincount(marks.ravel())
    is_solid = np.bincount(marks.ravel(), neutral.ravel()) > sizes / 2
    blackness = np.bincount(marks.ravel(), (shares.black - shares.grey / 2).ravel())
    is_black = (blackness > 0) & (np.arange(count + 1) > 0)
    is_edge = np.zeros(count + 1, bool)
    scan = [(axis.start // overview.side, -(-axis.stop // overview.side)) for axis in overview.scanned]
    for mark, extent in enumerate(ndimage.find_objects(marks), start=1):
        axes = list(zip(extent, scan, strict=True))
        is_long = any(own.stop - own.start >= max(3, (stop - start) / 2) for own, (start, stop) in axes)
        runs_off = any(own.start <= start or own.stop >= stop for own, (start, stop) in axes)
        is_thin = sizes[mark] <= 2.5 * sum(own.stop - own.start for own in extent)
        is_edge[mark] = is_long and (is_thin or is_solid[mark]) and (runs_off or not is_black[mark])
    return is_edge[marks], (is_black & ~is_edge)[marks]


def _confirmed_blue_ink(shares: Shares) -> Floats:
    """The share of textured blue that continues a stroke of certain ink."""
    strokes, _ = ndimage.label(shares.ink + shares.maybe_ink >= _SPOILING, _TOUCHING)
    is_ink = np.bincount(strokes.ravel(), (shares.ink - shares.maybe_ink / 5).ravel()) > 0
    is_ink[0] = False
    return np.asarray(shares.maybe_ink * is_ink[strokes])


def _why_empty(quality: NDArray[np.uint8], covered: Floats, grid: Grid) -> str:
    if covered.max() < _TRACE:
        return "is blank: no tissue was found. Check the scan."
    filtered = [kind.name.lower() for kind in (Quality.PEN, Quality.BLOOD, Quality.EDGE) if kind in quality]
    if filtered:
        return (
            f"has too little tissue once {' and '.join(filtered)} cells are left out. "
            "If they are tissue, switch that filter off."
        )
    return f"has too little tissue to judge ({covered.sum() * grid.cell_mm2:.2g} mm²). Check the scan."
