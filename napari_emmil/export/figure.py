"""A figure for a paper or a talk: the slide beside a heatmap. It holds no identifier."""

import textwrap
from pathlib import Path

from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from napari_emmil.export.cell_maps import GREY, CellMap, Ramp, Swatches, smoothed_map
from napari_emmil.export.maps import class_of_interest
from napari_emmil.export.pictures import Picture, scale_bar, tissue_box
from napari_emmil.export.plots import DPI, figure_bytes, new_figure, plain
from napari_emmil.model.record import Model
from napari_emmil.model.result import SlideResult
from napari_emmil.slides.geometry import Box
from napari_emmil.slides.slide import Slide
from napari_emmil.store.files import write_bytes

_PANEL_INCHES = 3.5
_LETTERS_PER_INCH = 14


def write_figure(
    path: Path,
    model: Model,
    result: SlideResult,
    slide: Slide,
    box: Box | None = None,
    shown: CellMap | None = None,
) -> None:
    """A 300 dpi PNG. The defaults are all the tissue, and the smoothed map of the class of interest."""
    picture = Picture.read(slide, result.grid, box or tissue_box(result, slide), round(_PANEL_INCHES * DPI))
    shown = shown or smoothed_map(model, result, class_of_interest(model, result.answer))
    write_bytes(path, figure_bytes(draw_figure(picture, result, shown), "png"))


def draw_figure(picture: Picture, result: SlideResult, shown: CellMap) -> Figure:
    height, width, _ = picture.pixels.shape
    wide, tall, legend = max(width / DPI, 1.8), max(height / DPI, 1.2), shown.legend
    title = textwrap.fill(shown.caption, int(_LETTERS_PER_INCH * wide))
    keys = [
        key for key in (legend.items if isinstance(legend, Swatches) else [(legend.grey, GREY)]) if key[0]
    ]
    figure = new_figure(2 * wide + 0.9, tall + 0.65 + 0.15 * (title.count("\n") + len(keys)))
    panels = figure.subplots(1, 2)
    heatmap = picture.paint(result, shown.image, legend)
    share, length = scale_bar(picture.width_um)
    for axes, pixels, heading in zip(panels, (picture.pixels, heatmap), ("Slide", title), strict=True):
        axes.imshow(pixels, interpolation="nearest")
        axes.set_title(plain(heading), fontsize=9)
        axes.set(xticks=[], yticks=[])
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
    if isinstance(legend, Ramp):
        colours = ScalarMappable(Normalize(*legend.limits), legend.colormap)
        ramp = figure.colorbar(colours, ax=panels, aspect=7 * tall, pad=0.015)
        ramp.set_ticks(legend.limits, labels=[plain(textwrap.fill(end, 12)) for end in legend.ends], size=8)
    if keys:
        handles = [Patch(color=colour) for _, colour in keys]
        words = [plain(meaning) for meaning, _ in keys]
        figure.legend(handles, words, loc="outside lower right", frameon=False, fontsize=8)
    return figure
