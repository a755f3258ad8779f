"""What covers each cell, judged from the colour and texture of an overview.

Both stains absorb green most, so H&E tissue of any strength has green as its darkest channel. Ink, dirt and
borders do not, or else are far smoother than tissue. Colours here are relative to glass, which is 255.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_emmil.arrays import Floats, Mask, Pixels
from napari_emmil.slides.tissue.overview import Overview, share_by_cell

_TEXTURE_UM = 8.0  # how far to look for contrast
_FAT_CELL_RADIUS_UM = 50.0
_STRIP_SAMPLES = 1 << 19  # keeps the intermediate arrays in the processor's cache


class Shares(NamedTuple):
    """The share of each cell that a material covers, as (rows, columns)."""

    stained: Floats
    tissue: Floats
    """Stained, or a gap as small as a fat cell within what is stained."""
    blood: Floats
    smooth_red: Floats
    """Red ink, or blood whose cells have burst."""
    ink: Floats
    """Blue or green."""
    maybe_ink: Floats
    """A textured blue: ink over tissue, or nuclei with very little eosin."""
    textured_ink: Floats
    """The part of `ink` that has the texture of tissue, as a green or blue stain has."""
    black: Floats
    grey: Floats
    textured_neutral: Floats
    """The part of `black` and `grey` that has the texture of tissue."""


def measure_materials(overview: Overview) -> Shares:
    gain = np.rint(128 * 255 / overview.glass_colour).astype(np.uint16)
    near, far = (max(1, round(um / overview.sample_um)) for um in (_TEXTURE_UM, _FAT_CELL_RADIUS_UM))
    height, width = overview.pixels.shape[:2]
    margin = near + 2 * far
    step = overview.side * -(-max(_STRIP_SAMPLES // width, 4 * margin) // overview.side)
    strips = []
    for top in range(0, height, step):
        above = min(top, margin)
        masks = _classify(overview.pixels[top - above : top + step + margin], gain, near, far)
        strips.append([share_by_cell(mask[above : above + step], overview.side) for mask in masks])
    return Shares(*np.concatenate(strips, axis=1))


def _classify(pixels: Pixels, gain: NDArray[np.uint16], near: int, far: int) -> tuple[Mask, ...]:
    """One mask for each field of `Shares`."""
    red, green, blue = ((pixels[..., c] * gain[c] >> 7).view(np.int16).clip(max=255) for c in range(3))
    brightest = np.maximum(np.maximum(red, green), blue)
    chroma = brightest - np.minimum(np.minimum(red, green), blue)
    redness, blueness = red - green, blue - green
    magenta = redness + blueness
    grey_level = ((red + 2 * green + blue) >> 2).astype(np.uint8)
    lightest_near = _sweep(np.maximum, grey_level, near)
    contrast = lightest_near - _sweep(np.minimum, grey_level, near)

    colourless = chroma <= 6 + (brightest >> 4)
    black = (brightest < 100) & (colourless | (chroma <= 22) & (contrast <= 10))
    grey = colourless & (brightest < 190) & ~black

    bluish = (blue - red > 45) & (6 * redness <= blueness)
    greenish = (redness < -15) & (-4 * redness > blue - red)
    smooth_red = (redness > 110) & (5 * blueness < 2 * redness) & (contrast <= 8)
    ink = (greenish | bluish & (contrast <= 12)) & ~black

    strong = (magenta >= 55) | (grey_level < 200) & (chroma > 30)
    pale = (magenta >= 14) & (contrast >= 4)
    membrane = (magenta >= 3) & (lightest_near - grey_level >= 8)
    clean = ~(black | grey | ink | smooth_red)
    stained = (strong | pale | membrane) & clean
    grown = _sweep(np.maximum, np.pad(stained, far), far)
    tissue = _sweep(np.minimum, grown, far)[far:-far, far:-far] & clean
    # Eosin, however strong, lets more blue through than haemoglobin does.
    blood = stained & (redness > 80) & (2 * redness > red) & (6 * blueness < redness)
    textured = contrast > 12
    inks = smooth_red, ink, bluish & clean, ink & textured
    return stained, tissue, blood, *inks, black, grey, (black | grey) & textured


def _sweep(extreme: np.ufunc, values: NDArray[Any], radius: int) -> NDArray[Any]:
    """The maximum or minimum within a square. Shifted slices are much faster than scipy's filters."""
    for axis in (0, 1):
        reach = 0
        while reach < radius:
            shift = min(reach + 1, radius - reach)
            source, values = values.swapaxes(0, axis), values.copy()
            target = values.swapaxes(0, axis)
            extreme(target[shift:], source[:-shift], out=target[shift:])
            extreme(target[:-shift], source[shift:], out=target[:-shift])
            reach += shift
    return values
