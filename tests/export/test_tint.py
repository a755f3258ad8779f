"""The default map: untouched tissue below the cut-off, and outlines that follow it."""

from types import SimpleNamespace

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.colors import rgb_to_hsv
from scipy.ndimage import binary_dilation, binary_erosion

from napari_emmil.export.drawing.cell_maps import CellMap, Tint, finest_map, tinted_map, with_tint
from napari_emmil.export.drawing.colours import MARK_COLOURS, TINTS, rgb
from napari_emmil.export.drawing.outlines import outlines, two_sided
from napari_emmil.export.drawing.pictures import Picture
from napari_emmil.export.figure import draw_figure
from napari_emmil.slides.geometry import Box, Grid, Spacing
from napari_emmil.study.marks import Marks
from napari_emmil.study.reviews import Kind, Note
from tests.export.planted import plant
from tests.export.test_images import picture_of

GRID = Grid(9, 7, 30.5, 20.25, Spacing(1, 1))


def enclosed(lines):
    area = shapely.Polygon()
    for line in lines:
        area ^= shapely.make_valid(shapely.Polygon(line))
    return area


def test_no_tint_has_a_hue_of_haematoxylin_eosin_or_blood():
    hues = 360 * rgb_to_hsv(np.array([rgb(end) for ends in TINTS.values() for end in ends]) / 255)[:, 0]
    assert ((hues > 45) & (hues < 185)).all()


def test_only_the_lesion_is_tinted_and_an_empty_map_says_why(tmp_path):
    case = plant(tmp_path)
    picture, shown = picture_of(case), tinted_map(case.run.model, case.result, 1)
    changed = (picture.paint(case.result, shown) != picture.pixels).any(axis=2)
    dark = picture.pixels[..., 1] < 95
    assert changed[binary_erosion(dark)].all()
    assert not changed[~binary_dilation(dark)].any()
    assert "Nothing" not in shown.caption
    strict = with_tint(shown, Tint.of(0.95))
    assert "Nothing reaches 95%; the highest is 90%" in strict.caption
    np.testing.assert_array_equal(picture.paint(case.result, strict), picture.pixels)


@given(st.integers(0, 299), st.integers(0, 399))
def test_a_focus_smaller_than_a_pixel_is_still_drawn(row, column):
    grid, image = Grid(300, 400, 10, 10, Spacing(1, 1)), np.zeros((300, 400), np.float32)
    image[row, column] = 0.9
    picture = Picture(np.zeros((42, 56, 3), np.uint8), Box(0, 0, 4000, 3000), grid)
    painted = picture.paint(SimpleNamespace(grid=GRID), CellMap("", "", grid, image, Tint.of()))
    (found,) = np.argwhere(painted.any(axis=2))
    np.testing.assert_allclose(found + 0.5, np.array([row, column]) * 0.14, atol=0.8)


@given(st.integers(0, 1000), st.booleans())
def test_outlines_hold_just_what_reaches_the_cutoff_with_the_bright_side_in(seed, is_detail):
    rng = np.random.default_rng(seed)
    image = rng.choice([np.nan, 0.1, 0.3, 0.8, 0.9], GRID.shape).astype(np.float32)
    lines = outlines(CellMap("", "", GRID, image, Tint.of(), is_detail), None, 0.6, Box(40, 30, 100, 90))
    cells = np.argwhere(np.ones(GRID.shape))
    x, y = GRID.centres_from_cells(cells).T
    seen, area = shapely.contains_xy(shapely.box(40, 30, 140, 120), x, y), enclosed(lines)
    np.testing.assert_array_equal(shapely.contains_xy(area, x, y)[seen], (image.ravel() >= 0.6)[seen])
    inside, outside = (shapely.contains_xy(area, *side.mean(axis=1).T) for side in two_sided(lines, 0.01))
    assert inside.all()
    assert not outside.any()


def test_a_figure_has_the_outlines_and_the_drawn_regions_in_view(tmp_path):
    case = plant(tmp_path)
    picture, tint = picture_of(case), Tint.of(outlined=True)
    shown = with_tint(finest_map("", case.run.model, case.result, 1), tint)
    inside, beyond = shapely.box(400, 100, 500, 200), shapely.box(0, 0, 50, 50)
    marks = Marks((Note("", Kind.NOT_DISCRIMINATIVE, "tumour", inside), Note("", Kind.ARTEFACT, "", beyond)))
    figure = draw_figure(picture, case.result, shown, marks)
    assert [text.get_text() for text in figure.legends[0].texts] == [tint.line_meaning, "Drawn as not tumour"]
    panel = figure.axes[1]
    np.testing.assert_array_equal(panel.images[0].get_array(), picture.pixels)

    def extent(colour):
        (lines,) = (c for c in panel.collections if np.allclose(255 * c.get_color()[0][:3], rgb(colour)))
        points = np.concatenate(lines.get_segments())
        return [*points.min(axis=0), *points.max(axis=0)]

    dark = np.argwhere(picture.pixels[..., 1] < 95)[:, ::-1]
    assert extent(tint.line_colour) == pytest.approx([*dark.min(axis=0), *dark.max(axis=0)], abs=3)
    height, width, _ = picture.pixels.shape
    corners = (np.reshape(inside.bounds, (2, 2)) - (301.5, -60)) * (width / 700, height / 500) - 0.5
    assert extent(MARK_COLOURS[Kind.NOT_DISCRIMINATIVE]) == pytest.approx(corners.ravel())
