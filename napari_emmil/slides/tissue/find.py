"""Which cells of a slide hold tissue, and why the others are left out."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_emmil.arrays import Floats, Mask
from napari_emmil.errors import NoDiagnosisError, SlideError
from napari_emmil.progress import Reporter, silent
from napari_emmil.slides.geometry import Box, Grid, PatchGeometry
from napari_emmil.slides.slide import Slide
from napari_emmil.slides.tissue.black_ink import black_strokes, bold_black, shows_specks
from napari_emmil.slides.tissue.materials import Shares, measure_materials
from napari_emmil.slides.tissue.overview import Overview, read_overview
from napari_emmil.slides.tissue.quality import FILTERS, Quality

TISSUE_VERSION = 5
"""Part of cache keys; changes when the cells would."""

# Shares of a cell.
_ENOUGH_TISSUE = 0.3
_MOSTLY = 0.4
_SPOILING = 0.25
_TRACE = 0.05

_LINE_CELLS, _FEW_CELLS = 8, 4
_SPECK_MM2 = 0.15
_TOUCHING = np.ones((3, 3))


@dataclass(frozen=True)
class Tissue:
    """The `Quality` of every cell of `grid`, as (rows, columns)."""

    grid: Grid
    quality: NDArray[np.uint8]
    colour: tuple[float, float, float]
    """The tissue's mean RGB."""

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
        raise NoDiagnosisError(f"{not_brightfield} or greyscale. Use a brightfield scan.")
    grid = Grid.covering(slide.width, slide.height, slide.require_spacing(), geometry)
    whole = read_overview(slide, grid, report)
    quality, covered = np.zeros(grid.shape, np.uint8), np.zeros(grid.shape, np.float32)
    scenes = [whole.around(box, grid) for box in slide.areas] if len(slide.areas) > 1 else [whole]
    if not (bright := [overview for overview in scenes if not overview.is_dark_field()]):
        raise NoDiagnosisError(f"{not_brightfield}, or is black. Use a brightfield scan.")
    for overview in bright:
        (top, left), (rows, columns) = overview.corner, overview.gaps.shape
        own = np.s_[top : top + rows, left : left + columns]
        quality[own], covered[own] = _judge_cells(slide, grid, overview, filters)
    scan_in_cells = sum(box.width * box.height for box in _scanned(slide)) / (
        grid.cell_width * grid.cell_height
    )
    usable = float(covered[quality == Quality.TISSUE].sum())
    # A few cells are a crumb on an empty slide, but may be the whole of a picture cropped on purpose.
    if usable < np.clip(_TRACE * scan_in_cells, 0.6, 3):
        if Quality.UNREADABLE in quality:  # a failure, where a blank slide is none
            raise SlideError(
                f"{slide.path} has too little tissue that can be read. Check its drive, or copy or scan the "
                "slide again."
            )
        raise NoDiagnosisError(f"{slide.path.name} {_why_empty(quality, covered, grid)}")
    return Tissue(grid, quality, _mean_colour(whole, quality == Quality.TISSUE))


def _mean_colour(overview: Overview, tissue: Mask) -> tuple[float, float, float]:
    """Of a few samples of each cell, without the glass that edge cells hold."""
    side, step = overview.side, max(1, overview.side // 4)
    cells = overview.pixels.reshape(len(tissue), side, -1, side, 3)[:, ::step, :, ::step].swapaxes(1, 2)
    samples = cells[tissue].reshape(-1, 3)
    stained = (samples < 0.9 * overview.glass_colour).any(axis=1)
    red, green, blue = (samples[stained] if stained.any() else samples).mean(axis=0).round(2).tolist()
    return red, green, blue


def _scanned(slide: Slide) -> tuple[Box, ...]:
    return slide.areas if len(slide.areas) > 1 else (slide.bounds,)


def _judge_cells(
    slide: Slide, grid: Grid, overview: Overview, filters: Collection[str]
) -> tuple[NDArray[np.uint8], Floats]:
    """Each cell's quality, and the share of it that counts as tissue."""
    shares = _with_counterstain(measure_materials(overview))
    neutral = shares.black + shares.grey
    on_edge, on_black_ink = _sort_neutral_marks(shares, overview)
    on_pigment = _pigment(slide, grid, overview, shares, on_black_ink | on_edge)
    on_edge, on_black_ink = on_edge & ~on_pigment, on_black_ink & ~on_pigment
    blue_ink = _confirmed_blue_ink(shares)
    # Whoever asks to keep blood must not lose it as ink.
    red_ink = shares.smooth_red * ("blood" in filters)
    edge, pen = neutral * on_edge, shares.ink + blue_ink + red_ink + neutral * on_black_ink

    covered = np.where(shares.stained < _TRACE, shares.stained, shares.tissue)
    covered += shares.smooth_red - red_ink - blue_ink
    # The pale ground between grains and fibres is tissue as well.
    covered = np.where(on_pigment, np.minimum(covered + 3 * neutral, 1), covered)
    covered += pen * ("pen" not in filters) + edge * ("edge" not in filters)
    is_tissue = covered >= _ENOUGH_TISSUE
    quality = np.where(is_tissue, Quality.TISSUE, Quality.GLASS).astype(np.uint8)
    if "blood" in filters:
        quality[is_tissue & (shares.blood > (shares.stained + shares.smooth_red) / 2)] = Quality.BLOOD
    if "pen" in filters:
        # The faint fringe of a stroke on glass can pass for stain, so a sparse cell takes less ink.
        quality[pen >= np.clip(covered / 3, 2 * _TRACE, _SPOILING)] = Quality.PEN
        quality[black_strokes(slide, grid, overview) >= _MOSTLY] = Quality.PEN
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


def _pigment(slide: Slide, grid: Grid, overview: Overview, shares: Shares, on_mark: Mask) -> Mask:
    """The cells whose black is carbon, melanin or silver: it lies within tissue, and is no bold film."""
    if not on_mark.any():
        return on_mark
    marks, _ = ndimage.label(on_mark, _TOUCHING)
    in_tissue = ndimage.maximum_filter(shares.stained, footprint=_TOUCHING) >= 2 * _TRACE
    # Coloured ink is black too where it pools.
    in_tissue &= ndimage.maximum_filter(shares.ink + shares.smooth_red, footprint=_TOUCHING) < _SPOILING
    is_pigment, is_speck = np.zeros_like(on_mark), np.zeros_like(on_mark)
    neutral, tissue_cells = shares.black + shares.grey, (shares.tissue >= _ENOUGH_TISSUE).sum()
    is_dark, is_textured = neutral >= _SPOILING, shares.textured_neutral > 0.6 * neutral
    for mark, (y, x) in enumerate(ndimage.find_objects(marks), start=1):
        own = marks[y, x] == mark
        # A line is the edge of a coverslip, or a fine pen, wherever it lies.
        is_line = max(own.shape) >= _LINE_CELLS and own.sum() <= 2.5 * sum(own.shape)
        is_small = (own & is_dark[y, x]).sum() * grid.cell_mm2 < _SPECK_MM2
        # Silver may come with no counterstain, and is then all that the slide has.
        is_section = own.sum() > 4 * tissue_cells and is_textured[y, x][own].mean() > 0.8 and not is_small
        if not is_line and (is_section or in_tissue[y, x][own].mean() >= _MOSTLY):
            core = bold_black(overview, x, y)
            if not len(core) or shows_specks(slide, grid, overview, core):
                (is_speck if is_small else is_pigment)[y, x] |= own
    # A few specks may as well be dirt.
    are_many = (is_speck & is_dark).sum() >= max(_FEW_CELLS, _TRACE * tissue_cells)
    return is_pigment | is_speck if are_many or is_pigment.any() else is_pigment


def _with_counterstain(shares: Shares) -> Shares:
    """Green and blue are a stain, as in a trichrome, where they run through most of the tissue."""
    textured = shares.textured_ink + shares.maybe_ink
    is_dyed = (shares.ink >= _TRACE) & (textured >= (shares.ink + shares.maybe_ink) / 2)
    is_tissue = shares.stained >= 3 * _TRACE
    if not is_tissue.any():
        is_tissue = shares.ink >= _ENOUGH_TISSUE
    if (is_dyed & is_tissue).sum() <= is_tissue.sum() / 2:
        return shares
    is_stain = textured >= (shares.ink + shares.maybe_ink) / 5
    stain = shares.ink * is_stain
    return shares._replace(
        stained=shares.stained + stain,
        tissue=np.minimum(shares.tissue + stain, 1),
        ink=shares.ink - stain,
        maybe_ink=shares.maybe_ink * ~is_stain,
    )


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
