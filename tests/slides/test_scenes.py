import numpy as np
import pytest
import tifffile
from scipy import ndimage

from napari_emmil.errors import SlideError
from napari_emmil.slides.geometry import Box, PatchGeometry
from napari_emmil.slides.patches import PatchReader
from napari_emmil.slides.slide import open_slide
from napari_emmil.slides.tissue.find import find_tissue
from tests.slide_files import texture
from tests.slides.vendor_files import difference, reduced, section, whole, write_leica

MAIN = section(640, 768)
GEOMETRY = PatchGeometry(64, (1.0, 4.0))
KINDS = ["plain.tif", "shaped.tif", "a.ome.tif"]


def write(path, *images, pyramid=False):
    """Each image is (pixels, µm/px), and perhaps a name."""
    is_ome = ".ome" in path.name
    with tifffile.TiffWriter(path, ome=is_ome) as tiff:
        for pixels, mpp, *name in images:
            for step in (1, 4) if pyramid else (1,):
                options = {"metadata": {} if "shaped" in path.name else None, "description": "".join(name)}
                if is_ome:
                    scale = {"PhysicalSizeX": mpp, "PhysicalSizeY": mpp} if mpp else {}
                    options = (
                        {"metadata": {"Name": "".join(name), **scale}, "subifds": int(pyramid)}
                        if step == 1
                        else {}
                    )
                elif mpp:
                    options |= {"resolution": (1e4 / mpp / step,) * 2, "resolutionunit": "CENTIMETER"}
                tiff.write(reduced(pixels, step), tile=(128, 128), subfiletype=int(step > 1), **options)
    return path


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("pyramid", [False, True])
@pytest.mark.parametrize("shape", [(600, 400), (320, 384), (640, 768)], ids=["other", "half", "same"])
def test_every_scene_is_read_and_the_largest_keeps_its_coordinates(tmp_path, name, pyramid, shape):
    other = section(*shape, seed=1)
    scenes = [MAIN, other] if shape == MAIN.shape[:2] else [other, MAIN]
    with open_slide(write(tmp_path / name, *((each, 1.0) for each in scenes), pyramid=pyramid)) as slide:
        assert (slide.scenes, slide.planes, len(slide.levels)) == (2, 1, 1 + pyramid)
        assert np.array_equal(slide.read(Box(0, 0, 768, 640), (768, 640)), MAIN)
        for box, pixels in zip(slide.scene_boxes, scenes, strict=True):
            assert np.array_equal(slide.read(box, pixels.shape[1::-1]), pixels)
            assert (
                difference(slide.read(box, (pixels.shape[1] // 4, len(pixels) // 4)), reduced(pixels, 4)) < 1
            )


def test_a_scene_is_judged_as_it_would_be_alone(tmp_path):
    dim = (section(500, 400, 1) * 0.8).astype(np.uint8)
    alone, both = (
        open_slide(write(tmp_path / f"{len(images)}.tif", *images))
        for images in ([(MAIN, 1.0)], [(MAIN, 1.0), (dim, 1.0)])
    )
    own, together = find_tissue(alone, GEOMETRY).cells, find_tissue(both, GEOMETRY).cells
    assert np.array_equal(together[together[:, 1] < 12], own)
    assert (len(together) - len(own)) * 64**2 == pytest.approx(375 * 300, rel=0.2)
    for one, other in zip(
        *(PatchReader(each, GEOMETRY).read(own).pixels for each in (alone, both)), strict=True
    ):
        assert np.array_equal(one, other)


def test_a_typed_scale_moves_no_scene(tmp_path):
    path = write(tmp_path / "a.tif", (MAIN, None), (section(300, 500, 1), None))
    assert open_slide(path).scenes == 2
    assert open_slide(path, mpp=0.25).scene_boxes == open_slide(path, mpp=2).scene_boxes


@pytest.mark.parametrize("name", KINDS)
def test_a_scene_at_another_magnification_keeps_its_true_size(tmp_path, name):
    coarse = section(200, 100, 1)
    with open_slide(write(tmp_path / name, (MAIN, 0.5), (coarse, 1.0))) as slide:
        assert slide.scene_boxes[1][2:] == (200, 400)
        assert np.array_equal(slide.read(slide.scene_boxes[1], (100, 200)), coarse)
        assert PatchReader(slide, PatchGeometry(64, (0.5,))).coarse_scenes == (1,)
        with pytest.raises(SlideError, match="too coarse"):
            PatchReader(slide, PatchGeometry(64, (0.25,)))


def refocused(pixels):
    return (ndimage.gaussian_filter(pixels, (1.5, 1.5, 0)) * 0.96).astype(np.uint8)


NOT_SCENES = {
    "overview": (texture(200, 500, 5), 30.0),
    "fine overview": (texture(700, 900, 5), 7.0),
    "unscaled picture": (texture(64, 200, 5), None),
    "label": (texture(500, 300, 5), 1.0, "label image"),
    "reduction": (reduced(MAIN, 2), 2.0),
    "rescan": (refocused(MAIN)[21:, 13:-30], 1.0),
    "rescan of a part": (reduced(MAIN[100:500, 200:500], 2), 2.0),
}


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("other", NOT_SCENES)
def test_previews_and_rescans_do_not_count(tmp_path, name, other):
    with open_slide(write(tmp_path / name, (MAIN, 1.0), NOT_SCENES[other])) as slide:
        assert slide.scenes == 1
        assert np.array_equal(whole(slide), MAIN)


@pytest.mark.parametrize("name", KINDS)
def test_a_rescan_with_tissue_of_its_own_counts(tmp_path, name):
    other = MAIN[20:, 20:].copy()
    other[250:330, 300:380] = texture(80, 80, 7) // 2
    assert open_slide(write(tmp_path / name, (MAIN, 1.0), (other, 1.0))).scenes == 2


def test_pages_that_differ_only_in_focus_are_planes(tmp_path):
    path = write(tmp_path / "a.tif", (MAIN, 1.0), (refocused(MAIN), 1.0), pyramid=True)
    with open_slide(path, plane=1) as slide:
        assert (slide.scenes, slide.planes, len(slide.levels)) == (1, 2, 2)
        assert np.array_equal(whole(slide), refocused(MAIN))


def test_a_page_that_was_chosen_as_a_plane_keeps_its_coordinates(tmp_path):
    other = section(640, 768, 1)
    with open_slide(write(tmp_path / "a.tif", (MAIN, 1.0), (other, 1.0)), plane=1) as slide:
        assert (slide.scenes, slide.scene_boxes[1]) == (2, (0, 0, 768, 640))
        assert np.array_equal(slide.read(slide.scene_boxes[1], (768, 640)), other)


def test_leica_file_whose_overview_openslide_takes_for_a_scan(tmp_path):
    path = write_leica(tmp_path / "a.scn", MAIN, (900, 900), (4000, 4000), glass=(3000, 3000))
    with open_slide(path) as slide:
        assert (slide.scenes, slide.spacing, slide.scanner) == (1, (0.5, 0.5), "leica")
        assert np.array_equal(whole(slide), MAIN)


@pytest.mark.parametrize("name", KINDS)
def test_a_scene_of_half_the_size_is_no_level_though_both_are_mostly_glass(tmp_path, name):
    large, small = np.full((2048, 2048, 3), 243, np.uint8), np.full((1024, 1024, 3), 243, np.uint8)
    large[:300, :300], small[-200:, -200:] = section(300, 300), section(200, 200, 1)
    with open_slide(write(tmp_path / name, (large, 1.0), (small, 1.0))) as slide:
        assert (slide.scenes, len(slide.levels)) == (2, 1)
