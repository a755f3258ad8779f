"""A part of a slide as pixels that are square in micrometres, and maps painted over it."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import Colormap, LinearSegmentedColormap, Normalize
from PIL import Image

from napari_emmil.arrays import Floats, Pixels
from napari_emmil.export.drawing.cell_maps import GREY, CellMap, Ramp, Swatches, Tint
from napari_emmil.export.drawing.colours import rgb
from napari_emmil.export.drawing.placement import as_drawn
from napari_emmil.model.result import SlideResult
from napari_emmil.slides.geometry import Box, Grid
from napari_emmil.slides.slide import Slide

_OPACITY, _TINT_OPACITY = 0.8, 0.4
_MARGIN = 0.03


@dataclass(frozen=True, eq=False)
class Picture:
    pixels: Pixels
    box: Box
    grid: Grid

    @classmethod
    def read(cls, slide: Slide, grid: Grid, box: Box, longest: int) -> Self:
        extent = np.array([box.width, box.height]) * grid.spacing
        width, height = np.rint(extent * longest / extent.max()).clip(1).astype(int).tolist()
        return cls(slide.view(box, (width, height)), box, grid)

    @property
    def width_um(self) -> float:
        return self.box.width * self.grid.spacing.x

    def paint(self, result: SlideResult, shown: CellMap) -> Pixels:
        """The picture under a map of the result: as it is under a tint, and in grey under any other."""
        image, legend, values = Image.fromarray(self.pixels), shown.legend, self._sample(result, shown)
        if isinstance(legend, Tint):
            known, opacity = (values >= legend.cutoff) & (not legend.outlined), _TINT_OPACITY
        else:
            image, known, opacity = image.convert("L").convert("RGB"), ~np.isnan(values), _OPACITY
        layer = np.zeros((*values.shape, 4), np.uint8)
        layer[known] = np.insert(_colours(values[known], legend), 3, round(255 * opacity), axis=1)
        image.paste(overlay := Image.fromarray(layer), mask=overlay)
        return np.asarray(image)

    def pixel_from_point(self, points: Floats) -> Floats:
        """Of (..., 2) level-0 x, y, as matplotlib counts: from the middle of the first pixel."""
        return np.asarray((points - self.box[:2]) / self.box[2:] * self.pixels.shape[1::-1] - 0.5)

    def _sample(self, result: SlideResult, shown: CellMap) -> Floats:
        """The map's value under each pixel. Of a tint it is the highest, so that no small focus is lost."""
        values, grid = shown.image, shown.grid
        if grid == result.grid:
            values, grid = as_drawn(values, grid, result.cells, result.boxes)
        box, (height, width, _) = self.box, self.pixels.shape
        sides = (box.y, box.height, height, grid.cell_height), (box.x, box.width, width, grid.cell_width)
        for axis, (start, extent, pixels, cell) in enumerate(sides):
            step, count = extent / pixels / cell, values.shape[axis]
            pools = step > 1 and isinstance(shown.legend, Tint)
            places = np.floor(start / cell + (np.arange(pixels + 1) + (0 if pools else 0.5)) * step)
            framed = np.pad(values, [(int(each == axis),) * 2 for each in (0, 1)], constant_values=np.nan)
            places = places.clip(-1, count).astype(int) + 1
            taken = np.fmax.reduceat(framed, places, axis) if pools else framed.take(places, axis)
            values = np.delete(taken, -1, axis)
        return values


def colour_bar(ramp: Ramp) -> Colormap:
    if isinstance(ramp.colormap, str):
        return colormaps[ramp.colormap]
    return LinearSegmentedColormap.from_list("", ramp.colormap)


def _colours(values: Floats, legend: Ramp | Swatches) -> Pixels:
    if isinstance(legend, Swatches):
        palette = np.array([rgb(colour) for _, colour in legend.items], np.uint8).reshape(-1, 3)
        return palette.take(values.astype(int), axis=0)
    colormap = colour_bar(legend).with_extremes(under=GREY if legend.grey else None)
    return np.asarray(colormap(Normalize(*legend.limits)(values), bytes=True)[:, :3])


def tissue_box(result: SlideResult, slide: Slide) -> Box:
    """All of the slide that is not glass, with a margin."""
    boxes = result.grid.boxes_from_cells(np.argwhere(result.quality))
    start, stop = boxes[:, :2].min(axis=0), (boxes[:, :2] + boxes[:, 2:]).max(axis=0)
    margin = _MARGIN * (stop - start).max()
    start, stop = np.maximum(start - margin, 0), np.minimum(stop + margin, (slide.width, slide.height))
    return Box(*start.tolist(), *(stop - start).tolist())


def scale_bar(width_um: float) -> tuple[float, str]:
    """A round length for a picture that wide: its share of the width, and its caption."""
    most = width_um / 3
    unit = 10.0 ** math.floor(math.log10(most))
    length = max(step * unit for step in (1, 2, 5) if step == 1 or step * unit <= most)
    return length / width_um, f"{length / 1000:g} mm" if length >= 1000 else f"{length:g} µm"
