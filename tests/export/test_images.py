import uuid
from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile
from matplotlib import colormaps
from matplotlib.offsetbox import AuxTransformBox
from matplotlib.text import Text
from PIL import Image

from napari_emmil.errors import EmmilError
from napari_emmil.export.drawing.cell_maps import CellMap, Ramp, Swatches, paint
from napari_emmil.export.drawing.pictures import Picture
from napari_emmil.export.figure import draw_figure, write_figure
from napari_emmil.export.formats import export_slide
from napari_emmil.export.maps import class_of_interest
from napari_emmil.slides.geometry import Box
from napari_emmil.slides.slide import open_slide
from tests.export.planted import AWKWARD, SPACING, plant

VIEW = Box(301.5, -60, 700, 500)


def export(case, format, folder):
    with open_slide(case.path) as slide:
        return export_slide(format, folder, "ward/a.b.svs", case.run, case.result, slide)


def picture_of(case):
    with open_slide(case.path) as slide:
        return Picture.read(slide, case.result.grid, VIEW, 400)


def test_ome_tiff_has_its_scale_its_channels_and_a_pyramid(tmp_path):
    case = plant(tmp_path, AWKWARD)
    path = export(case, "ome-tiff", tmp_path)
    assert path == tmp_path / "ome-tiff/ward/a.b.svs.ome.tif"
    with tifffile.TiffFile(path) as tiff:
        full, half = (level.asarray() for level in tiff.series[0].levels)
        ome = ElementTree.fromstring(tiff.ome_metadata)
    names = [channel.get("Name") for channel in ome.iterfind(".//{*}Channel")]
    assert names == [f"{kind}_{name}" for kind in ("p", "smoothed") for name in AWKWARD] + ["discriminative"]
    assert uuid.UUID(ome.get("UUID")).version == 4
    sizes = ome.find(".//{*}Pixels")
    y, x = np.indices(case.lesion.shape) + 0.5
    rows, columns = (
        y * SPACING.y // float(sizes.get("PhysicalSizeY")),
        x * SPACING.x // float(sizes.get("PhysicalSizeX")),
    )
    under_pixels = full[len(AWKWARD) - 1][rows.astype(int), columns.astype(int)]
    assert np.array_equal(under_pixels > 0.5, case.lesion)
    assert np.isnan(under_pixels[(case.pixels == 255).all(axis=2)]).all()
    assert half.shape == (len(names), 5, 7)
    assert np.nanmin(half[: len(AWKWARD)].sum(axis=0)) == pytest.approx(1)  # glass dilutes no edge


def lesion_map(case):
    return paint(case.result.grid, case.result.cells, case.result.probabilities[:, 1])


def test_a_figure_shows_a_map_of_classes_with_its_key(tmp_path):
    case = plant(tmp_path)
    legend = Swatches((("", "#0000ff"), (r"$\x$", "#ff0000")))
    shown = CellMap("", "Classes", case.result.grid, lesion_map(case).round(), legend)
    figure = draw_figure(picture_of(case), case.result, shown)
    figure.draw_without_rendering()
    tissue, painted = (np.asarray(axes.images[0].get_array(), int) for axes in figure.axes)
    red, dark = painted[..., 0] - painted[..., 2] > 150, tissue[..., 1] < 95
    assert (red & dark).sum() / (red | dark).sum() > 0.97
    assert len(figure.legends[0].texts) == 1


def test_heatmap_of_a_view_lies_on_the_lesion(tmp_path):
    case = plant(tmp_path)
    picture = picture_of(case)
    height, width, _ = picture.pixels.shape
    assert width / height == pytest.approx(VIEW.width * SPACING.x / (VIEW.height * SPACING.y), rel=0.01)
    heatmap = picture.paint(case.result, CellMap("", "", case.result.grid, lesion_map(case), Ramp("viridis")))
    hot = np.abs(heatmap - 0.8 * np.array(colormaps["viridis"](0.9, bytes=True)[:3])).max(axis=2) < 35
    dark = picture.pixels[..., 1] < 95
    assert (hot & dark).sum() / (hot | dark).sum() > 0.97
    assert (heatmap[:60] == 255).all()


def test_scale_bar_is_true_and_dollars_are_no_formula(tmp_path):
    case = plant(tmp_path)
    shown = CellMap(
        "", r"$\x$ <b>x</b>", case.result.grid, lesion_map(case), Ramp("viridis", ends=(r"$\x$", ""))
    )
    figure = draw_figure(picture_of(case), case.result, shown)
    figure.draw_without_rendering()  # as a formula, that name would raise
    axes = figure.axes[0]
    assert "100 µm" in {text.get_text() for text in axes.findobj(Text)}
    (bar,) = axes.findobj(AuxTransformBox)
    share = bar.get_window_extent().width / axes.get_window_extent().width
    assert share * VIEW.width * SPACING.x == pytest.approx(100, rel=0.01)


def test_figure_is_300_dpi_and_names_nobody(tmp_path):
    path = export(plant(tmp_path), "png", tmp_path)
    with Image.open(path) as image:
        assert image.info["dpi"] == pytest.approx((300, 300), abs=0.01)
        assert image.width > 2000
        assert set(image.info) == {"dpi", "Software"}


def test_a_normal_slide_shows_its_most_suspicious_class(tmp_path):
    case = plant(tmp_path, ("a", "normal", "z"))
    answer = case.result.answer.model_copy(update={"prediction": "normal", "probabilities": (0.2, 0.7, 0.1)})
    assert class_of_interest(case.run.model, answer) == 0


def test_an_unknown_format_lists_the_known_ones(tmp_path):
    with pytest.raises(EmmilError, match="geojson, ome-tiff, html, png"):
        export(plant(tmp_path), "pdf", tmp_path)


@pytest.mark.parametrize("size", [(900, 400), (700, 500), (60, 500)])
@pytest.mark.parametrize(
    "legend", [Ramp("viridis"), Swatches((("normal", "#000000"), ("tumour", "#ff0000")))]
)
def test_no_title_runs_off_the_figure(tmp_path, size, legend):
    planted, caption = plant(tmp_path), "Resembles slides labelled “WHO GRADE 3 MAMMARY CARCINOMA”, smoothed"
    result = planted.result
    shown = CellMap("", caption, result.grid, np.zeros(result.grid.shape, np.float32), legend)
    with open_slide(planted.path) as slide:
        write_figure(tmp_path / "figure.png", planted.run.model, result, slide, Box(0, 0, *size), shown)
    pixels = np.asarray(Image.open(tmp_path / "figure.png").convert("L"))
    assert pixels[[0, -1]].min() == pixels[:, [0, -1]].min() == 255
