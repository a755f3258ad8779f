"""Tiny slide files for tests."""

from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

APERIO_JPEG2000_RGB = 33005


def texture(height, width, seed=0, grain=6):
    """Smooth random pink and purple, with features about `grain` pixels wide."""
    coarse = np.random.default_rng(seed).uniform(size=(height // grain + 2, width // grain + 2))
    shade = np.asarray(Image.fromarray(coarse.astype(np.float32)).resize((width, height), Image.BICUBIC))
    pink, purple = np.array([235, 160, 200]), np.array([90, 40, 130])
    return (pink + shade.clip(0, 1)[..., None] * (purple - pink)).astype(np.uint8)


def write_slide(path, pixels, mpp=0.5, downsamples=(1,), *, compression="zlib", tile=128, icc=None):
    """Write (height, width, 3) pixels as a tiled pyramid, and return its path.

    `mpp` is a number, an (x, y) pair or None. A name that ends in .svs gets Aperio's layout. `compression`
    is "zlib" (lossless), "jpeg" or, for .svs, "jpeg2000". A level has `size // downsample` pixels, so
    OpenSlide's downsample is fractional unless that divides evenly.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(pixels)
    spacing = None if mpp is None else np.broadcast_to(mpp, 2)
    codec = {
        "zlib": {"compression": "zlib", "compressionargs": {"level": 1}},
        "jpeg": {"compression": "jpeg", "compressionargs": {"level": 95}, "subsampling": (1, 1)},
        "jpeg2000": {"compression": APERIO_JPEG2000_RGB, "compressionargs": {"codecformat": "J2K"}},
    }[compression]
    with tifffile.TiffWriter(path) as tiff:
        for downsample in downsamples:
            size = (int(image.width // downsample), int(image.height // downsample))
            if path.suffix.lower() == ".svs":
                scale = "" if spacing is None else f"|MPP = {spacing[0]}"
                tags = {"description": f"Aperio Image Library v12\n{image.width}x{image.height}{scale}"}
            else:
                tags = {"subfiletype": int(downsample > 1)}
                if spacing is not None:
                    tags |= {"resolution": tuple(1e4 / spacing / downsample), "resolutionunit": "CENTIMETER"}
            kept = (0, 0, size[0] * downsample, size[1] * downsample)  # as scanners do
            level = np.asarray(image.resize(size, Image.BOX, kept))
            tiff.write(
                level, tile=(tile, tile), photometric="rgb", metadata=None, iccprofile=icc, **codec, **tags
            )
    return path


def write_scenes(path, *scenes, mpp=1.0):
    """One plain TIFF with a page for each of the pixel arrays."""
    scale = {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "CENTIMETER"}
    with tifffile.TiffWriter(path) as tiff:
        for pixels in scenes:
            tiff.write(pixels, tile=(128, 128), metadata=None, **scale)
    return path


def spoil_tile(path, index, page=0):
    """Overwrite the start of one tile, counted in reading order, so that it cannot be decoded."""
    with tifffile.TiffFile(path) as tiff:
        offset, count = tiff.pages[page].dataoffsets[index], tiff.pages[page].databytecounts[index]
    with Path(path).open("r+b") as file:
        file.seek(offset)
        file.write(bytes(min(count, 64)))
