"""Slides of 12 × 16 cells of 200 µm, drawn at 4 µm/px, so that the right answer is known."""

import zipfile

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from scipy import ndimage
from skimage.color import hed_from_rgb, rgb_from_hed

from napari_emmil.errors import NoDiagnosisError, StoppedError
from napari_emmil.slides.geometry import PatchGeometry
from napari_emmil.slides.slide import open_slide
from napari_emmil.slides.synthetic.section import draw_section
from napari_emmil.slides.tissue import materials, overview
from napari_emmil.slides.tissue.find import find_tissue
from napari_emmil.slides.tissue.quality import FILTERS, Quality, screen_patches
from tests.slide_files import texture, write_slide

GEOMETRY = PatchGeometry(400, (0.5, 2.0))
CELL = 50
SHAPE = (12, 16)
GLASS = (243, 242, 244)
SECTION = np.s_[3:9, 3:11]


def cells(where):
    marked = np.zeros(SHAPE, bool)
    marked[where] = True
    return marked


def pixels_of(where):
    return cells(where).repeat(CELL, 0).repeat(CELL, 1)


def mottled(light, dark):
    """Every shade between two colours, in specks the size of a nucleus."""
    shade = (texture(*pixels_of(SECTION).shape, grain=2)[..., :1] - 90) / 145
    return np.add(dark, shade * np.subtract(light, dark))


def scene(where=SECTION, light=(235, 160, 200), dark=(90, 40, 130), glass=GLASS):
    return np.where(pixels_of(where)[..., None], mottled(light, dark), glass)


@pytest.fixture
def judge(tmp_path):
    def quality(pixels, filters=FILTERS, **options):
        noisy = pixels + np.random.default_rng(0).normal(0, 0.7, (*pixels.shape[:2], 1))
        path = write_slide(tmp_path / "slide.tiff", noisy.round().clip(0, 255).astype(np.uint8), mpp=4.0)
        with open_slide(path) as slide:
            return find_tissue(slide, GEOMETRY, filters, **options).quality

    return quality


STAINS = {
    "usual": ((235, 160, 200), (90, 40, 130)),
    "pale": ((241, 235, 240), (228, 212, 228)),
    "lymphocytes": ((110, 70, 170), (30, 15, 90)),
    "dull dark lymphocytes": ((120, 75, 100), (35, 18, 35)),
    "almost no eosin": ((170, 170, 220), (50, 50, 140)),
    "crimson eosin": ((215, 55, 105), (175, 30, 80)),
    "orange eosin": ((240, 180, 180), (200, 120, 130)),
}


@pytest.mark.parametrize("stain", STAINS)
@pytest.mark.parametrize("where", [SECTION, np.s_[:]], ids=["on glass", "edge to edge"])
def test_tissue_is_found_however_it_is_stained(judge, where, stain):
    np.testing.assert_array_equal(judge(scene(where, *STAINS[stain])), cells(where))


@pytest.mark.parametrize("glass", [(255, 255, 255), (175, 175, 178), (225, 208, 226), (232, 224, 190)])
def test_grey_or_tinted_glass_is_not_tissue(judge, glass):
    pixels = scene(glass=(255, 255, 255)) * glass / 255
    pixels[pixels_of(np.s_[:, 12:])] = 255  # what the scanner skipped
    np.testing.assert_array_equal(judge(pixels), cells(SECTION))


def test_fat_is_tissue(judge):
    image = Image.new("RGB", (800 * 2, 600 * 2), GLASS)
    for row, y in enumerate(range(0, image.height, 40)):
        for x in range(row % 2 * 23, image.width, 46):
            ImageDraw.Draw(image).regular_polygon((x, y, 27), 6, 30, outline=(205, 160, 195))
    pixels = np.where(pixels_of(SECTION)[..., None], np.asarray(image.reduce(2)), GLASS)
    np.testing.assert_array_equal(judge(pixels), cells(SECTION))


def test_a_needle_core_is_found_but_not_cells_under_30_percent(judge):
    pixels = scene(np.s_[4:7, 1:15])
    pixels[: 5 * CELL - 19] = pixels[6 * CELL + 10 :] = GLASS  # 38% of one row, 20% of another
    np.testing.assert_array_equal(judge(pixels), cells(np.s_[4:6, 1:15]))


INKS = {"blue": (30, 60, 165), "navy": (25, 25, 130), "green": (30, 130, 90), "black": (28, 24, 26)}


@pytest.mark.parametrize("ink", [*INKS, "red"])
def test_pen_is_left_out_unless_its_filter_is_off(judge, ink):
    stroke = np.s_[5:7, 7:15] if ink in INKS else np.s_[5:7, 12:15]
    pixels = scene()
    pixels[pixels_of(stroke)] = 0.15 * pixels[pixels_of(stroke)] + 0.85 * np.array(
        INKS.get(ink, (220, 25, 45))
    )
    np.testing.assert_array_equal(judge(pixels), np.where(cells(stroke), Quality.PEN, cells(SECTION)))
    np.testing.assert_array_equal(judge(pixels, {"blood", "edge"}), cells(stroke) | cells(SECTION))


def test_a_black_ring_around_the_tissue_is_pen_not_an_edge(judge):
    ring = cells(np.s_[1:11, 1:14]) & ~cells(np.s_[2:10, 2:13])
    pixels = scene()
    pixels[pixels_of(ring)] = INKS["black"]
    np.testing.assert_array_equal(judge(pixels), np.where(ring, Quality.PEN, cells(SECTION)))


def ring(outer, inner):
    y, x = np.indices(pixels_of(SECTION).shape)
    radius = np.hypot(y - 6 * CELL, x - 8 * CELL) / CELL
    return (radius < outer) & (radius > inner)


def share_of_cells(mask):
    return mask.reshape(SHAPE[0], CELL, SHAPE[1], CELL).mean(axis=(1, 3))


WIDE, PINK = np.s_[1:11, 1:15], ((240, 175, 210), (170, 100, 170))


@pytest.mark.parametrize("passed", [(0.15, 0.15, 0.15), (0.3, 0.27, 0.3), (0.5, 0.5, 0.5)])
@pytest.mark.parametrize("stroke", [ring(4, 2.5), pixels_of(np.s_[5:7, 3:13])], ids=["ring", "line"])
def test_black_ink_through_which_tissue_shows_is_pen(judge, passed, stroke):
    pixels = scene(WIDE, *PINK)
    pixels[stroke] *= passed
    quality, inked = judge(pixels), share_of_cells(stroke)
    assert (quality[inked > 0.6] == Quality.PEN).all()
    np.testing.assert_array_equal(quality[inked == 0], cells(WIDE)[inked == 0])
    np.testing.assert_array_equal(judge(pixels, {"blood", "edge"}), cells(WIDE))


def grains(share, side):
    coarse = np.random.default_rng(3).uniform(size=np.array(pixels_of(SECTION).shape) // side) < share
    return coarse.repeat(side, 0).repeat(side, 1)


@pytest.mark.parametrize(
    "dark",
    [
        pytest.param(mottled(*STAINS["lymphocytes"]), id="lymphocytes"),
        pytest.param(mottled((125, 80, 50), (50, 25, 15)), id="melanin"),
        pytest.param(np.where(grains(0.6, 4)[..., None], 20, mottled(*PINK)), id="carbon"),
        pytest.param(np.where(grains(0.7, 1)[..., None], 15, mottled(*PINK)), id="fine silver"),
    ],
)
@pytest.mark.parametrize("where", [ring(4, 2.5), ring(3, -1)], ids=["band", "nodule"])
def test_dark_tissue_and_pigment_are_no_pen(judge, dark, where):
    pixels = np.where(where[..., None], dark, scene(WIDE, *PINK))
    np.testing.assert_array_equal(judge(pixels), cells(WIDE))


OTHER_STAINS = {
    "immunostain": ((225, 215, 205), (110, 60, 25)),
    "counterstain alone": ((225, 228, 238), (110, 125, 180)),
    "trichrome": ((170, 205, 235), (30, 90, 170)),
    "silver alone": ((225, 224, 224), (30, 30, 30)),
    "silver on pink": ((230, 205, 215), (25, 22, 24)),
    "light green": ((195, 230, 215), (40, 130, 110)),
}


@pytest.mark.parametrize("stain", OTHER_STAINS)
def test_any_stain_is_tissue_and_ink_beside_it_is_pen(judge, stain):
    pixels, stroke = scene(SECTION, *OTHER_STAINS[stain]), np.s_[2:10, 13:15]
    pixels[pixels_of(stroke)] = INKS["green"]
    np.testing.assert_array_equal(judge(pixels), np.where(cells(stroke), Quality.PEN, cells(SECTION)))


def test_blood_is_left_out_unless_its_filter_is_off(judge):
    pool = np.s_[4:6, 4:7]
    pixels = np.where(pixels_of(pool)[..., None], mottled((230, 95, 105), (175, 30, 45)), scene())
    np.testing.assert_array_equal(judge(pixels), np.where(cells(pool), Quality.BLOOD, cells(SECTION)))
    np.testing.assert_array_equal(judge(pixels, {"pen", "edge"}), cells(SECTION))


def test_smooth_blood_is_not_lost_as_pen_when_blood_is_wanted(judge):
    pixels = scene()
    pixels[pixels_of(np.s_[4:6, 4:7])] = (205, 50, 65)
    np.testing.assert_array_equal(judge(pixels, {"pen", "edge"}), cells(SECTION))


def test_a_coverslip_edge_is_left_out_unless_its_filter_is_off(judge):
    pixels = scene()
    pixels[:, 9 * CELL + 20 : 9 * CELL + 30] = (105, 105, 108)
    np.testing.assert_array_equal(judge(pixels), np.where(cells(np.s_[:, 9]), Quality.EDGE, cells(SECTION)))
    np.testing.assert_array_equal(judge(pixels, {"pen", "blood"}), cells(SECTION))


def test_black_pigment_throughout_the_tissue_is_not_an_edge(judge):
    pixels = scene(np.s_[:])
    y, x = np.indices(pixels.shape[:2]) % 25
    pixels[(y < 10) & (x < 10)] = 20
    assert (judge(pixels) == Quality.TISSUE).all()


def test_unevenly_lit_glass_is_not_tissue(judge):
    shadow = np.linspace(1, 0.78, CELL * SHAPE[1])[:, None]
    np.testing.assert_array_equal(judge(scene() * shadow), cells(SECTION))


def test_a_wide_black_border_is_neither_tissue_nor_fluorescence(judge):
    border = ~cells(np.s_[2:10, 2:13])
    pixels = scene()
    pixels[pixels_of(border)] = 0
    np.testing.assert_array_equal(judge(pixels), np.where(border, Quality.EDGE, cells(SECTION)))


@pytest.mark.parametrize(
    ("pixels", "reason"),
    [
        (scene(np.s_[:0]), "blank"),
        (scene(np.s_[:0], glass=(205, 192, 208)), "blank"),
        (scene(np.s_[5, 5:7]), "too little tissue to judge"),
        (scene(SECTION, (230, 95, 105), (175, 30, 45)), "blood.*switch that filter off"),
        (scene(SECTION, (10, 20, 250), (0, 0, 20), glass=(2, 2, 6)), "fluorescence"),
        (scene(SECTION, (220, 30, 20), (10, 120, 60), glass=(12, 12, 12)), "fluorescence"),
    ],
)
def test_a_slide_with_nothing_to_judge_says_why(judge, pixels, reason):
    with pytest.raises(NoDiagnosisError, match=f"slide.tiff.*{reason}"):
        judge(pixels)


def test_a_picture_of_one_cell_is_analysed(judge):
    assert judge(scene(np.s_[:])[:62, :62]).tolist() == [[1, 0], [0, 0]]


def test_a_bad_tile_is_unreadable_and_the_rest_is_found(tmp_path):
    path = write_slide(tmp_path / "slide.tiff", scene().astype(np.uint8), mpp=4.0, tile=400)
    with tifffile.TiffFile(path) as tiff:
        offset = tiff.pages[0].dataoffsets[1]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(64))
    with open_slide(path) as slide:
        quality = find_tissue(slide, GEOMETRY).quality
    np.testing.assert_array_equal(quality, np.where(cells(np.s_[:8, 8:]), Quality.UNREADABLE, cells(SECTION)))


def test_scans_at_different_scales_give_the_same_cells(tmp_path):
    section = draw_section(512, 384, 0.5, np.random.default_rng(1))
    found = []
    for mpp in [(0.5, 0.5), (0.25, 0.25), (0.2527, 0.5)]:
        scan = section.resize((round(section.width / mpp[0]), round(section.height / mpp[1])))
        path = write_slide(tmp_path / f"{mpp}.tiff", np.asarray(scan), mpp, (1, 4), compression="jpeg")
        with open_slide(path) as slide:
            found.append({*map(tuple, find_tissue(slide, PatchGeometry(64, (0.5,))).cells)})
    assert len(found[0]) > 90
    assert max(len(found[0] ^ other) for other in found) <= 2


def test_pieces_and_strips_leave_no_seams(judge, monkeypatch):
    pixels = np.asarray(draw_section(800, 600, 0.5, np.random.default_rng(2)))
    whole = judge(pixels)
    monkeypatch.setattr(overview, "_PIECE_SIDE", 150)
    monkeypatch.setattr(materials, "_STRIP_SAMPLES", 1)
    events = []
    np.testing.assert_array_equal(judge(pixels, report=events.append), whole)
    assert [event.done for event in events] == list(range(25))


def test_a_reporter_can_stop_it(judge):
    def stop(event):
        raise StoppedError

    with pytest.raises(StoppedError):
        judge(scene(), report=stop)


@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 12))
def test_sweep_equals_a_maximum_filter(height, width, radius):
    values = np.random.default_rng(radius).integers(256, size=(height, width))
    expected = ndimage.maximum_filter(values, 2 * radius + 1, mode="nearest")
    np.testing.assert_array_equal(materials._sweep(np.maximum, values, radius), expected)


@pytest.mark.parametrize(
    ("name", "mpp", "least", "most"),
    [
        ("cmu-1-small-region.svs", None, 14, 24),
        ("os-1-detail.ome.tif", None, 1, 1),
        ("breast-96dpi.tiff", 0.5, 20, 20),
        ("tcga-jpeg2000-no-mpp.svs", 0.5, 60, 85),
    ],
)
def test_real_slides_lose_nothing_to_the_filters(shared, name, mpp, least, most):
    with open_slide(shared / "slides" / name, mpp=mpp) as slide:
        tissue = find_tissue(slide, GEOMETRY)
    assert tissue.quality.max() == Quality.TISSUE
    assert least <= len(tissue.cells) <= most


def test_real_fluorescence_is_refused(shared):
    path = shared / "slides" / "fluorescence-dapi.ndpi"
    with open_slide(path) as slide, pytest.raises(NoDiagnosisError, match="fluorescence"):
        find_tissue(slide, GEOMETRY)


@pytest.mark.parametrize("factors", [(1, 1, 1), (1.3, 0.7, 1), (0.7, 1.3, 1)])
@pytest.mark.parametrize(("archive", "kind", "side"), [("pcam", "/tumour/", 12), ("panda", "/", 6)])
def test_real_tiles_are_kept_when_their_stains_shift(shared, tmp_path, archive, kind, side, factors):
    with zipfile.ZipFile(shared / "tiles" / f"{archive}.zip") as tiles:
        names = np.random.default_rng(0).choice([n for n in tiles.namelist() if kind in n], side**2)
        pixels = np.stack([Image.open(tiles.open(name)) for name in names])
    density = np.log(pixels.clip(1) / 255) @ (hed_from_rgb * factors @ rgb_from_hed)
    pixels = (255 * np.exp(density)).clip(0, 255).astype(np.uint8)
    size = pixels.shape[1]
    mosaic = pixels.reshape(side, side, size, size, 3).swapaxes(1, 2).reshape(side * size, -1, 3)
    with open_slide(write_slide(tmp_path / "mosaic.tiff", mosaic, 0.96, compression="jpeg")) as slide:
        assert len(find_tissue(slide, PatchGeometry(size, (0.96,))).cells) == side**2
    assert (screen_patches(pixels, 0.96) == Quality.TISSUE).all()
