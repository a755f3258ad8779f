"""Values by cell, with what their colours mean: what the viewer and a figure draw."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from napari_emmil.arrays import Floats, Ints
from napari_emmil.export.drawing.colours import PROBABILITY_COLORMAP, TINTS, TintName, class_colours
from napari_emmil.model.detail import merged
from napari_emmil.model.record import Model
from napari_emmil.model.result import SlideResult
from napari_emmil.slides.geometry import Box, Grid

GREY = "#707070"
CUTOFF = 0.5
_MOST_SAMPLES = 256


@dataclass(frozen=True)
class Ramp:
    """A colour bar. `colormap` is a matplotlib name, or two colours; `ends` label the two limits."""

    colormap: str | tuple[str, str]
    limits: tuple[float, float] = (0, 1)
    ends: tuple[str, str] = ("0%", "100%")
    grey: str = ""
    """What the grey cells of `paint_with_grey` mean."""


@dataclass(frozen=True)
class Tint(Ramp):
    """A ramp that leaves the tissue as it is below a cut-off."""

    outlined: bool = False
    """The cut-off is drawn as a line, and nothing is filled."""

    @classmethod
    def of(cls, cutoff: float = CUTOFF, colour: TintName = "Green", *, outlined: bool = False) -> Self:
        return cls(TINTS[colour], (cutoff, 1), (f"{cutoff:.0%}", "100%"), outlined=outlined)

    @property
    def cutoff(self) -> float:
        return self.limits[0]

    @property
    def line_colour(self) -> str:
        return self.colormap[1]

    @property
    def line_meaning(self) -> str:
        return f"{self.ends[0]} or more on the bright side"


@dataclass(frozen=True)
class Swatches:
    """(meaning, "#rrggbb") for the values 0, 1, 2 and so on. A value with an empty meaning is not listed."""

    items: tuple[tuple[str, str], ...]


@dataclass(frozen=True, eq=False)
class CellMap:
    name: str
    """Of its layer."""
    caption: str
    """Above its legend."""
    grid: Grid
    image: Floats
    """(rows, columns) float32; NaN is transparent."""
    legend: Ramp | Swatches
    is_detail: bool = False
    """Its grid is finer than the result's."""

    def caption_in(self, view: Box) -> str:
        """A view that lies wholly inside an outline would look like one outside it."""
        if not (isinstance(self.legend, Tint) and self.legend.outlined):
            return self.caption
        top, left = np.maximum(self.grid.cell_from_point(view.x, view.y), 0)
        bottom, right = np.maximum(self.grid.cell_from_point(view.x + view.width, view.y + view.height), -1)
        seen = self.image[top : bottom + 1, left : right + 1]
        step = max(seen.shape) // _MOST_SAMPLES + 1
        seen = seen[::step, ::step]
        if not (inside := np.count_nonzero(seen >= self.legend.cutoff)):
            return self.caption
        share = max(inside / np.count_nonzero(seen >= 0), 0.01)
        return f"{self.caption}. Outlines hold {share:.0%} of the tissue in view"


def paint(grid: Grid, cells: Ints, values: Floats | Ints) -> Floats:
    """A `CellMap.image` with (n,) values, or (n, parts, parts) on a divided grid, at (n, 2) cells."""
    parts = values.shape[1] if values.ndim == 3 else 1
    image = np.full((grid.rows, parts, grid.columns, parts), np.nan, np.float32)
    image[cells[:, 0], :, cells[:, 1]] = values.reshape(-1, parts, parts)
    return image.reshape(grid.rows * parts, grid.columns * parts)


def resemblance_map(
    name: str,
    model: Model,
    label: int,
    grid: Grid,
    image: Floats,
    detail: str = "",
    legend: Ramp | None = None,
) -> CellMap:
    """Of one class's probability. `detail` ends the caption."""
    what = "slides labelled" if label < len(model.classes) else "patches marked"
    caption = f"Resembles {what} “{model.patch_classes[label]}”{detail}"
    return CellMap(name, caption, grid, image, legend or Ramp(PROBABILITY_COLORMAP))


def finest_map(name: str, model: Model, result: SlideResult, label: int) -> CellMap:
    """Of one class's probability, as finely as it is known."""
    grid, detail = result.grid, result.detail
    if not (detail and detail.known.any()):
        image = paint(grid, result.cells, result.probabilities[:, label])
        return resemblance_map(name, model, label, grid, image, ", by patch")
    parts = detail.parts_that_fit(grid)
    values = np.where(
        merged(detail.bare, parts) == 1, np.nan, merged(detail.probabilities[..., label], parts)
    )
    how = ", in detail" + " where you have looked closely" * (not detail.known.all())
    shown = resemblance_map(name, model, label, grid.divided(parts), paint(grid, result.cells, values), how)
    return replace(shown, is_detail=True)


def tinted_map(model: Model, result: SlideResult, label: int) -> CellMap:
    """What a figure or a report shows unless told otherwise."""
    return with_tint(finest_map("", model, result, label), Tint.of())


def with_tint(shown: CellMap, tint: Tint) -> CellMap:
    """A map of probabilities in that tint. If it would look empty, its caption says why."""
    highest = np.fmax.reduce(shown.image, axis=None, initial=0)
    blank = f". Nothing reaches {tint.ends[0]}; the highest is {min(highest, tint.cutoff - 0.01):.0%}"
    return replace(shown, caption=shown.caption + blank * bool(highest < tint.cutoff), legend=tint)


def class_map(
    name: str, model: Model, result: SlideResult, probabilities: Floats, detail: str = ""
) -> CellMap:
    """Of each cell's likeliest class, by these (n, classes) probabilities."""
    image = paint(result.grid, result.cells, probabilities.argmax(axis=1))
    legend = Swatches(tuple(class_colours(model.patch_classes).items()))
    return CellMap(name, f"Each patch most resembles{detail}", result.grid, image, legend)


def paint_with_grey(grid: Grid, cells: Ints, probabilities: Floats) -> Floats:
    """As `paint`, but a cell whose probability is NaN is grey, and so differs from glass."""
    # napari gives its "low colour" to all that is at or below the lower limit.
    return paint(grid, cells, np.nan_to_num(np.maximum(probabilities, 1e-3), nan=-1))
