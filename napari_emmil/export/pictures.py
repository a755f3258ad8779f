"""A part of a slide as pixels that are square in micrometres, and maps painted over it."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import Normalize
from PIL import Image

from napari_emmil.arrays import Floats, Pixels
from napari_emmil.export.cell_maps import GREY, Ramp, Swatches
from napari_emmil.export.colours import rgb
from napari_emmil.export.placement import as_drawn
from napari_emmil.model.result import SlideResult
from napari_emmil.slides.geometry import Box, Grid
from napari_emmil.slides.slide import Slide

_OPACITY = 0.8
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

    def paint(self, result: SlideResult, values: Floats, legend: Ramp | Swatches) -> Pixels:
        """The picture in grey, under a `CellMap.image` of the result."""
        grid, box, (height, width, _) = self.grid, self.box, self.pixels.shape
        layer, known = np.zeros((*grid.shape, 4), np.uint8), ~np.isnan(values)
        layer[known] = np.insert(_colours(values[known], legend), 3, round(255 * _OPACITY), axis=1)
        layer, grid = as_drawn(layer, grid, result.cells, result.boxes)
        across, down = box.width / width / grid.cell_width, box.height / height / grid.cell_height
        cell_from_pixel = (across, 0, box.x / grid.cell_width, 0, down, box.y / grid.cell_height)
        overlay = Image.fromarray(layer).transform((width, height), Image.Transform.AFFINE, cell_from_pixel)
        image = Image.fromarray(self.pixels).convert("L").convert("RGB")
        image.paste(overlay, mask=overlay)
        return np.asarray(image)


def _colours(values: Floats, legend: Ramp | Swatches) -> Pixels:
    if isinstance(legend, Swatches):
        palette = np.array([rgb(colour) for _, colour in legend.items], np.uint8).reshape(-1, 3)
        return palette.take(values.astype(int), axis=0)
    colormap = colormaps[legend.colormap].with_extremes(under=GREY if legend.grey else None)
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
