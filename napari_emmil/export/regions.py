"""Cells that share a side and a value, merged into valid polygons."""

import numpy as np
import shapely
from numpy.typing import NDArray
from skimage.measure import label

from napari_emmil.arrays import Ints


def merge_cells(cells: Ints, values: Ints) -> tuple[NDArray[np.object_], Ints]:
    """The polygons, with (column, row) corners, and which of them holds each of (n, 2) cells."""
    if not len(cells):
        return np.empty(0, object), np.empty(0, int)
    places = tuple(cells.T + 1)  # an empty frame around the image closes every outline
    image = np.zeros(cells.max(axis=0) + 3, np.int32)
    image[places] = values + 1
    regions = label(image, connectivity=1)  # type: ignore[no-untyped-call]
    # Tracing borders costs by their length, where a union of squares would cost by the area.
    borders = np.concatenate([_borders(regions), _borders(regions.T)[..., ::-1]])
    faces = shapely.get_parts(shapely.polygonize(shapely.linestrings(borders)))
    columns, rows = shapely.get_coordinates(shapely.point_on_surface(faces)).astype(int).T
    owners = regions[rows + 1, columns + 1]
    polygons = np.empty(regions.max() + 1, object)
    polygons[owners] = faces
    return shapely.orient_polygons(shapely.simplify(polygons[1:], 0)), regions[places] - 1


def _borders(regions: Ints) -> Ints:
    """(m, 2 ends, x and y) level stretches between two regions, broken wherever another border meets them."""
    above, below = regions[:-1], regions[1:]
    differs = above != below
    changes = (above[:, 1:] != above[:, :-1]) | (below[:, 1:] != below[:, :-1])
    y, starts = np.nonzero(changes & differs[:, 1:])
    _, stops = np.nonzero(changes & differs[:, :-1])
    return np.stack([starts, y, stops, y], axis=1).reshape(-1, 2, 2)
