"""What embedding a slide reports beside plain progress."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_emmil.arrays import Floats, Ints
from napari_emmil.progress import Event
from napari_emmil.slides.geometry import Grid


@dataclass(frozen=True, eq=False)
class TissueFound(Event):
    """The cells that are about to be scored. Some may yet turn out blurred or unreadable."""

    grid: Grid
    quality: NDArray[np.uint8]
    cells: Ints


@dataclass(frozen=True, eq=False)
class CellsScored(Event):
    indices: Ints
    """Rows of `TissueFound.cells`. The first few may come again with their whole blocks."""
    probabilities: Floats
    """(len(indices), patch classes)"""
