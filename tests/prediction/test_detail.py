"""Detail maps through `predict`, on a synthetic slide."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely
import tifffile
from shapely.geometry import shape

import napari_emmil
from napari_emmil.features import from_pixels
from napari_emmil.progress import Notice
from napari_emmil.slides.files import find_slides
from napari_emmil.store.cache import Cache
from tests.cohorts import contents, rows_of

FORMATS = "detail,geojson,png,html"


def read_detail(out, slide):
    with tifffile.TiffFile(out / "detail" / f"{slide.name}.ome.tif") as tiff:
        return tiff.asarray(), ElementTree.fromstring(tiff.ome_metadata)


def test_one_pass_gives_detail_that_changes_no_answer_and_owes_nothing_to_the_cache(
    tiny, pretrained_run, fresh_folders, tmp_path, monkeypatch
):
    slide, plain, later, fresh = tiny.unseen[0], *(tmp_path / name for name in ("plain", "later", "fresh"))
    napari_emmil.predict(pretrained_run, slide, plain)
    napari_emmil.predict(pretrained_run, slide, later, export=FORMATS)
    Cache().clear()
    monkeypatch.setattr(from_pixels, "compute_parts", None)  # a second pass would fail
    napari_emmil.predict(pretrained_run, slide, fresh, export=FORMATS)
    assert contents(fresh / "patches") == contents(plain / "patches")
    assert rows_of(fresh / "slides.csv") == rows_of(plain / "slides.csv")
    for folder in ("geojson", "png", "html"):
        assert contents(fresh / folder) == contents(later / folder)
    image, ome = read_detail(fresh, slide)
    np.testing.assert_array_equal(image, read_detail(later, slide)[0])
    assert not find_slides(fresh)

    classes = pretrained_run.model.patch_classes
    assert [each.get("Name") for each in ome.iterfind(".//{*}Channel")] == [f"p_{name}" for name in classes]
    assert float(ome.find(".//{*}Pixels").get("PhysicalSizeX")) == pytest.approx(64 / 8)
    patches = rows_of(fresh / "patches" / f"{slide.name}.csv")
    side = int(patches[0]["width"])
    assert np.isfinite(image[0]).sum() == 64 * len(patches)
    corners = [(8 * int(row["y"]) // side, 8 * int(row["x"]) // side) for row in patches]
    means = np.array([image[:, y : y + 8, x : x + 8].mean(axis=(1, 2)) for y, x in corners])
    own = np.array([[float(row[f"p_{name}"]) for name in classes] for row in patches])
    assert np.corrcoef(means.ravel(), own.ravel())[0, 1] > 0.9

    regions = json.loads((fresh / "geojson" / f"{slide.name}.geojson").read_text())["features"]
    y, x = (np.indices(image[0].shape) + 0.5) * side / 8
    for label, name in enumerate(classes):
        named = [each for each in regions if each["properties"]["name"] == name]
        inside = shapely.contains_xy(shapely.union_all([shape(each["geometry"]) for each in named]), x, y)
        np.testing.assert_array_equal(inside, (image.argmax(axis=0) == label) & np.isfinite(image[0]))
        assert sum(e["properties"]["measurements"]["Patches"] for e in named) == pytest.approx(
            inside.sum() / 64
        )


def test_a_model_with_no_detail_writes_its_cells_and_says_so(tiny, paper_run, tmp_path):
    slide, events = tiny.unseen[0], []
    napari_emmil.predict(paper_run, slide, tmp_path, export="detail,ome-tiff", report=events.append)
    image, ome = read_detail(tmp_path, slide)
    by_patch = tifffile.imread(tmp_path / "ome-tiff" / f"{slide.name}.ome.tif")
    np.testing.assert_array_equal(image, by_patch[: len(image)])
    assert ome.find(".//{*}Image").get("Name").startswith("No detail")
    assert any("one pixel for each patch" in each.text for each in events if isinstance(each, Notice))
