"""A figure for a paper or a talk: H&E beside a heatmap. It holds no identifier."""

import textwrap
from pathlib import Path

from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from napari_emmil.export.colours import PROBABILITY_COLORMAP
from napari_emmil.export.maps import class_of_interest
from napari_emmil.export.pictures import Picture, scale_bar, tissue_box
from napari_emmil.export.plots import DPI, figure_bytes, new_figure, plain
from napari_emmil.slides.geometry import Box
from napari_emmil.slides.slide import Slide
from napari_emmil.store.files import write_bytes
from napari_emmil.store.model import Model
from napari_emmil.store.results import SlideResult

_PANEL_INCHES = 3.5
_LETTERS_PER_INCH = 14


def write_figure(
    path: Path,
    model: Model,
    result: SlideResult,
    slide: Slide,
    *,
    box: Box | None = None,
    label: int | None = None,
    sigma: float | None = None,
) -> None:
    """A 300 dpi PNG. The defaults are all the tissue, the class of interest and the run's smoothing."""
    label = class_of_interest(model, result.answer) if label is None else label
    sigma = model.selection.sigma if sigma is None else sigma
    picture = Picture.read(slide, result.grid, box or tissue_box(result, slide), round(_PANEL_INCHES * DPI))
    figure = draw_figure(picture, result, label, model.patch_classes[label], sigma)
    write_bytes(path, figure_bytes(figure, "png"))


def draw_figure(picture: Picture, result: SlideResult, label: int, name: str, sigma: float) -> Figure:
    height, width, _ = picture.pixels.shape
    wide, tall = max(width / DPI, 1.8), max(height / DPI, 1.2)
    title = textwrap.fill(f"Resembles slides labelled {name}", int(_LETTERS_PER_INCH * wide))
    figure = new_figure(2 * wide + 0.9, tall + 0.65 + 0.15 * title.count("\n"))
    panels = figure.subplots(1, 2)
    heatmap = picture.heatmap(result, result.smoothed(sigma)[:, label])
    share, length = scale_bar(picture.width_um)
    for axes, pixels, heading in zip(panels, (picture.pixels, heatmap), ("H&E", title), strict=True):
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
    colours = ScalarMappable(Normalize(0, 1), PROBABILITY_COLORMAP)
    legend = figure.colorbar(colours, ax=panels, aspect=7 * tall, pad=0.015)
    legend.set_label(
        f"Probability, smoothed (σ = {sigma:g})" if sigma and tall > 2 else "Probability", size=8
    )
    legend.ax.tick_params(labelsize=8)
    return figure
