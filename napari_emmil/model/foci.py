"""A slide's foci: where they are, and how large."""

import math

import numpy as np
import shapely
from scipy.spatial.distance import pdist

from napari_emmil.arrays import Floats, Ints
from napari_emmil.slides.geometry import Grid
from napari_emmil.store.records import Record

MOST_FOCI = 50
_CORNERS = np.array([(0, 0), (0, 1), (1, 0), (1, 1)])


class LesionFocus(Record):
    """Touching locations that stand out as one class."""

    label: str
    cell: tuple[int, int]
    """The row and column of its most typical location."""
    locations: int
    area_mm2: float
    diameter_mm: float
    """The longest."""
    chance: float
    """That this much tissue without the class shows a focus as strong."""


def measure_foci(
    label: str, grid: Grid, cells: Ints, numbers: Ints, surprises: Floats, probabilities: Floats
) -> list[LesionFocus]:
    """Of the foci that `numbers` gives to the cells, in that order."""
    cell_mm = np.array([grid.cell_height * grid.spacing.y, grid.cell_width * grid.spacing.x]) / 1000
    foci = []
    for number in range(numbers.max() + 1):
        own, strengths = cells[numbers == number], surprises[numbers == number]
        hull = shapely.convex_hull(shapely.multipoints((own[:, None] + _CORNERS).reshape(-1, 2) * cell_mm))
        foci.append(
            LesionFocus(
                label=label,
                cell=own[probabilities[numbers == number].argmax()].tolist(),
                locations=len(own),
                area_mm2=len(own) * grid.cell_mm2,
                diameter_mm=pdist(shapely.get_coordinates(hull)).max(),
                chance=-math.expm1(-math.exp(-strengths.max())),
            )
        )
    return foci
