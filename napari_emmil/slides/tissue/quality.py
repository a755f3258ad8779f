"""What a cell holds, and the check that only full resolution can make."""

from collections.abc import Collection
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from napari_emmil.arrays import Floats, Pixels

FILTERS = ("pen", "blur", "blood", "edge")

_DETAIL_UM = 2.0
_LINES = 12  # rows, and as many columns, that stand for a patch
# In grey levels: what a camera's noise alone gives, and what is plainly visible.
_NOISE = 3.0
_CLEAR_DETAIL = 14.0


class Quality(IntEnum):
    """Why a cell is analysed or left out. The values are stored in results."""

    GLASS = 0
    TISSUE = 1
    PEN = 2
    BLUR = 3
    BLOOD = 4
    EDGE = 5
    UNREADABLE = 6
    OUTSIDE = 7
    ARTEFACT = 8
    RULED_OUT = 9

    @property
    def title(self) -> str:  # type: ignore[override,unused-ignore]
        return _TITLES.get(self, self.name.capitalize())


_TITLES = {
    Quality.BLUR: "Out of focus",
    Quality.EDGE: "Coverslip edge or border",
    Quality.OUTSIDE: "Outside the region",
    Quality.ARTEFACT: "Marked as artefact",
    Quality.RULED_OUT: "Look-alikes of marks",
}


def screen_patches(fine: Pixels, mpp: float, filters: Collection[str] = FILTERS) -> NDArray[np.uint8]:
    """`Quality.TISSUE` or `Quality.BLUR` for each of (n, S, S, 3) patches at `mpp` µm/px.

    A blurred patch has structure at 8 µm but next to none at 2 µm. One that is merely pale lacks both alike.
    Patches too coarse or too small to show both sizes pass.
    """
    quality = np.full(len(fine), Quality.TISSUE, np.uint8)
    lag, size = round(_DETAIL_UM / mpp), fine.shape[1]
    if "blur" not in filters or mpp > _DETAIL_UM or size < 10 * lag:
        return quality
    every = max(1, size // _LINES)
    green, chosen = fine[..., 1], slice(every // 2, None, every)
    lines = np.concatenate([green[:, chosen], green[:, :, chosen].swapaxes(1, 2)], axis=1, dtype=np.float32)
    detail, structure = _curvature(lines, lag), _curvature(lines, 4 * lag)
    limit = np.minimum(np.hypot(0.3 * structure, _NOISE), 0.75 * structure)
    quality[(structure > _NOISE) & (detail < np.minimum(limit, _CLEAR_DETAIL))] = Quality.BLUR
    return quality


def _curvature(lines: Floats, lag: int) -> Floats:
    """Each patch's root mean square second difference, over `lag` pixels along its (n, lines, S) lines."""
    bend = lines[..., 2 * lag :] + lines[..., : -2 * lag] - 2 * lines[..., lag:-lag]
    return np.asarray(np.sqrt(np.square(bend).mean(axis=(1, 2))))
