"""Whether one image shows nothing but tissue that another holds too.

The next section of a block has the same outline, and may hold a lesion that the first lacks. So the outline
only finds the place, and the cells themselves must agree. In doubt, two images are different.
"""

import math
from itertools import product

import cv2
import numpy as np

from napari_emmil.arrays import Floats
from napari_emmil.slides.formats.colour import GLASS
from napari_emmil.slides.formats.levels import read_area
from napari_emmil.slides.formats.source import Source, if_credible
from napari_emmil.slides.geometry import Box, Spacing

_OUTLINE_SIDE = 192  # samples
_MOST_OUTLINE_PIXELS = 32e6  # stored pixels; an image with no pyramid is compared where it lies
_MOST_OUTLINE_DIFFERENCE, _OTHER_SHADE = 35, 8  # grey levels
_CELL_UM = 4.0  # shows nuclei, and forgives a change of focus
_SPOT, _SPOTS_PER_SIDE = 48, 3
_LEAST_CORRELATION = 0.8
_TEXTURED = 3.0


class Likeness:
    """An image in µm. `assumed` stands in for a scale that it does not state."""

    def __init__(self, source: Source, assumed: Spacing | None) -> None:
        self._source, full = source, source.header.levels[0]
        self._spacing = if_credible(source.header.stated_spacing) or assumed or Spacing(0.5, 0.5)
        self._extent = full.width * self._spacing.x, full.height * self._spacing.y
        self._outlines: dict[float, Floats] = {}

    def repeats(self, other: "Likeness") -> bool:
        try:
            return self._repeats(other)
        except Exception:  # damage can make a codec raise anything
            return False

    def _repeats(self, other: "Likeness") -> bool:
        # A power of two, so that a few outlines serve all the pairs of a file.
        um = max(2.0 ** math.ceil(math.log2(max(*self._extent, *other._extent) / _OUTLINE_SIDE)), _CELL_UM)
        shares = (np.arange(_SPOTS_PER_SIDE) + 0.5) / _SPOTS_PER_SIDE
        if not (self._has_outline() and other._has_outline()):
            spots = [
                (float(x) * self._extent[0], float(y) * self._extent[1]) for x, y in product(shares, shares)
            ]
            return self._extent == other._extent and self._cells_agree(other, spots, (0, 0), 8 * _CELL_UM)

        own, theirs = self._outline(um), other._outline(um)
        down, across = (side // 2 + 1 for side in own.shape)
        glass = float(np.percentile(theirs, 99))
        theirs = np.pad(theirs, ((down, down), (across, across)), constant_values=glass)
        if any(np.less(theirs.shape, own.shape)):
            return False
        left, top = _peak(cv2.matchTemplate(theirs, own, cv2.TM_CCOEFF_NORMED))
        centre = left + (own.shape[1] - 1) / 2, top + (len(own) - 1) / 2
        if _differs_anywhere(own, np.asarray(cv2.getRectSubPix(theirs, own.shape[::-1], centre), np.float32)):
            return False
        darkness, spots = cv2.blur(own, (5, 5)), []
        rows, columns = (np.array_split(np.arange(side), _SPOTS_PER_SIDE) for side in own.shape)
        for ys, xs in product(rows, columns):
            x, y = cv2.minMaxLoc(darkness[np.ix_(ys, xs)])[2]
            spots.append(((xs[x] + 0.5) * um, (ys[y] + 0.5) * um))
        return self._cells_agree(other, spots, ((left - across) * um, (top - down) * um), 1.5 * um)

    def _cells_agree(
        self, other: "Likeness", spots: list[tuple[float, float]], shift: tuple[float, float], slack: float
    ) -> bool:
        um = max(_CELL_UM, *self._spacing, *other._spacing)
        side, margin = min(_SPOT, int(min(self._extent) / um)), math.ceil(slack / um) + 1
        matches = []
        for spot in spots:
            x, y = (
                max(0, min(at - side * um / 2, end - side * um))
                for at, end in zip(spot, self._extent, strict=True)
            )
            own = _detail(self._read(x, y, side, side, um))[2:-2, 2:-2]
            if own.std() > _TEXTURED:
                left, top, room = x + shift[0] - margin * um, y + shift[1] - margin * um, side + 2 * margin
                theirs = _detail(other._read(left, top, room, room, um))
                matches.append(cv2.matchTemplate(theirs, own, cv2.TM_CCOEFF_NORMED).max())
        return len(matches) > 1 and bool(np.quantile(matches, 0.25) > _LEAST_CORRELATION)

    def _has_outline(self) -> bool:
        smallest = self._source.header.levels[-1]
        return smallest.width * smallest.height <= _MOST_OUTLINE_PIXELS

    def _outline(self, um: float) -> Floats:
        if um not in self._outlines:
            width, height = (max(1, int(side / um)) for side in self._extent)
            self._outlines[um] = self._read(0, 0, width, height, um)
        return self._outlines[um]

    def _read(self, x: float, y: float, width: int, height: int, um: float) -> Floats:
        """Green, in `width` × `height` samples of `um`."""
        (across, down), levels = self._spacing, self._source.header.levels
        index = max((i for i, level in enumerate(levels) if level.step[0] * across <= um), default=0)
        box = Box(x / across, y / down, width * um / across, height * um / down)
        pixels = read_area(self._source, index, box, (2 * width, 2 * height))
        if pixels is None:
            return np.full((height, width), GLASS, np.float32)
        return np.asarray(
            cv2.resize(pixels[..., 1], (width, height), interpolation=cv2.INTER_AREA), np.float32
        )


def _peak(match: cv2.typing.MatLike) -> tuple[float, float]:
    """Its x and y, to a fraction of a sample."""
    x, y = cv2.minMaxLoc(match)[3]
    near = np.pad(match, 1, mode="reflect")[y : y + 3, x : x + 3]
    across, down = (float((a - c) / min(2 * (a - 2 * b + c), -1e-9)) for a, b, c in (near[1], near[:, 1]))
    return x + across, y + down


def _differs_anywhere(one: Floats, other: Floats) -> bool:
    """In shade, or by more than a slight shift would make of what shows there."""

    def local(values: Floats) -> Floats:
        return np.asarray(cv2.blur(values, (5, 5)), np.float32)

    first, second = (np.asarray(cv2.GaussianBlur(each, (0, 0), 1), np.float32) for each in (one, other))
    excess = second * (first.mean() / second.mean()) - first
    spread = np.sqrt(np.maximum(local(first**2) - local(first) ** 2, 0))
    differs = (np.abs(excess) > _MOST_OUTLINE_DIFFERENCE) | (
        np.sqrt(local(excess**2).clip(0)) > spread + _OTHER_SHADE
    )
    return bool(differs[4:-4, 4:-4].any())  # the rim of a scan never falls on the same sample twice


def _detail(green: Floats) -> Floats:
    """What is the size of nuclei. It is clipped, so that the edge of the tissue cannot outweigh them."""
    detail = cv2.GaussianBlur(green, (0, 0), 0.8) - cv2.GaussianBlur(green, (0, 0), 2.5)
    limit = 2 * np.quantile(np.abs(detail), 0.6) + _TEXTURED
    return np.asarray(detail.clip(-limit, limit), np.float32)
