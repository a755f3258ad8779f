import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from napari_emmil.errors import SlideError
from napari_emmil.slides.formats import tile_codecs
from napari_emmil.slides.formats.tile_codecs import decode_jpeg2000
from napari_emmil.slides.geometry import Box, PatchGeometry
from napari_emmil.slides.patches import PatchReader, patch_box, split_blocks
from napari_emmil.slides.slide import open_slide
from tests.slide_files import texture, write_slide
from tests.slides.vendor_files import difference, openslide_image

GEOMETRY = PatchGeometry(48, (0.5, 2.0))
BLOCK = np.argwhere(np.ones((4, 4)))


def waves(x_um, y_um, period):
    """A scene with an exact value everywhere. A shift of 1/80 period changes it by 5 grey levels."""
    x, y = np.meshgrid(x_um, y_um)
    return 128 + 100 * np.sin(np.dstack([x, y, (x + y) / 2]) * 2 * np.pi / period)


@pytest.mark.parametrize(
    ("mpp", "name", "compression"),
    [
        (0.25, "a.svs", "jpeg"),
        (0.2527, "a.svs", "jpeg"),
        (0.2527, "a.svs", "jpeg2000"),
        (0.33, "a.tif", "zlib"),
        (0.5, "a.tif", "zlib"),
        ((0.25, 0.55), "a.tif", "zlib"),
    ],
)
@pytest.mark.parametrize("scale", [0, 1])
def test_patches_are_physical_to_a_fifth_of_a_pixel_in_the_far_corner(
    tmp_path, mpp, name, compression, scale
):
    spacing, period = np.broadcast_to(mpp, 2), 16 * GEOMETRY.mpp[scale]
    sides = (220 / spacing).astype(int) | 3  # so that the level's downsample is a little over 4
    scene = waves(
        *((np.arange(side) + 0.5) * step for side, step in zip(sides, spacing, strict=True)), period
    )
    path = write_slide(tmp_path / name, scene.round().astype(np.uint8), mpp, (1, 4), compression=compression)

    cell = [[8, 8], [7, 7]][scale]
    patch = PatchReader(open_slide(path), GEOMETRY).read(np.array([cell]), scales=[scale]).pixels[0][0]
    centre = [8.5 * 24, 7 * 24][scale]
    places = centre + (np.arange(48) - 23.5) * GEOMETRY.mpp[scale]
    assert difference(patch, waves(places, places, period)) < 3


@pytest.mark.parametrize("compression", ["jpeg", "jpeg2000", "zlib"])
@pytest.mark.parametrize("step", [1, 1.5, 1.979, 2, 4, 7.9])
def test_direct_decoding_agrees_with_openslide(tmp_path, compression, step):
    """Within 0.1 grey level at full size, and within 2 of Pillow's resampling of OpenSlide's pixels."""
    path = write_slide(tmp_path / "a.svs", texture(500, 500, grain=int(6 * step)), compression=compression)
    side = int(430 / step)
    box = Box(61, 53, side * step, side * step)
    reference = openslide_image(path, (0, 0, 500, 500))
    reference = reference.resize((side, side), Image.BICUBIC, (61, 53, 61 + box.width, 53 + box.height))
    assert difference(open_slide(path).read(box, (side, side)), reference) < (0.1 if step == 1 else 2)


@pytest.mark.parametrize(("colours", "subsampling"), [("RGB", (1, 1)), ("YCBCR", (2, 2))])
def test_jpeg_colour_spaces_agree_with_openslide(tmp_path, colours, subsampling):
    options = {"compressionargs": {"outcolorspace": colours}, "subsampling": subsampling, "metadata": None}
    tifffile.imwrite(tmp_path / "a.tif", texture(128, 128), tile=(64, 64), compression="jpeg", **options)
    box = Box(0, 0, 128, 128)
    pixels = open_slide(tmp_path / "a.tif").read(box, (128, 128))
    assert difference(pixels, openslide_image(tmp_path / "a.tif", box)) < 0.1


@pytest.mark.parametrize("reversible", [True, False])
@pytest.mark.parametrize("dropped", [1, 2])
def test_reduced_jpeg2000_equals_openjpegs_own(tmp_path, reversible, dropped):
    data = imagecodecs.jpeg2k_encode(texture(240, 240), 35, codecformat="J2K", reversible=reversible)
    (tmp_path / "a.j2k").write_bytes(data)
    with Image.open(tmp_path / "a.j2k") as reference:
        reference.reduce = dropped
        reference.load()
        assert difference(decode_jpeg2000(bytes(data), (240, 240), 2**dropped), reference) < 0.01


def test_jpeg2000_with_quality_layers_is_decoded_whole(tmp_path):
    Image.fromarray(texture(64, 64)).save(tmp_path / "a.j2k", quality_layers=[20, 5], progression="LRCP")
    data = (tmp_path / "a.j2k").read_bytes()
    assert np.array_equal(decode_jpeg2000(data, (64, 64), 2), imagecodecs.jpeg2k_decode(data))


def test_fine_detail_does_not_alias(tmp_path):
    stripes = np.tile(np.uint8([0, 255])[:, None], (300, 150, 3))
    slide = open_slide(write_slide(tmp_path / "a.tif", stripes))
    assert slide.read(Box(20, 20, 190, 190), (100, 100)).std() < 15


def test_patches_at_the_scans_own_scale_are_its_pixels_on_glass(tmp_path):
    pixels = texture(170, 170)
    reader = PatchReader(open_slide(write_slide(tmp_path / "a.tif", pixels)), GEOMETRY)
    padded = np.pad(pixels, ((6, 40), (6, 40), (0, 0)), constant_values=255)
    plain, wide = reader.read(BLOCK), reader.read(BLOCK, margin=True)
    for (top, left), row in zip(BLOCK * 48, plain.index[0], strict=True):
        assert np.array_equal(wide.pixels[0][row], padded[top : top + 60, left : left + 60])
    for narrow, with_margin in zip(plain.pixels, wide.pixels, strict=True):
        assert np.array_equal(narrow, with_margin[:, 6:-6, 6:-6])


def test_a_group_shares_one_coarse_patch_centred_on_it(tmp_path):
    reader = PatchReader(open_slide(write_slide(tmp_path / "a.tif", texture(200, 200))), GEOMETRY)
    assert reader.read(BLOCK).index[1].reshape(4, 4).tolist() == [[0, 0, 1, 1]] * 2 + [[2, 2, 3, 3]] * 2
    assert patch_box(reader.grid, GEOMETRY, (3, 0), 0) == Box(0, 144, 48, 48)
    assert patch_box(reader.grid, GEOMETRY, (3, 0), 1) == Box(-48, 48, 192, 192)


def test_a_patch_does_not_depend_on_what_else_was_read(tmp_path):
    path = write_slide(tmp_path / "a.svs", texture(400, 400), 0.2527, (1, 4), compression="jpeg")
    slide = open_slide(path)
    slide.thumbnail(200)
    together = PatchReader(slide, GEOMETRY).read(BLOCK[::-1])
    for place, cell in enumerate(BLOCK[::-1]):
        alone = PatchReader(open_slide(path), GEOMETRY).read(cell[None])
        for scale in (0, 1):
            assert np.array_equal(
                alone.pixels[scale][0], together.pixels[scale][together.index[scale][place]]
            )


def test_only_needed_tiles_are_decoded_once_and_at_half_size(tmp_path, monkeypatch):
    decoded, decode = [], tile_codecs.decode_jpeg
    monkeypatch.setattr(
        tile_codecs, "decode_jpeg", lambda *args: decoded.append(decode(*args)) or decoded[-1]
    )
    slide = open_slide(write_slide(tmp_path / "a.svs", texture(512, 512), 0.2527, compression="jpeg"))
    PatchReader(slide, GEOMETRY).read(BLOCK[:4], scales=[0])
    assert [tile.shape for tile in decoded] == [(64, 64, 3)] * 3


def test_much_coarser_scan_is_refused_naming_both_scales(tmp_path):
    with pytest.raises(SlideError, match=r"1\.01 µm/px.*0\.5 µm/px"):
        PatchReader(open_slide(write_slide(tmp_path / "a.tif", texture(64, 64), 1.01)), GEOMETRY)


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 12)), unique=True))
def test_blocks_partition_the_cells_in_reading_order(cells):
    blocks = [(row // 4, column // 4) for row, column in cells]
    expected = [[i for i, own in enumerate(blocks) if own == block] for block in sorted(set(blocks))]
    assert [part.tolist() for part in split_blocks(np.array(cells, int).reshape(-1, 2))] == expected
