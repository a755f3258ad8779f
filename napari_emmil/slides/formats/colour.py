"""From a file's samples to sRGB on glass."""

import io
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from napari_emmil.arrays import Floats, Pixels
from napari_emmil.slides.formats.source import UnsupportedError

GLASS = 255
_STAIN_COLOURS = np.array([(0, 0, 1), (0, 1, 0), (1, 0, 0), (1, 0, 1), (0, 1, 1), (1, 1, 0)], np.float32)


def on_glass(image: Image.Image) -> Pixels:
    """RGB, with glass showing through wherever the image is transparent."""
    if not image.has_transparency_data:
        return np.asarray(image.convert("RGB"))
    image = image.convert("RGBA")
    glass = Image.new("RGB", image.size, (GLASS,) * 3)
    glass.paste(image, mask=image)
    return np.asarray(glass)


def white_point(samples: NDArray[Any]) -> float:
    """The value of white: cameras of 10, 12 or 14 bits fill only part of a 16-bit sample."""
    brightest = float(np.nanmax(samples, initial=0))
    if samples.dtype.kind in "fb" and brightest < 2:
        return 1.0
    return float(2 ** max(8, int(brightest).bit_length()) - 1)


def find_white(tiles: Iterable[NDArray[Any]], *, is_colour: bool) -> Floats:
    """The value shown at full brightness, from a few tiles: one for colour, or else one for each channel."""
    samples = np.vstack([tile[::2, ::2].reshape(-1, tile.shape[-1]) for tile in tiles])
    if is_colour:
        return np.array(white_point(samples[:, :3]), np.float32)
    brightest = np.nanpercentile(samples, 99.9, axis=0)
    return np.where(brightest > 0, brightest, 1).astype(np.float32)


def looks_like_ycbcr(tiles: Iterable[NDArray[Any]]) -> bool:
    """For files that contradict themselves. Green varies as much as red does; Cb far less than Y."""
    samples = [tile[::4, ::4].reshape(-1, 3) for tile in tiles]
    if not samples:
        return False
    pooled = np.vstack(samples)
    (first, second, _), chroma = pooled.std(axis=0), pooled[:, 1:].mean(axis=0)
    return bool(second <= first / 2 + 1 and np.abs(chroma - 128).max() < 60)


def rgb_from_ycbcr(samples: Pixels) -> Pixels:
    return np.asarray(Image.frombytes("YCbCr", samples.shape[1::-1], samples.tobytes()).convert("RGB"))


def to_bytes(shares: Floats) -> Pixels:
    """0 to 1 as 0 to 255."""
    return np.asarray(np.rint(np.nan_to_num(shares).clip(0, 1) * 255), np.uint8)


def blend_channels(shares: Floats) -> Floats:
    """(..., channels) as RGB: one channel is grey, and several add up in blue, green, red and so on."""
    count = shares.shape[-1]
    colours = np.ones((1, 3), np.float32) if count == 1 else np.resize(_STAIN_COLOURS, (count, 3))
    return np.asarray(shares @ colours)


@lru_cache(maxsize=4)  # a scanner puts the same profile, of up to many megabytes, in every slide
def srgb_converter(profile: bytes) -> Callable[[Pixels], Pixels] | None:
    """Applies an ICC profile. None if it would change nothing, as with the common sRGB profile."""
    from PIL import ImageCms  # most slides have no profile, and need not wait for it

    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if source.profile.xcolor_space.strip() != "RGB":
            return None
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), "RGB", "RGB")
    except (OSError, ImageCms.PyCMSError) as error:
        raise UnsupportedError("its ICC colour profile is damaged. Copy or export it again") from error

    def convert(pixels: Pixels) -> Pixels:
        return np.asarray(transform.apply(Image.fromarray(pixels)))

    lattice = np.mgrid[:256:15, :256:15, :256:15].reshape(3, 1, -1).T
    return convert if np.abs(convert(lattice.astype(np.uint8)) - lattice).max() > 1 else None
