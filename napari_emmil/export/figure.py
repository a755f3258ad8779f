"""A figure for a paper or a talk: the slide beside a heatmap. It holds no identifier."""

import textwrap
from pathlib import Path

import shapely
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from napari_emmil.arrays import Floats
from napari_emmil.export.drawing.cell_maps import GREY, CellMap, Ramp, Swatches, Tint, tinted_map
from napari_emmil.export.drawing.colours import MARK_COLOURS, OUTLINE_OUTSIDE
from napari_emmil.export.drawing.outlines import outlines, two_sided
from napari_emmil.export.drawing.pictures import Picture, colour_bar, scale_bar, tissue_box
from napari_emmil.export.drawing.plots import DPI, figure_bytes, new_figure, plain
from napari_emmil.export.maps import class_of_interest
from napari_emmil.model.record import Model
from napari_emmil.model.result import SlideResult
from napari_emmil.slides.geometry import Box
from napari_emmil.slides.slide import Slide
from napari_emmil.store.files import write_bytes
from napari_emmil.study.marks import Marks
from napari_emmil.study.reviews import Note

_PANEL_INCHES = 3.5
_LETTERS_PER_INCH = 14
_LINE_POINTS = 0.7
_DASHES = (0, (3, 1.5))


def write_figure(
    path: Path,
    model: Model,
    result: SlideResult,
    slide: Slide,
    box: Box | None = None,
    shown: CellMap | None = None,
    marks: Marks | None = None,
) -> None:
    """A 300 dpi PNG. The defaults are all the tissue, and the tinted map of the class of interest."""
    picture = Picture.read(slide, result.grid, box or tissue_box(result, slide), round(_PANEL_INCHES * DPI))
    shown = shown or tinted_map(model, result, class_of_interest(model, result.answer))
    write_bytes(path, figure_bytes(draw_figure(picture, result, shown, marks), "png"))


def draw_figure(picture: Picture, result: SlideResult, shown: CellMap, marks: Marks | None = None) -> Figure:
    height, width, _ = picture.pixels.shape
    wide, tall, legend = max(width / DPI, 1.8), max(height / DPI, 1.2), shown.legend
    title = textwrap.fill(shown.caption_in(picture.box), int(_LETTERS_PER_INCH * wide))
    swatches = legend.items if isinstance(legend, Swatches) else [(legend.grey, GREY)]
    keys: dict[str, Patch | Line2D] = {
        meaning: Patch(color=colour) for meaning, colour in swatches if meaning
    }
    outlined = legend if isinstance(legend, Tint) and legend.outlined else None
    if outlined:
        keys[outlined.line_meaning] = Patch(facecolor=outlined.line_colour, edgecolor=OUTLINE_OUTSIDE)
    x, y, across, down = picture.box
    view = shapely.box(x, y, x + across, y + down)
    drawn = [mark for mark in (marks.marks if marks else ()) if shapely.intersects(mark.shape, view)]
    for mark in drawn:
        keys[f"Drawn as {mark.wording}"] = Line2D([], [], color=MARK_COLOURS[mark.kind], linestyle=_DASHES)
    figure = new_figure(2 * wide + 0.9, tall + 0.65 + 0.15 * (title.count("\n") + len(keys)))
    panels = figure.subplots(1, 2)
    heatmap = picture.paint(result, shown)
    share, length = scale_bar(picture.width_um)
    for axes, pixels, heading in zip(panels, (picture.pixels, heatmap), ("Slide", title), strict=True):
        axes.imshow(pixels, interpolation="nearest")
        axes.set_title(plain(heading), fontsize=9)
        axes.set(xticks=[], yticks=[], autoscale_on=False)
        _draw_marks(axes, picture, drawn)
        axes.spines[:].set(color="0.7", linewidth=0.5)
        # Below the picture, so that it hides no tissue.
        bar = AnchoredSizeBar(
            axes.transData,
            share * width,
            length,
            "upper left",
            pad=0,
            borderpad=0,
            frameon=False,
            size_vertical=9,
            fontproperties={"size": 8},
            bbox_to_anchor=(0, -20 / height),
            bbox_transform=axes.transAxes,
        )
        axes.add_artist(bar)
    if outlined:
        _draw_outlines(panels[1], picture, outlines(shown, result, outlined.cutoff, picture.box), outlined)
    elif isinstance(legend, Ramp):
        colours = ScalarMappable(Normalize(*legend.limits), colour_bar(legend))
        ramp = figure.colorbar(colours, ax=panels, aspect=7 * tall, pad=0.015)
        ramp.set_ticks(legend.limits, labels=[plain(textwrap.fill(end, 12)) for end in legend.ends], size=8)
    if keys:
        figure.legend(
            [*keys.values()], [*map(plain, keys)], loc="outside lower right", frameon=False, fontsize=8
        )
    return figure


def _draw_outlines(axes: Axes, picture: Picture, lines: list[Floats], tint: Tint) -> None:
    inside, outside = two_sided(list(map(picture.pixel_from_point, lines)), _LINE_POINTS / 72 * DPI)
    for segments, colour in ((outside, OUTLINE_OUTSIDE), (inside, tint.line_colour)):
        axes.add_collection(LineCollection(list(segments), colors=colour, linewidths=_LINE_POINTS))


def _draw_marks(axes: Axes, picture: Picture, marks: list[Note]) -> None:
    """Dashed, so that nobody takes a reviewer's line for the model's."""
    for mark in marks:
        rings = shapely.get_rings(shapely.get_parts(mark.shape))
        lines = [picture.pixel_from_point(shapely.get_coordinates(ring)) for ring in rings]
        for colour, style in ((OUTLINE_OUTSIDE, "solid"), (MARK_COLOURS[mark.kind], _DASHES)):
            axes.add_collection(LineCollection(lines, colors=colour, linewidths=1, linestyles=[style]))
