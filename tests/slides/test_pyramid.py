import gc

import dask.array as da
import numpy as np
import psutil
import pytest
import simplejpeg
import tifffile
from PIL import Image

from napari_emmil.slides import tiles
from napari_emmil.slides.formats import tile_codecs
from napari_emmil.slides.geometry import Box
from napari_emmil.slides.pyramid import lazy_pyramid
from napari_emmil.slides.slide import open_slide
from tests.slide_files import texture, write_slide
from tests.slides.vendor_files import difference

PIXELS = texture(703, 1203, grain=40)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_slide(tmp_path_factory.mktemp("pyramid") / "a.svs", PIXELS, downsamples=(1, 4))


def test_missing_levels_are_supplied_down_to_a_small_one(path):
    levels = lazy_pyramid(open_slide(path))
    assert [level.shape for level in levels] == [(703, 1203, 3), (352, 602, 3), (176, 301, 3)]
    for level in levels:
        assert isinstance(level, da.Array)
        reference = np.asarray(Image.fromarray(PIXELS).resize(level.shape[1::-1], Image.BOX))
        assert difference(np.asarray(level)[:-1, :-1], reference[:-1, :-1]) < 3


@pytest.mark.parametrize(
    "index",
    [
        np.s_[100:400, 900:],
        np.s_[-5:],
        np.s_[::7, 300:100:-3],
        np.s_[5, 6],
        np.s_[..., 1],
        np.s_[9:9],
        np.s_[:, :9, :2],
    ],
    ids=str,
)
def test_slicing_behaves_like_numpy(path, index):
    part = lazy_pyramid(open_slide(path))[0][10:, 20:][index]
    assert np.array_equal(np.asarray(part), PIXELS[10:, 20:][index])
    assert np.array_equal(part.compute(), PIXELS[10:, 20:][index])


def test_assignment_is_not_bypassed(path):
    level = lazy_pyramid(open_slide(path))[0]
    level[:5] = 0
    assert not np.asarray(level[:5, :5]).any()


def test_file_is_released_with_the_arrays(tmp_path):
    def is_open():
        gc.collect()
        return str(path.resolve()) in [file.path for file in psutil.Process().open_files()]

    path = write_slide(tmp_path / "a.svs", PIXELS[:64, :64])
    levels = lazy_pyramid(open_slide(path))
    assert is_open()
    del levels
    assert not is_open()


def test_tile_cache_is_bounded(path, monkeypatch):
    small = type(tiles._cache)(200_000, tiles._cache.getsizeof)
    monkeypatch.setattr(tiles, "_cache", small)
    assert np.array_equal(np.asarray(lazy_pyramid(open_slide(path))[0]), PIXELS)
    assert 0 < sum(tile.nbytes for tile in small.values()) <= 200_000


def test_one_level_giant_is_sketched_for_the_eye_but_read_whole_for_analysis(tmp_path, monkeypatch):
    count, tile = 128, 64
    dark, light = (simplejpeg.encode_jpeg(np.full((tile, tile, 3), grey, np.uint8)) for grey in (60, 240))
    encoded = (dark if index % count >= 96 else light for index in range(count**2))
    shape = (count * tile, count * tile, 3)
    tifffile.imwrite(
        tmp_path / "a.tif", encoded, shape=shape, dtype="u1", tile=(tile, tile), compression="jpeg"
    )
    decoded, decode = [], tile_codecs.decode_jpeg
    monkeypatch.setattr(tile_codecs, "decode_jpeg", lambda *args: decoded.append(1) or decode(*args))

    slide = open_slide(tmp_path / "a.tif")
    last = np.asarray(lazy_pyramid(slide)[-1])
    assert len(decoded) <= count**2 / 16
    assert (last[20:-20, 20:370] == 240).all()
    assert (last[20:-20, 400:-20] == 60).all()
    strip = slide.read(Box(0, 0, count * tile, 8 * tile), (count, 8))
    assert (strip[..., 0] == np.where(np.arange(count) >= 96, 60, 240)).all()


@pytest.mark.parametrize(
    "index", [np.s_[1], np.s_[:, 10:50, 20:], np.s_[-1, :9], np.s_[[1, 0]], np.s_[1:, 3]], ids=str
)
def test_planes_make_a_leading_axis(tmp_path, index):
    planes = np.stack([texture(150, 140, seed) for seed in range(2)])
    tifffile.imwrite(tmp_path / "a.ome.tif", planes, metadata={"axes": "ZYXS"})
    (level,) = lazy_pyramid(*(open_slide(tmp_path / "a.ome.tif", plane=plane) for plane in range(2)))
    assert np.array_equal(np.asarray(level[index]), planes[index])
    assert np.array_equal(level[index].compute(), planes[index])
