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

    The points are lined up along a space-filling curve, and that line is halved again and again.
    """
    if len(points) == 0:
        return np.arange(0)
    along_curve = np.argsort(_hilbert_distance(points), kind="stable")
    # The curve's halves and quarters meet at shared corners, so start the halving away from them.
    rank = np.roll(np.arange(len(points)), len(points) // 3)
    reversed_rank = np.zeros_like(rank)
    for bit in range(len(points).bit_length()):
        reversed_rank = reversed_rank << 1 | rank >> bit & 1
    return along_curve[np.argsort(reversed_rank)]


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
    return distance
