import io
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

from napari_emmil.errors import SlideError, UnknownScaleError
from napari_emmil.slides.files import find_slides
from napari_emmil.slides.geometry import Box, PatchGeometry
from napari_emmil.slides.patches import PatchReader
from napari_emmil.slides.pyramid import lazy_pyramid
from napari_emmil.slides.slide import open_slide
from tests.slide_files import texture, write_slide
from tests.slides.vendor_files import (
    SECRET,
    difference,
    openslide_image,
    tiles_of,
    whole,
    write_dicom,
    write_leica,
)

PIXELS = texture(300, 420)
HALF_MICRON = {"resolution": (2e4, 2e4), "resolutionunit": "CENTIMETER"}


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"rowsperstrip": 7},
        {"rowsperstrip": 7, "compression": "lzw", "predictor": True},
        {"rowsperstrip": 300, "compression": "zlib"},
        {"tile": (64, 96), "bigtiff": True, "metadata": None},
        {"planarconfig": "separate"},
        {"planarconfig": "separate", "compression": "zlib", "rowsperstrip": 50},
        {"planarconfig": "separate", "tile": (64, 64)},
    ],
    ids=str,
)
def test_plain_tiff_gives_its_pixels_and_scale(tmp_path, layout):
    stored = np.moveaxis(PIXELS, 2, 0) if "planarconfig" in layout else PIXELS
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", **HALF_MICRON, **layout)
    with open_slide(tmp_path / "a.tif") as slide:
        assert np.array_equal(whole(slide), PIXELS)
        assert (slide.spacing, slide.planes, slide.fluorescence) == ((0.5, 0.5), 1, False)


@pytest.mark.parametrize(("name", "tolerance"), [("a.png", 0), ("a.JPG", 2)])
def test_picture_gives_its_pixels_and_scale(tmp_path, name, tolerance):
    Image.fromarray(PIXELS).save(tmp_path / name, dpi=(50_800, 25_400), quality=95, subsampling=0)
    with open_slide(tmp_path / name) as slide:
        assert difference(whole(slide), PIXELS) <= tolerance
        assert slide.spacing == pytest.approx((0.5, 1))


@pytest.mark.parametrize("subifds", [0, 1])
def test_ome_z_stack_offers_its_planes_and_not_its_label(tmp_path, subifds):
    planes = np.stack([texture(256, 256, seed) for seed in range(3)])
    scale = {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5}
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        tiff.write(np.zeros((512, 512, 3), np.uint8), metadata={"Name": "label image"})
        tiff.write(
            planes, tile=(64, 64), subifds=subifds, photometric="rgb", metadata={"axes": "ZYXS", **scale}
        )
        if subifds:
            tiff.write(planes[:, ::2, ::2], tile=(64, 64), subfiletype=1, photometric="rgb")
    for plane, pixels in enumerate(planes):
        with open_slide(tmp_path / "a.ome.tif", plane=plane) as slide:
            assert (slide.planes, len(slide.levels), slide.spacing) == (3, 1 + subifds, (0.25, 0.5))
            assert np.array_equal(whole(slide), pixels)
            if subifds:
                assert np.array_equal(slide.read(Box(0, 0, 256, 256), (128, 128)), pixels[::2, ::2])
    with pytest.raises(SlideError, match="no plane 3"):
        open_slide(tmp_path / "a.ome.tif", plane=3)


@pytest.mark.parametrize("compression", [33003, 33004, 33005, 34712])
@pytest.mark.parametrize("stored_as", ["RGB", "YCbCr"])
def test_jpeg_2000_as_bio_formats_and_other_converters_write_it(tmp_path, compression, stored_as):
    pixels = PIXELS[:256, :256]
    samples = np.asarray(Image.fromarray(pixels).convert(stored_as))
    tiles = [imagecodecs.jpeg2k_encode(tile, mct=stored_as == "RGB") for tile in tiles_of(samples, 128)]
    layout = {"shape": pixels.shape, "dtype": "u1", "tile": (128, 128), "photometric": "rgb"}
    tifffile.imwrite(tmp_path / "a.ome.tif", iter(tiles), compression=33005, **layout)
    with tifffile.TiffFile(tmp_path / "a.ome.tif", mode="r+") as tiff:
        tiff.pages[0].tags["Compression"].overwrite(compression)
        if stored_as == "YCbCr" and compression != 33003:
            tiff.pages[0].tags["PhotometricInterpretation"].overwrite(6)
    assert difference(whole(open_slide(tmp_path / "a.ome.tif")), pixels) < 2


@pytest.mark.parametrize(
    ("channel", "fluorescence"),
    [
        ({"Name": "TL Brightfield", "Fluor": "TL Brightfield", "IlluminationType": "Transmitted"}, False),
        ({"Fluor": "Bright Field", "IlluminationType": "Epifluorescence"}, False),
        ({"Fluor": "DAPI"}, True),
    ],
)
@pytest.mark.parametrize("white", [255, 4095])
def test_brightfield_named_as_a_dye_is_no_fluorescence(tmp_path, channel, fluorescence, white):
    samples = (np.moveaxis(PIXELS, 2, 0) * (white / 255)).astype(np.min_scalar_type(white))
    metadata = {"axes": "CYX", "Channel": {key: [value] * 3 for key, value in channel.items()}}
    tifffile.imwrite(tmp_path / "a.ome.tif", samples, photometric="minisblack", metadata=metadata)
    with open_slide(tmp_path / "a.ome.tif") as slide:
        assert slide.fluorescence == fluorescence
        assert fluorescence or np.array_equal(whole(slide), PIXELS)


@pytest.mark.parametrize(
    "description",
    [
        "Motic V1.0.0 420x300 JPEG/RGB Q = 75|AppMag = 40|MPP = 0.26",
        "KFBIO converter\nMPP=0,26|AppMag=40",
        "Aperio Image Library v12|MPP = 2.6e-1\n",
    ],
)
def test_scale_in_a_description_is_read_whoever_wrote_it(tmp_path, description):
    tifffile.imwrite(tmp_path / "a.svs", PIXELS, tile=(128, 128), description=description, metadata=None)
    assert open_slide(tmp_path / "a.svs").spacing == (0.26, 0.26)


def test_imagej_unit_is_understood(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, imagej=True, resolution=(4, 4), metadata={"unit": "micron"})
    assert open_slide(tmp_path / "a.tif").spacing == (0.25, 0.25)


def test_dicom_opens_by_any_file_or_its_folder(tmp_path):
    pixels = texture(256, 384)
    for path in [*write_dicom(tmp_path, pixels), tmp_path]:
        with open_slide(path) as slide:
            assert (slide.spacing, len(slide.levels)) == ((0.5, 0.5), 2)
            assert np.array_equal(whole(slide), pixels)
    write_dicom(tmp_path, pixels, "other")
    with pytest.raises(SlideError, match="2 DICOM series"):
        open_slide(tmp_path)


@pytest.mark.parametrize("dpi", [None, 1, 72, 96, 150, 300, 600, 1200, 2400])
@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.jpg"])
def test_missing_or_false_scale_is_viewable_but_must_be_given(tmp_path, name, dpi):
    Image.fromarray(PIXELS[:40, :60]).save(tmp_path / name, **({"dpi": (dpi, dpi)} if dpi else {}))
    slide = open_slide(tmp_path / name)
    assert slide.spacing is None
    assert slide.thumbnail(30).shape == (20, 30, 3)
    with pytest.raises(UnknownScaleError, match="--slide-mpp"):
        PatchReader(slide, PatchGeometry(16, (0.5,)))
    assert open_slide(tmp_path / name, mpp=0.4).require_spacing() == (0.4, 0.4)


@pytest.mark.parametrize("mpp", [0, -1, float("nan"), float("inf")])
def test_impossible_given_scale_is_refused(tmp_path, mpp):
    with pytest.raises(SlideError, match="not a possible scale"):
        open_slide(write_slide(tmp_path / "a.tif", PIXELS), mpp=mpp)


@pytest.mark.parametrize("white", [4095, 65535])
def test_deep_colour_looks_like_eight_bits(tmp_path, white):
    tifffile.imwrite(tmp_path / "a.tif", (PIXELS * (white / 255)).astype(np.uint16), byteorder=">")
    with open_slide(tmp_path / "a.tif") as slide:
        assert np.array_equal(whole(slide), PIXELS)
        assert not slide.fluorescence


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_greyscale_is_viewable_and_marked(tmp_path, name, dtype):
    ramp = np.tile(np.arange(256), (32, 1))
    Image.fromarray((ramp * (1 if dtype is np.uint8 else 16)).astype(dtype)).save(tmp_path / name)
    with open_slide(tmp_path / name) as slide:
        assert difference(whole(slide), np.dstack([ramp] * 3)) < 1
        assert slide.fluorescence


def test_channels_are_blended_and_marked(tmp_path):
    channels = np.zeros((2, 2, 64, 64), np.uint16)
    channels[0, 1, :32], channels[1, 1, 32:] = 900, 30_000
    tifffile.imwrite(tmp_path / "a.ome.tif", channels, metadata={"axes": "CZYX"})
    with open_slide(tmp_path / "a.ome.tif", plane=1) as slide:
        assert whole(slide)[[0, -1], 0].tolist() == [[0, 0, 255], [0, 255, 0]]
        assert slide.fluorescence


@pytest.mark.parametrize("light", ["Transmitted", "Epifluorescence"])
def test_three_grey_channels_are_colour(tmp_path, light):
    metadata = {"axes": "CYX", "Channel": {"IlluminationType": [light] * 3}}
    tifffile.imwrite(
        tmp_path / "a.ome.tif", np.moveaxis(PIXELS, 2, 0), photometric="minisblack", metadata=metadata
    )
    with open_slide(tmp_path / "a.ome.tif") as slide:
        assert np.array_equal(whole(slide), PIXELS)
        assert slide.fluorescence == (light == "Epifluorescence")


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_palette_is_looked_up(tmp_path, name):
    image = Image.fromarray(PIXELS).quantize(16)
    image.save(tmp_path / name)
    assert difference(whole(open_slide(tmp_path / name)), image.convert("RGB")) < 1


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_transparent_is_glass(tmp_path, name):
    rgba = np.dstack([PIXELS, np.full(PIXELS.shape[:2], 255, np.uint8)])
    rgba[:100] = 0
    Image.fromarray(rgba).save(tmp_path / name)
    pixels = whole(open_slide(tmp_path / name))
    assert (pixels[:100] == 255).all()
    assert np.array_equal(pixels[100:], PIXELS[100:])


def test_tile_that_was_never_scanned_is_glass_and_no_gap(tmp_path):
    tiles = iter([PIXELS[:64, :64], None])
    tifffile.imwrite(
        tmp_path / "a.tif", tiles, shape=(64, 128, 3), dtype="u1", tile=(64, 64), compression="zlib"
    )
    pixels, gaps = open_slide(tmp_path / "a.tif").read_with_gaps(Box(0, 0, 128, 64), (128, 64))
    assert gaps is None
    assert (pixels[:, 64:] == 255).all()


def test_scan_with_bounds_keeps_its_place_on_glass(tmp_path):
    with open_slide(write_leica(tmp_path / "a.scn", PIXELS, origin=(200, 100), size=(800, 600))) as slide:
        assert (slide.bounds, slide.spacing) == (Box(200, 100, 420, 300), (0.5, 0.5))
        expected = np.full((600, 800, 3), 255)
        expected[100:400, 200:620] = PIXELS
        assert np.array_equal(whole(slide), expected)


@pytest.mark.parametrize("name", ["a.svs", "a.png"])
def test_icc_profile_is_applied_for_viewing_and_for_patches(tmp_path, name):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"temp").replace(b"bXYZ", b"rXYZ").replace(b"temp", b"bXYZ")
    assert ImageCms.ImageCmsProfile(io.BytesIO(swapped)).profile.red_colorant[0][2] > 0.5
    if name == "a.svs":
        write_slide(tmp_path / name, PIXELS, icc=swapped)
    else:
        Image.fromarray(PIXELS).save(tmp_path / name, icc_profile=swapped)
    slide = open_slide(tmp_path / name, mpp=0.5)
    viewed = np.asarray(lazy_pyramid(slide)[0])
    assert difference(viewed, PIXELS[..., ::-1]) < 0.5
    patch = PatchReader(slide, PatchGeometry(64, (0.5,))).read(np.array([[1, 2]])).pixels[0][0]
    assert np.array_equal(patch, viewed[64:128, 128:192])


def test_label_macro_and_metadata_stay_in_the_file(tmp_path):
    header = f"Aperio Image Library v12\n256x256|MPP = 0,5|Patient = {SECRET}"
    with tifffile.TiffWriter(tmp_path / "a.svs") as tiff:
        tiff.write(np.full((256, 256, 3), 200, np.uint8), tile=(64, 64), description=header, metadata=None)
        for side, name in ((128, "label"), (64, "macro")):
            black = np.zeros((side, side, 3), np.uint8)
            tiff.write(
                black, description=f"Aperio Image Library v12\n{name} 1x1", subfiletype=1, metadata=None
            )
    with open_slide(tmp_path / "a.svs") as slide:
        assert (slide.thumbnail(32) == 200).all()
        assert (len(slide.levels), slide.scanner, slide.spacing) == (1, "aperio", (0.5, 0.5))
        assert SECRET not in repr(vars(slide))


def test_size_past_the_limit_is_refused_from_the_header(tmp_path):
    path = write_slide(tmp_path / "a.tif", PIXELS)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for tag in ("ImageWidth", "ImageLength"):
            tiff.pages[0].tags[tag].overwrite(400_000)
    with pytest.raises(SlideError, match="past the limit"):
        open_slide(path)

    Image.fromarray(PIXELS).save(tmp_path / "a.jpg")
    data = (tmp_path / "a.jpg").read_bytes()
    (tmp_path / "a.jpg").write_bytes(data.replace(struct.pack(">2H", 300, 420), b"\xf0\x00" * 2, 1))
    with pytest.raises(SlideError, match="past the limit"):
        open_slide(tmp_path / "a.jpg")


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_pillows_own_size_limit_is_neither_applied_nor_changed(tmp_path, monkeypatch, name):
    Image.fromarray(PIXELS).save(tmp_path / name)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with open_slide(tmp_path / name) as slide:
        assert (slide.width, slide.height) == (420, 300)
        assert slide.thumbnail(32).mean() == pytest.approx(PIXELS.mean(), abs=2)
    assert Image.MAX_IMAGE_PIXELS == 100


def test_real_slides(shared):
    expected = {
        "breast-96dpi.tiff": None,
        "cmu-1-dicom": 0.499,
        "cmu-1-small-region.svs": 0.499,
        "fluorescence-dapi.ndpi": 0.228,
        "os-1-detail.ome.tif": 0.227,
        "tcga-jpeg2000-no-mpp.svs": None,
    }
    box = Box(700, 600, 400, 400)
    for path in find_slides(shared / "slides"):
        with open_slide(path) as slide:
            assert (slide.spacing and round(slide.spacing.x, 3)) == expected.pop(path.name)
            assert slide.fluorescence == path.name.startswith("fluorescence")
            assert slide.read_with_gaps(slide.bounds, (100, 100))[1] is None
            if path.name.endswith(".ome.tif"):
                reference = tifffile.imread(path)[600:1000, 700:1100]
            else:
                reference = openslide_image(min(path.iterdir()) if path.is_dir() else path, box)
            assert difference(slide.read(box, (400, 400)), reference) < 0.1
    assert not expected
