import errno
import gc
import os
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import tifffile
from PIL import Image

from napari_emmil.errors import SlideError
from napari_emmil.slides.files import find_slides, slide_id
from napari_emmil.slides.geometry import Box, PatchGeometry
from napari_emmil.slides.patches import PatchReader
from napari_emmil.slides.slide import open_slide
from tests.slide_files import spoil_tile, texture, write_slide
from tests.slides.vendor_files import SECRET, difference, whole, write_dicom, write_leica

PIXELS = texture(384, 384)
ALL = Box(0, 0, 384, 384)


@pytest.mark.parametrize("compression", ["zlib", "jpeg", "jpeg2000"])
@pytest.mark.parametrize("side", [384, 192, 96])
def test_bad_tile_is_a_gap_and_the_rest_is_read(tmp_path, compression, side):
    path = write_slide(tmp_path / "a.svs", PIXELS, compression=compression)
    before = open_slide(path).read(ALL, (side, side))
    spoil_tile(path, 4)
    pixels, gaps = open_slide(path).read_with_gaps(ALL, (side, side))
    assert gaps[side // 3 : 2 * side // 3, side // 3 : 2 * side // 3].all()
    assert gaps.mean() < 0.12
    assert difference(pixels[~gaps], before[~gaps]) < 0.1
    assert np.ptp(pixels[side // 2, side // 2]) == 0


def test_jpeg_tile_that_ends_early_is_a_gap(tmp_path):
    path = write_slide(tmp_path / "a.svs", PIXELS, compression="jpeg")
    with tifffile.TiffFile(path) as tiff:
        middle = tiff.pages[0].dataoffsets[0] + tiff.pages[0].databytecounts[0] // 2
    with path.open("r+b") as file:
        file.seek(middle)
        file.write(b"\xff\xd9")
    assert open_slide(path).read_with_gaps(ALL, (384, 384))[1].sum() == 128 * 128


def test_only_cells_on_a_bad_tile_are_unreadable(tmp_path):
    path = write_slide(tmp_path / "a.tif", PIXELS, tile=64)
    spoil_tile(path, 7)
    cells = np.argwhere(np.ones((4, 4)))
    patches = PatchReader(open_slide(path), PatchGeometry(64, (0.5, 2))).read(cells)
    assert cells[patches.unreadable].tolist() == [[1, 1]]


def test_bad_tile_does_not_break_openslide_for_other_threads(tmp_path):
    path = write_leica(tmp_path / "a.scn", PIXELS, (0, 0), (512, 512))
    spoil_tile(path, 0, page=1)
    slide = open_slide(path)
    with ThreadPoolExecutor(4) as pool:
        for pixels, gaps in pool.map(lambda _: slide.read_with_gaps(ALL, (384, 384)), range(8)):
            assert gaps[:128, :128].all()
            assert gaps.sum() <= 256 * 256
            assert np.array_equal(pixels[~gaps], PIXELS[~gaps])


@pytest.mark.parametrize("opened_first", [False, True])
def test_truncated_file_is_read_as_far_as_it_goes(tmp_path, opened_first):
    path = write_slide(tmp_path / "a.svs", PIXELS, downsamples=(1, 4))
    slide = open_slide(path)
    os.truncate(path, path.stat().st_size // 2)
    pixels, gaps = (slide if opened_first else open_slide(path)).read_with_gaps(ALL, (384, 384))
    assert not gaps[:128].any()
    assert gaps[256:].all()
    assert np.array_equal(pixels[~gaps], PIXELS[~gaps])


def test_drive_that_goes_away_and_comes_back(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    slide = open_slide(write_slide(tmp_path / "a.svs", PIXELS))
    with monkeypatch.context() as gone:
        gone.setattr(tifffile.FileHandle, "read", fail)
        assert slide.read_with_gaps(ALL, (384, 384))[1].all()
    assert np.array_equal(whole(slide), PIXELS)


def test_closed_slide_is_an_error_and_not_a_gap(tmp_path):
    with open_slide(write_slide(tmp_path / "a.svs", PIXELS)) as slide:
        whole(slide)
    with pytest.raises(SlideError, match="closed"):
        whole(slide)


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "no such file"), ("", "not a slide"), (SECRET, "damaged")]
)
def test_refusal_names_the_file_and_quotes_nothing_from_it(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "a.svs").write_text(content)
    with pytest.raises(SlideError, match=rf"a\.svs.*{cause}") as caught:
        open_slide(tmp_path / "a.svs")
    assert SECRET[:4] not in str(caught.value)


@pytest.fixture(scope="module")
def every_format(tmp_path_factory):
    folder, pixels = tmp_path_factory.mktemp("formats"), PIXELS[:256, :256]
    for compression in ("zlib", "jpeg", "jpeg2000"):
        write_slide(folder / f"{compression}.svs", pixels, downsamples=(1, 4), compression=compression)
    for name in ("a.png", "a.jpg", "a.tif"):
        Image.fromarray(pixels).save(folder / name)
    tifffile.imwrite(
        folder / "a.ome.tif", np.stack([pixels] * 2), compression="lzw", metadata={"axes": "ZYXS"}
    )
    write_leica(folder / "a.scn", pixels, (10, 10), (300, 300))
    write_dicom(folder, pixels)
    return find_slides(folder)


@pytest.mark.parametrize("seeds", [range(27), pytest.param(range(27, 600), marks=pytest.mark.slow)])
def test_damaged_copies_give_a_refusal_or_pixels(tmp_path, every_format, seeds, capfd):
    outcomes = set()
    for seed in seeds:
        rng, original = np.random.default_rng(seed), every_format[seed % len(every_format)]
        data = np.fromfile(original, np.uint8)
        kind = seed // len(every_format) % 3
        if kind == 0:
            data = data[: int(len(data) ** rng.uniform(0.3, 1))]
        else:  # the structure is at the ends
            data[rng.integers(*((0, 400), (-800, len(data)))[kind - 1], 6)] = rng.integers(0, 256, 6)
        data.tofile(path := tmp_path / original.name)
        assert slide_id(path)
        try:
            slide = open_slide(path)
        except SlideError:
            outcomes.add("refused")
            continue
        with slide:
            assert slide.thumbnail(64).shape[2] == 3
            outcomes.add("read" if slide.read_with_gaps(ALL, (192, 192))[1] is None else "gaps")
    assert outcomes == {"refused", "read", "gaps"}
    assert "Traceback" not in capfd.readouterr().err


def test_200_slides_leave_memory_and_open_files_flat(every_format):
    def visit(count):
        for turn in range(count):
            with open_slide(every_format[turn % len(every_format)]) as slide:
                slide.read(Box(0, 0, 100, 100), (100, 100))
        gc.collect()
        return tracemalloc.get_traced_memory()[0], process.memory_info().rss, len(process.open_files())

    process = psutil.Process()
    tracemalloc.start()
    try:
        before, after = visit(2 * len(every_format)), visit(200)
    finally:
        tracemalloc.stop()
    allocated, resident, files = np.subtract(after, before)
    assert allocated < 1e6  # one leaked tile for each slide would be 10 MB or more
    assert resident < 50e6
    assert files <= 0
