"""Files from Zeiss's own writer. It has no JPEG XR and no pyramid, so those are patched into its files."""

import struct

import imagecodecs
import numpy as np
import pytest

from napari_emmil.errors import SlideError
from napari_emmil.slides.formats.czi_source import CziSource
from napari_emmil.slides.geometry import Box
from napari_emmil.slides.slide import open_slide
from tests.slides.czi.write import FOLDER, LARGE, SMALL, thinned
from tests.slides.vendor_files import difference, whole

JPEG_XR = 4


def patch(source, path, blocks, steps):
    """Swap each uncompressed subblock for JPEG XR in place, and let it span `step` times its pixels."""
    data = bytearray(source.read_bytes())
    directory = data.index(b"ZISRAWDIRECTORY") + 32 + 128
    length = 32 + 20 * struct.unpack_from("<i", data, directory + 28)[0]
    for listed in range(directory, directory + length * len(blocks), length):
        segment = struct.unpack_from("<q", data, listed + 6)[0] + 32
        metadata, _, size = struct.unpack_from("<iiq", data, segment)
        start = segment + max(256, 16 + length) + metadata
        pixels, step = next((p, s) for p, s in zip(blocks, steps, strict=True) if p.size == size)
        stream = imagecodecs.jpegxr_encode(pixels, level=0.95)
        stream = stream.replace(b"\x76\x8d\xc9\x0d", b"\x76\x8d\xc9\x0c")  # marked BGR, as Zeiss has it
        data[start : start + len(stream)] = stream
        struct.pack_into("<q", data, segment + 8, len(stream))
        for entry in (listed, segment + 16):
            struct.pack_into("<i", data, entry + 18, JPEG_XR)
            for at in range(entry + 32, entry + length, 20):
                if data[at : at + 1] in b"XY":
                    struct.pack_into("<i", data, at + 8, step * struct.unpack_from("<i", data, at + 16)[0])
    path.write_bytes(data)
    return path


def on_glass(x, y):
    pixels = np.full((max(96, y + 60), x + 42, 3), 255, np.uint8)
    pixels[:96, :120], pixels[y : y + 60, x:] = LARGE[:, : x + 42], SMALL
    return pixels


def read_whole(source):
    """As this reader gives it, even where OpenSlide would take the file."""
    level = source.header.levels[0]
    rows, columns = (range(-(-side // 512)) for side in (level.height, level.width))
    tiles = np.vstack(
        [np.hstack([source.read_tile(0, row, column, 1) for column in columns]) for row in rows]
    )
    source.close()
    return tiles[: level.height, : level.width]


def test_scenes_keep_their_places_on_the_glass():
    with open_slide(FOLDER / "scenes.czi") as slide:
        assert slide.scene_boxes == (Box(0, 0, 120, 96), Box(500, 480, 42, 60))
        assert (slide.spacing, slide.fluorescence) == (pytest.approx((0.25, 0.25)), False)
        assert np.array_equal(whole(slide), on_glass(500, 480))
    assert np.array_equal(read_whole(CziSource(FOLDER / "scenes.czi", 0)), on_glass(500, 480))


def test_a_later_field_lies_on_top():
    assert np.array_equal(read_whole(CziSource(FOLDER / "mosaic.czi", 0)), on_glass(100, 10))


@pytest.mark.parametrize("step", [2, 3])
def test_jpeg_xr_with_a_pyramid_that_one_scene_lacks(tmp_path, step):
    blocks = [LARGE, thinned(LARGE, step), SMALL]
    path = patch(FOLDER / f"layers-{step}.czi", tmp_path / "a.czi", blocks, (1, step, 1))
    with open_slide(path) as slide:
        assert [level.downsample for level in slide.levels] == [1, step]
        assert 0 < difference(whole(slide)[:96], LARGE) < 2
        assert difference(slide.read(Box(0, 0, 120, 96), (120 // step, 96 // step)), blocks[1]) < 2
        assert (
            difference(slide.read(Box(0, 522, 42, 54), (42 // step, 54 // step)), thinned(SMALL[2:56], step))
            < 4
        )


def test_tissue_in_another_file_does_not_pass_for_glass(tmp_path):
    data = bytearray((FOLDER / "planes.czi").read_bytes())
    struct.pack_into("<i", data, data.index(b"ZISRAWDIRECTORY") + 32 + 128 + 14, 1)
    (tmp_path / "a.czi").write_bytes(data)
    with pytest.raises(SlideError, match="spread over several files"):
        open_slide(tmp_path / "a.czi")


def test_planes_of_deep_colour():
    expected = SMALL[::-1].copy()
    expected[:20, :20] = 255
    with open_slide(FOLDER / "planes.czi", plane=1) as slide:
        assert slide.planes == 2
        assert np.array_equal(whole(slide), expected)


def test_grey_channels_are_fluorescence():
    with open_slide(FOLDER / "channels.czi") as slide:
        assert slide.fluorescence
        assert slide.read_with_gaps(slide.bounds, (20, 30))[1] is None
