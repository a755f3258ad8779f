"""A healthy file that cannot be read is found, and named for what it is."""

import os

import numpy as np
import pytest
import tifffile
from PIL import Image

from napari_emmil.errors import SlideError
from napari_emmil.slides.files import expand_slides, find_slides, why_skipped
from napari_emmil.slides.slide import open_slide
from tests.slide_files import texture, write_slide

PIXELS = texture(128, 256)


def refusal(path):
    with pytest.raises(SlideError) as caught:
        open_slide(path, mpp=0.5)
    assert str(caught.value).startswith(str(path))
    return str(caught.value).removeprefix(str(path))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("a.iSyntax", "Philips iSyntax"),
        ("a.kfb", "KFBIO"),
        ("a.vsi", "Olympus VSI"),
        ("a.mrxs", "preview of a MIRAX slide, whose scan is in the folder a,"),
        ("a.svs.gz", "Unpack"),
        ("a.svs.partial", "not finished"),
    ],
)
@pytest.mark.parametrize("content", ["JPEG", "TIFF"])
def test_a_preview_is_never_taken_for_its_slide(tmp_path, name, cause, content):
    Image.fromarray(PIXELS).save(tmp_path / name, content)
    assert find_slides(tmp_path) == [tmp_path / name]
    assert cause in refusal(tmp_path / name)
    assert "damaged" not in refusal(tmp_path / name)
    assert cause in why_skipped(tmp_path / name)


@pytest.mark.parametrize(
    ("mark", "cause"), [("a/Slidedat.ini", "a.mrxs"), ("a.zarr/.zgroup", "no OME-Zarr image")]
)
def test_a_folder_that_is_part_of_a_slide_is_named(tmp_path, mark, cause):
    (folder := (tmp_path / mark).parent).mkdir()
    (tmp_path / mark).write_text('{"zarr_format": 2}')
    assert expand_slides([tmp_path]) == [folder]
    assert cause in why_skipped(folder)


def test_folders_that_cannot_be_searched_are_listed(tmp_path, monkeypatch):
    sound, locked = write_slide(tmp_path / "a.svs", PIXELS), tmp_path / "sub" / "locked"
    write_slide(locked / "b.svs", PIXELS)
    (tmp_path / "away").symlink_to(tmp_path / "unmounted")
    access = os.access  # permissions mean nothing to root, who may run the tests
    monkeypatch.setattr(os, "access", lambda path, mode: path != locked and access(path, mode))
    assert expand_slides([tmp_path]) == [sound, tmp_path / "away", locked]
    assert why_skipped(sound) is None
    assert "drive" in why_skipped(tmp_path / "away")
    assert "permissions" in why_skipped(locked)


def test_a_scanners_variant_is_not_called_damaged_unless_it_is(tmp_path):
    joint = """<TileJointInfo FlagJoined="1" Confidence="9" Direction="LEFT"
    Tile1="1" Tile2="2" OverlapX="0" OverlapY="0"/>"""
    scan = '<iScan Magnification="20" ScanRes="0.5"/>'
    stitching = f"""<EncodeInfo Ver="2"><SlideInfo>{scan}</SlideInfo><SlideStitchInfo>
    <ImageInfo AOIScanned="1" Width="128" Height="128" NumRows="1" NumCols="2" Pos-X="0" Pos-Y="0">{joint}
    </ImageInfo></SlideStitchInfo><AoiOrigin><AOI0 OriginX="0" OriginY="0"/></AoiOrigin></EncodeInfo>"""
    with tifffile.TiffWriter(path := tmp_path / "a.bif") as tiff:
        for description, xml in (("Label Image", scan), ("level=0 mag=20 quality=90", stitching)):
            tags = [(700, "B", len(xml), xml.encode(), True)]
            tiff.write(PIXELS, tile=(128, 128), description=description, metadata=None, extratags=tags)
    assert "variant of the Ventana BIF format" in refusal(path)
    os.truncate(path, path.stat().st_size - 1000)
    assert "damaged" in refusal(path)


def test_rare_colour_space_is_named(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((64, 64, 4), np.uint8), photometric="separated")
    assert "rare colour space" in refusal(tmp_path / "a.tif")
