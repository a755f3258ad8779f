"""Black ink over tissue, which has the colour of dark tissue and must be told from it by other means.

Ink is a film: it is a bold stroke, dims all three colours alike from one step to the next, and leaves no
bright speck even under high power. Lymphocytes pass blue and melanin red. Carbon and silver are grains.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from napari_emmil.arrays import Floats, Mask, Pixels
from napari_emmil.slides.geometry import Box, Grid
from napari_emmil.slides.slide import Slide
from napari_emmil.slides.tissue.overview import Overview

_SAMPLE_UM = 24.0
_DIM = (100, 125, 150)  # the brightest colour, where glass is 255; a lower limit parts ink from dark tissue
_NARROWEST_UM, _WIDEST_UM, _SHORTEST_UM = 120.0, 2000.0, 600.0
_LEAST_ELONGATION = 2.5
_LEAST_DENSITY = 0.4  # the optical density that ink adds
_SPOTS, _SPOT_UM = 8, 64.0
_BRIGHT_SPECK = 0.62  # of glass


def black_strokes(slide: Slide, grid: Grid, overview: Overview) -> Floats:
    """The share of each cell under a stroke through which the tissue still shows."""
    every = max(1, round(_SAMPLE_UM / overview.sample_um))
    pixels, um = np.ascontiguousarray(overview.pixels[::every, ::every]), overview.sample_um * every
    glass = overview.glass_colour
    brightest = cv2.blur(np.maximum(np.maximum(pixels[..., 0], pixels[..., 1]), pixels[..., 2]), (3, 3))
    pen = _disc(_NARROWEST_UM / um)
    ink = np.zeros(brightest.shape, np.uint8)
    for limit in _DIM:
        dim = cv2.morphologyEx((brightest < limit * glass.max() / 255).view(np.uint8), cv2.MORPH_OPEN, pen)
        if not dim.any():
            continue
        _, labels, extents, _ = cv2.connectedComponentsWithStats(dim)
        for label in 1 + np.flatnonzero(extents[1:, 2:4].max(axis=1) * um >= _SHORTEST_UM):
            (left, top, width, height), rim = extents[label, :4], len(pen) + 2
            x, y = slice(max(0, left - rim), left + width + rim), slice(max(0, top - rim), top + height + rim)
            stroke = (labels[y, x] == label).view(np.uint8)
            if _is_stroke(stroke, um) and _dims_evenly(pixels[y, x], stroke, pen, glass):
                core = (np.argwhere(cv2.erode(stroke, pen)) + np.array([y.start, x.start])) * every
                if not shows_specks(slide, grid, overview, core):
                    ink[y, x] |= stroke
    if not ink.any():
        return np.zeros(overview.gaps.shape, np.float32)
    return np.asarray(
        cv2.resize(ink.astype(np.float32), overview.gaps.shape[::-1], interpolation=cv2.INTER_AREA)
    )


def shows_specks(slide: Slide, grid: Grid, overview: Overview, samples: NDArray[np.intp]) -> bool:
    """Whether light comes through between grains, at most of a few of the overview's (n, 2) samples."""
    across, down = (_SPOT_UM / mpp for mpp in grid.spacing)
    side = max(1, min(64, round(across)))
    lights = []
    for row, column in samples[:: -(-len(samples) // _SPOTS) or 1] + 0.5:
        x = (overview.corner[1] + column / overview.side) * grid.cell_width
        y = (overview.corner[0] + row / overview.side) * grid.cell_height
        spot = slide.read(Box(x - across / 2, y - down / 2, across, down), (side, side))
        lights.append(np.percentile(spot.max(axis=2), 99))
    return bool(lights and np.median(lights) > _BRIGHT_SPECK * overview.glass_colour.max())


def bold_black(overview: Overview, x: slice, y: slice) -> NDArray[np.intp]:
    """(n, 2) samples of those cells that lie deep within black, if that is as long as a pen would draw it."""
    side, um = overview.side, overview.sample_um
    dark: Mask = (
        overview.pixels[y.start * side : y.stop * side, x.start * side : x.stop * side].max(axis=2) < 110
    )
    solid = (cv2.blur(dark.astype(np.float32), (3, 3)) > 0.6).view(np.uint8)
    core = cv2.erode(solid, _disc(_NARROWEST_UM / um), borderValue=0)
    _, labels, extents, _ = cv2.connectedComponentsWithStats(core)
    is_long = extents[:, 2:4].max(axis=1) * um + _NARROWEST_UM >= _SHORTEST_UM * 0.75
    is_long[0] = False
    return np.asarray(
        np.argwhere(is_long[np.asarray(labels, np.int32)]) + np.array([y.start, x.start]) * side
    )


def _disc(diameter: float) -> cv2.typing.MatLike:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (max(3, round(diameter) | 1),) * 2)


def _is_stroke(mark: NDArray[np.uint8], um: float) -> bool:
    depth = cv2.distanceTransform(np.pad(mark, 1), cv2.DIST_L2, 3)
    # Along a band, depth is spread evenly up to half its width. A dot's longest chord is its width.
    width = 2 * float(np.quantile(depth[depth > 0], 0.9)) / 0.9
    return bool(width * um <= _WIDEST_UM and mark.sum() >= _LEAST_ELONGATION * width**2)


def _dims_evenly(pixels: Pixels, stroke: NDArray[np.uint8], pen: cv2.typing.MatLike, glass: Floats) -> bool:
    """Compared with the tissue beside it. A dark core of tissue on glass has no such neighbour."""
    near = cv2.dilate(stroke, _disc(3))
    beside = pixels[cv2.dilate(near, pen) > near]
    tissue = beside[beside.min(axis=1) < 0.88 * glass.min()]
    if len(tissue) <= 0.3 * len(beside):
        return False
    under = pixels[stroke > cv2.erode(stroke, pen, iterations=2)]
    red, green, blue = np.log((np.median(tissue, axis=0) + 1) / (np.median(under, axis=0) + 1))
    return bool(
        min(red, green, blue) >= max(_LEAST_DENSITY, 0.65 * max(red, green, blue)) and blue >= 0.8 * red
    )
