"""Files from Zeiss's own writer. It has no JPEG XR and no pyramid, so those are patched into its files."""

import struct

import imagecodecs
import numpy as np
import pytest

from napari_emmil.errors import SlideError
from napari_emmil.slides.formats import choose
from napari_emmil.slides.geometry import Box
from napari_emmil.slides.slide import open_slide
from tests.slides.vendor_files import difference, reduced, section, whole

czi = pytest.importorskip("pylibCZIrw.czi")
PIXELS, OTHER = section(600, 720), section(300, 200, 1)
JPEG_XR = 4


def write(path, blocks, compression=None):
    with czi.create_czi(str(path), compression_options=compression) as file:
        for pixels, options in blocks:
            file.write(np.ascontiguousarray(pixels[..., ::-1]), **options)
        file.write_metadata(scale_x=0.25e-6, scale_y=0.25e-6)
    return path


def patch(path, blocks, steps):
    """Swap each uncompressed subblock for JPEG XR in place, and let it span `step` times its pixels."""
    data = bytearray(path.read_bytes())
    directory = data.index(b"ZISRAWDIRECTORY") + 32 + 128
    length = 32 + 20 * struct.unpack_from("<i", data, directory + 28)[0]
    for listed in range(directory, directory + length * len(blocks), length):
        segment = struct.unpack_from("<q", data, listed + 6)[0] + 32
        metadata, _, size = struct.unpack_from("<iiq", data, segment)
        start = segment + max(256, 16 + length) + metadata
        pixels, step = next((p, s) for (p, _), s in zip(blocks, steps, strict=True) if p.size == size)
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


@pytest.mark.parametrize("compression", [None, "zstd1:"])
def test_scenes_keep_their_places_on_the_glass(tmp_path, compression):
    blocks = [(PIXELS, {"location": (-500, 40)}), (OTHER, {"location": (700, 140), "scene": 1})]
    with open_slide(write(tmp_path / "a.czi", blocks, compression)) as slide:
        assert slide.scene_boxes == (Box(0, 0, 720, 600), Box(1200, 100, 200, 300))
        assert (slide.spacing, slide.fluorescence) == (pytest.approx((0.25, 0.25)), False)
        expected = np.full((600, 1400, 3), 255)
        expected[:, :720], expected[100:400, 1200:] = PIXELS, OTHER
        assert np.array_equal(whole(slide), expected)


@pytest.mark.parametrize("step", [2, 3])
def test_jpeg_xr_with_a_pyramid(tmp_path, step):
    blocks = [(PIXELS, {}), (reduced(PIXELS, step), {})]
    with open_slide(patch(write(tmp_path / "a.czi", blocks), blocks, (1, step))) as slide:
        assert [level.downsample for level in slide.levels] == [1, step]
        assert 0 < difference(whole(slide), PIXELS) < 2
        assert difference(slide.read(slide.bounds, (720 // step, 600 // step)), reduced(PIXELS, step)) < 2


def test_planes_of_deep_colour(tmp_path):
    planes = [OTHER, OTHER[::-1]]
    blocks = [((each * (4095 / 255)).astype(np.uint16), {"plane": {"Z": z}}) for z, each in enumerate(planes)]
    with open_slide(write(tmp_path / "a.czi", blocks), plane=1) as slide:
        assert slide.planes == 2
        assert np.array_equal(whole(slide), planes[1])


def test_grey_channels_are_fluorescence(tmp_path):
    blocks = [(OTHER[..., :1], {"plane": {"C": channel}}) for channel in range(2)]
    with open_slide(write(tmp_path / "a.czi", blocks)) as slide:
        assert slide.fluorescence
        assert slide.read_with_gaps(slide.bounds, (20, 30))[1] is None


def test_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(choose, "find_spec", lambda _: None)
    with pytest.raises(SlideError, match=r"Zeiss CZI.*`czi` extra"):
        open_slide(write(tmp_path / "a.czi", [(OTHER, {})]))
