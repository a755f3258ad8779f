"""The order in which a slide's blocks are scored, so that a heatmap is useful before it is complete."""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from napari_emmil.arrays import Ints
from napari_emmil.slides.geometry import COARSE_SPAN, Box, Grid
from napari_emmil.slides.sampling import spread_order

Focus = Callable[[], Box | None]
"""Says what is on screen now."""

_SPREAD_BLOCKS = 64
_FEWEST_BLOCKS_FOR_A_GLIMPSE = 4


def unfocused() -> None:
    """The focus of work that nobody watches."""


def glimpses(grid: Grid, cells: Ints, blocks: list[Ints], focus: Focus, count: int) -> Iterator[Ints]:
    """A corner of each of the first blocks, to show early: a whole block can take a laptop seconds.

    They are scored again with their blocks, which keeps the result the same. A small slide has none.
    """
    if focus is not unfocused and len(blocks) >= _FEWEST_BLOCKS_FOR_A_GLIMPSE * count:
        for number in islice(block_order(grid, cells, blocks, focus), count):
            groups = cells[blocks[number]] // COARSE_SPAN
            yield blocks[number][(groups == groups[0]).all(axis=1)]


def block_order(grid: Grid, cells: Ints, blocks: list[Ints], focus: Focus) -> Iterator[int]:
    """Block numbers: those on screen, then a spread sample, then the rest in reading order.

    Neighbouring blocks share tiles, so reading order is the cheapest, and work that nobody watches keeps to
    it. `focus` is asked before every block.
    """
    if focus is unfocused:
        yield from range(len(blocks))
        return
    centres = np.array([grid.centres_from_cells(cells[block]).mean(axis=0) for block in blocks])
    reach = 2 * np.array([grid.cell_width, grid.cell_height])
    spread = spread_order(centres)
    waiting = np.ones(len(blocks), bool)
    usual = iter([*spread[:_SPREAD_BLOCKS], *range(len(blocks))])
    on_screen: Iterator[int] = iter(())
    last = None
    for _ in blocks:
        if (box := focus()) != last:
            last, on_screen = box, iter(())
            if box is not None:
                half = np.array([box.width, box.height]) / 2
                inside = (np.abs(centres - (box.x, box.y) - half) <= half + reach).all(axis=1)
                on_screen = iter(spread[inside[spread]])
        number = next(int(each) for source in (on_screen, usual) for each in source if waiting[each])
        waiting[number] = False
        yield number
