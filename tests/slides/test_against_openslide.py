"""Files with the quirks of real writers, drawn at random: we must know whatever OpenSlide knows."""

import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

from napari_emmil.slides.formats.colour import on_glass
from napari_emmil.slides.geometry import Box
from napari_emmil.slides.slide import open_slide
from tests.slides.vendor_files import difference, jpeg, reduced, section, tiles_of, whole

APERIO = "Aperio Image Library v12\n|MPP = 0.5"
RGB, YCBCR = 2, 6


def without_marks(data):
    while data[3] >= 0xE0:
        data = data[:2] + data[4 + int.from_bytes(data[4:6]) :]
    return data


JPEGS = {
    "4:4:4": (YCBCR, jpeg),
    "4:2:0": (YCBCR, lambda tile: jpeg(tile, subsampling=2)),
    "no JFIF": (YCBCR, lambda tile: without_marks(jpeg(tile))),
    "progressive": (YCBCR, lambda tile: jpeg(tile, progressive=True)),
    "spare bytes": (YCBCR, lambda tile: jpeg(tile)[:-2] + bytes(40) + b"\xff\xd9"),
    "padding": (YCBCR, lambda tile: jpeg(tile) + bytes(33)),
    "comment": (YCBCR, lambda tile: jpeg(tile, comment="x" * 99)),
    "RGB": (RGB, lambda tile: jpeg(tile, keep_rgb=True)),
    "bare RGB": (RGB, lambda tile: without_marks(jpeg(tile, keep_rgb=True))),
    "RGB under JFIF": (RGB, lambda tile: jpeg(tile)[:20] + without_marks(jpeg(tile, keep_rgb=True))[2:]),
}
CODECS = {
    **{name: (7, *how) for name, how in JPEGS.items()},
    "deflate": (8, RGB, imagecodecs.zlib_encode),
    "LZW": (5, RGB, lambda tile: imagecodecs.lzw_encode(tile.tobytes())),
    "JPEG 2000": (33005, RGB, lambda tile: imagecodecs.jpeg2k_encode(tile, codecformat="J2K")),
}


def write(path, levels, codec, *, tile=64, empty=(), tags=lambda index: {}, **container):
    """`empty` holds (level, tile number)."""
    compression, photometric, encode = codec
    with tifffile.TiffWriter(path, **container) as tiff:
        for index, pixels in enumerate(levels):
            tiles = [
                b"" if (index, n) in empty else encode(each) for n, each in enumerate(tiles_of(pixels, tile))
            ]
            own = {"description": APERIO} if path.suffix == ".svs" else {"subfiletype": int(index > 0)}
            layout = {"shape": pixels.shape, "dtype": "u1", "tile": (tile, tile), "photometric": "rgb"}
            tiff.write(iter(tiles), compression=compression, metadata=None, **layout, **own | tags(index))
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for page in tiff.pages:
            page.tags["PhotometricInterpretation"].overwrite(photometric)
    return path


@pytest.mark.parametrize("seeds", [range(52), pytest.param(range(52, 520), marks=pytest.mark.slow)])
def test_we_give_openslides_pixels(tmp_path, seeds):
    for seed in seeds:
        rng, name = np.random.default_rng(seed), list(CODECS)[seed % len(CODECS)]
        is_aperio = name == "JPEG 2000" or rng.random() < 0.5
        steps, tile = [(1, 2), (1, 4), (1, 2, 4)][rng.integers(3)], int(rng.choice([48, 64, 128]))
        pixels = section(*4 * rng.integers(66, 100, 2), seed)
        # Only in Aperio's files does OpenSlide fill a reduced tile from below.
        empty = [(int(rng.integers(len(steps))), int(rng.integers(6))) for _ in range(2 * is_aperio)]
        path = write(
            tmp_path / f"{seed}.{'svs' if is_aperio else 'tif'}",
            [reduced(pixels, step) for step in steps],
            CODECS[name],
            tile=tile,
            empty=[each for each in empty if each != (0, 0)],
            **[{}, {"bigtiff": True}, {"bigtiff": True, "byteorder": ">"}][rng.integers(3)],
        )
        with (
            openslide.OpenSlide(path) as theirs,
            open_slide(path) as ours,
        ):
            assert [(level.width, level.height) for level in ours.levels] == list(theirs.level_dimensions), (
                seed
            )
            for level, size in enumerate(theirs.level_dimensions):
                expected = on_glass(theirs.read_region((0, 0), level, size))
                found, gaps = ours.read_with_gaps(ours.bounds, size)
                assert gaps is None, (seed, name)
                error = difference(found, expected)
                if empty and level:  # it fills a tile with a coarser filter than ours
                    full = on_glass(theirs.read_region((0, 0), 0, theirs.dimensions))
                    error = min(error, difference(found, reduced(full, steps[level])))
                assert error <= (2 if empty and level else 0.1), (seed, name, level)


PIXELS = section(512, 640)
WARNED = {
    "bytes in the header": lambda data: data.replace(b"\xff\xda", b"\0\0\0\xff\xda", 1),
    "new JFIF": lambda data: data[:11] + b"\x02" + data[12:],
    "no end mark": lambda data: data[:-2],
}


@pytest.mark.parametrize("quirk", WARNED)
def test_a_warning_with_no_pixel_lost_is_no_gap(tmp_path, quirk):
    codec = 7, YCBCR, lambda tile: WARNED[quirk](jpeg(tile))
    (tmp_path / "a.jpg").write_bytes(codec[2](PIXELS))
    for path in (write(tmp_path / "a.svs", [PIXELS], codec), tmp_path / "a.jpg"):
        with open_slide(path) as slide:
            assert difference(whole(slide), PIXELS) < 2
            assert difference(slide.read(slide.bounds, (320, 256)), reduced(PIXELS, 2)) < 2


@pytest.mark.parametrize("name", ["4:4:4", "4:2:0", "no JFIF", "RGB", "bare RGB", "RGB under JFIF"])
def test_a_wrong_colour_tag_gives_no_false_colours(tmp_path, name):
    photometric, encode = JPEGS[name]
    wrong = RGB + YCBCR - photometric if name != "RGB under JFIF" else RGB
    assert difference(whole(open_slide(write(tmp_path / "a.svs", [PIXELS], (7, wrong, encode)))), PIXELS) < 2


@pytest.mark.parametrize("name", ["a.svs", "a.tif"])
@pytest.mark.parametrize("empty", [[(2, 0)], [(2, 0), (1, 6)], [(1, 6)]])
def test_an_empty_reduced_tile_comes_from_the_finer_level(tmp_path, name, empty):
    levels = [reduced(PIXELS, step) for step in (1, 2, 4)]
    with open_slide(write(tmp_path / name, levels, CODECS["deflate"], empty=empty)) as slide:
        assert len(slide.levels) == 3
        for level in levels:
            assert difference(slide.read(slide.bounds, level.shape[1::-1]), level) < 0.2


def padded(pixels):
    return np.pad(pixels, [(0, -side % 128) for side in pixels.shape[:2]] + [(0, 0)], constant_values=255)


@pytest.mark.parametrize("shape", [(520, 520), (400, 650)])
@pytest.mark.parametrize(("is_stated", "subfiletype"), [(True, 1), (True, 0), (False, 1), (False, 0)])
def test_padded_levels_lie_on_their_tissue(tmp_path, shape, is_stated, subfiletype):
    pixels, steps = section(*shape), (1, 2, 4)

    def tags(index):
        per_cm = 2e4 / (steps[index] if is_stated else 1)
        return {
            "resolution": (per_cm, per_cm),
            "resolutionunit": "CENTIMETER",
            "subfiletype": subfiletype * (index > 0),
        }

    levels = [padded(reduced(pixels, step)) for step in steps]
    with open_slide(write(tmp_path / "a.tif", levels, CODECS["deflate"], tile=128, tags=tags)) as slide:
        assert slide.scenes == 1
        assert not is_stated or [level.downsample for level in slide.levels] == [1, 2, 4]
        for step in steps:
            found = slide.read(Box(0, 0, 400, 400), (400 // step,) * 2)
            assert difference(found, reduced(pixels[:400, :400], step)) < 1


FALSE_LEVELS = {
    "blank": lambda level: np.full_like(level, 255),
    "half blank": lambda level: np.where(np.arange(level.shape[1])[:, None] < 80, level, np.uint8(255)),
    "moved": lambda level: np.roll(level, 14, axis=1),
    "upside down": lambda level: level[::-1].copy(),
    "other colours": lambda level: level[..., [1, 0, 2]],
    "another slide": lambda level: reduced(section(512, 640, seed=1), 4),
}


@pytest.mark.parametrize("fault", FALSE_LEVELS)
def test_a_level_that_does_not_match_is_not_used(tmp_path, fault):
    truth = reduced(PIXELS, 4)
    levels = [PIXELS, FALSE_LEVELS[fault](truth), reduced(PIXELS, 8)]
    with open_slide(write(tmp_path / "a.svs", levels, CODECS["deflate"])) as slide:
        assert [level.downsample for level in slide.levels] == [1, 8]
        assert difference(slide.read(slide.bounds, (160, 128)), truth) < 1


@pytest.mark.parametrize("how", [Image.NEAREST, Image.BILINEAR, Image.LANCZOS])
def test_a_level_is_trusted_whatever_its_filter_and_quality(tmp_path, how):
    levels = [
        np.asarray(Image.fromarray(PIXELS).resize((640 // step, 512 // step), how)) for step in (1, 4, 16)
    ]
    codec = 7, YCBCR, lambda tile: jpeg(tile, quality=30, subsampling=2)
    assert len(open_slide(write(tmp_path / "a.svs", levels, codec)).levels) == 3


@pytest.mark.parametrize("false", ["blank", "moved"])
def test_a_level_is_judged_on_the_tissue_however_little_there_is(tmp_path, false):
    pixels = np.full((2048, 2048, 3), 243, np.uint8)
    pixels[:512, :512] = section(512, 512)
    truth = reduced(pixels, 2)
    level = np.full_like(truth, 243) if false == "blank" else np.roll(truth, 30, axis=1)
    with open_slide(write(tmp_path / "a.svs", [pixels, level], CODECS["deflate"])) as slide:
        assert difference(slide.read(slide.bounds, (1024, 1024)), truth) < 0.1
    assert len(open_slide(write(tmp_path / "b.svs", [pixels, truth], CODECS["deflate"])).levels) == 2
