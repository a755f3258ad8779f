import json

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage
from shapely.geometry import shape

from napari_emmil.export.formats import export_slide
from napari_emmil.export.geojson import write_geojson
from napari_emmil.export.regions import merge_cells
from napari_emmil.study.marks import Marks
from napari_emmil.study.reviews import Kind, Note
from tests.export.planted import AWKWARD, plant


def features(case, path):
    write_geojson(path, case.run, case.result)
    return json.loads(path.read_text())["features"]


@given(
    arrays(
        int, array_shapes(min_dims=2, max_dims=2, max_side=9), elements=st.integers(-1, 1), fill=st.nothing()
    )
)
def test_regions_are_valid_and_equal_the_union_of_their_squares(image):
    cells = np.argwhere(image >= 0)
    polygons, region = merge_cells(cells, image[image >= 0])
    assert len(polygons) == sum(ndimage.label(image == value)[1] for value in (0, 1))
    for index, polygon in enumerate(polygons):
        rows, columns = cells[region == index].T
        assert polygon.is_valid
        assert len(set(image[rows, columns])) == 1
        assert polygon.equals(shapely.union_all(shapely.box(columns, rows, columns + 1, rows + 1)))


@pytest.mark.parametrize("origin", [(0, 0), (120, 35)])
def test_regions_lie_on_their_tissue_as_qupath_counts(tmp_path, origin):
    case = plant(tmp_path, origin=origin)
    found = features(case, tmp_path / "a.geojson")
    assert all(shape(feature["geometry"]).is_valid for feature in found)
    y, x = np.indices(case.lesion.shape) + 0.5
    for name in ("tumour", "Discriminative for tumour"):
        (lesion,) = (f for f in found if f["properties"]["classification"]["name"] == name)
        inside = shapely.contains_xy(shape(lesion["geometry"]), x - origin[0], y - origin[1])
        assert np.array_equal(inside, case.lesion)
        measurements = lesion["properties"]["measurements"]
        assert measurements["Area mm²"] == pytest.approx(7 * 0.032**2)
        assert measurements["Mean probability of tumour"] == pytest.approx(0.9)
    normal = found[0]
    assert normal["properties"]["name"] == "normal"
    assert len(shape(normal["geometry"]).interiors) == 2  # the lesion and a hole of glass
    assert "Kept for tumour by the slide threshold only" in {f["properties"]["name"] for f in found}


@pytest.mark.parametrize("name", AWKWARD)
def test_a_class_stays_one_qupath_class(tmp_path, name):
    found = features(plant(tmp_path, ("other", name)), tmp_path / "a.geojson")
    assert name in {feature["properties"]["name"] for feature in found}
    for properties in (feature["properties"] for feature in found):
        assert properties["objectType"] == "annotation"
        assert ":" not in properties["classification"]["name"]
        assert len(properties["classification"]["color"]) == 3
        assert all(isinstance(value, float) for value in properties["measurements"].values())


def test_drawn_regions_come_last_in_classes_of_their_own(tmp_path):
    case, drawn = plant(tmp_path, origin=(120, 35)), shapely.Polygon([(200, 100), (400, 100), (200, 300)])
    marks = Marks((Note("", Kind.DISCRIMINATIVE, "tumour", drawn),))
    path = export_slide("geojson", tmp_path, "a", case.run, case.result, None, marks=marks)
    last = json.loads(path.read_text())["features"][-1]
    assert last["properties"]["classification"]["name"] == "Drawn as tumour"
    assert shape(last["geometry"]).bounds == (80, 65, 280, 265)
    assert last["properties"]["measurements"]["Area mm²"] == pytest.approx(20_000 * 0.43 * 0.61 / 1e6)
