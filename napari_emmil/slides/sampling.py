"""Even samples of a slide's tissue, for training and for heatmaps that fill in."""

import numpy as np

from napari_emmil.arrays import Floats, Ints
from napari_emmil.slides.geometry import BLOCK_SPAN

_CURVE_BITS = 12  # the curve tells 4,096 positions apart along each axis


def sample_cells(cells: Ints, about: int) -> Ints:
    """Sorted indices into (n, 2) `cells`: the fewest whole blocks that hold `about` cells, spread evenly.

    Whole blocks give each cell neighbours to be smoothed with. A larger sample contains every smaller one.
    """
    if len(cells) <= about:
        return np.arange(len(cells))
    blocks, block_of_cell, sizes = np.unique(
        cells // BLOCK_SPAN, axis=0, return_inverse=True, return_counts=True
    )
    order = spread_order(blocks)
    needed = np.searchsorted(sizes[order].cumsum(), about) + 1
    return np.flatnonzero(np.isin(block_of_cell.ravel(), order[:needed]))


def spread_order(points: Ints | Floats) -> Ints:
    """A permutation of (m, 2) `points` of which every prefix is spread evenly over them.

    The points are lined up along a space-filling curve, which is halved again and again. Each stretch that
    has no point yet gives the one nearest to its middle.
    """
    if len(points) == 0:
        return np.arange(0)
    along_curve = np.argsort(_hilbert_distance(points), kind="stable")
    line, count = points[along_curve], len(points)
    order, turns = np.arange(0), np.zeros(1, int)
    while len(order) < count:
        stretch = np.arange(count) * len(turns) // count
        starts = np.flatnonzero(np.diff(stretch, prepend=-1))
        sizes = np.diff(starts, append=count)
        middles = np.add.reduceat(line, starts) / sizes[:, None]
        distance = np.linalg.norm(line - middles.repeat(sizes, axis=0), axis=1)
        nearest = np.lexsort((distance, stretch))[starts]
        new = nearest[~np.isin(stretch[nearest], stretch[order])]
        order = np.append(order, new[np.argsort(turns[stretch[new]])])
        # Every first half has its turn before any second half, so a round cut short is even too.
        turns = np.column_stack([turns, turns + len(turns)]).ravel()
    return along_curve[order]


def _hilbert_distance(points: Ints | Floats) -> Ints:
    offsets = points - points.min(axis=0)
    last = (1 << _CURVE_BITS) - 1
    x, y = (offsets / (offsets.max() or 1) * last).astype(np.int64).T
    distance = np.zeros_like(x)
    for bit in reversed(range(_CURVE_BITS)):
        right, upper = x >> bit & 1, y >> bit & 1
        distance = distance << 2 | (3 * right) ^ upper
        mirror = last * (right & ~upper)
        x, y = np.where(upper, x, y ^ mirror), np.where(upper, y, x ^ mirror)
    return np.asarray(distance)
