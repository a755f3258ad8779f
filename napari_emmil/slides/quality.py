"""What a cell holds, and the check that only full resolution can make."""

from collections.abc import Collection
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from napari_emmil.arrays import Pixels

FILTERS = ("pen", "blur", "blood", "edge")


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

    @property
    def title(self) -> str:  # type: ignore[override,unused-ignore]
        return _TITLES.get(self, self.name.capitalize())


_TITLES = {
    Quality.BLUR: "Out of focus",
    Quality.EDGE: "Coverslip edge or border",
    Quality.OUTSIDE: "Outside the region",
    Quality.ARTEFACT: "Marked as artefact",
}


def screen_patches(fine: Pixels, mpp: float, filters: Collection[str] = FILTERS) -> NDArray[np.uint8]:
    """`Quality.TISSUE` or `Quality.BLUR` for each of (n, S, S, 3) patches at `mpp` µm/px."""
    quality = np.full(len(fine), Quality.TISSUE, np.uint8)
    if "blur" in filters and len(fine):
        step = max(1, round(1 / mpp))
        lines = fine[:, ::8, ::step, 1].astype(np.float32)
        quality[np.diff(lines, 2).std(axis=(1, 2)) < 0.5] = Quality.BLUR
    return quality
