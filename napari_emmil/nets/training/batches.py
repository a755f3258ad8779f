"""An M step's patches at one scale, as shuffled batches, in bounded memory."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import islice

import numpy as np

from napari_emmil.arrays import Floats, Ints, Pixels
from napari_emmil.mil.bags import Lesson
from napari_emmil.nets.device import Device
from napari_emmil.nets.streams import stream_pool
from napari_emmil.nets.training.shared_readers import Readers, SharedReaders
from napari_emmil.slides.geometry import COARSE_SPAN
from napari_emmil.slides.patches import split_blocks

MEMORY_BYTES = 1536 * 2**20
"""The most that patches occupy. It is the same on every computer, because it shapes the shuffle."""
_HEARTBEAT_SECONDS = 0.25

Example = tuple[Pixels, Floats]
"""A patch with its margin, and its (classes,) weight for each label."""


@dataclass(frozen=True, eq=False)
class _Block:
    """Patches that are read together: a cell of each, and (n, classes) weights by label."""

    key: str
    cells: Ints
    targets: Floats


class Examples:
    """A coarse patch counts once, with the weights of all the cells that share it. Weights average 1."""

    def __init__(self, lessons: Sequence[Lesson], scale: int, classes: int, patch_size: int) -> None:
        self._scale = scale
        self._blocks = [block for lesson in lessons for block in _blocks_of(lesson, scale, classes)]
        self.count = sum(len(block.cells) for block in self._blocks)
        self._total_weight = sum(float(block.targets.sum()) for block in self._blocks)
        self._bytes = self.count * 3 * (1.25 * patch_size) ** 2

    def batches(
        self,
        readers: Readers,
        epochs: int,
        size: int,
        rng: np.random.Generator,
        device: Device,
        heartbeat: Callable[[], None],
    ) -> Generator[list[Example], None, None]:
        """Every patch once an epoch. `heartbeat` is called while reading keeps the caller waiting."""
        if self._bytes <= MEMORY_BYTES:
            windows, passes = [self._blocks], epochs
        else:  # one window is read while the one before it is learnt
            count = math.ceil(2 * self._bytes / MEMORY_BYTES)
            windows, passes = [window for _ in range(epochs) for window in self._deal(count, rng)], 1

        def shuffled(loaded: Iterator[list[Example]]) -> Iterator[Example]:
            for window in loaded:
                for _ in range(passes):
                    yield from (window[index] for index in rng.permutation(len(window)))

        with closing(self._load(windows, readers, device, heartbeat)) as loaded:
            examples = shuffled(loaded)
            while batch := list(islice(examples, size)):
                yield batch

    def _deal(self, count: int, rng: np.random.Generator) -> list[list[_Block]]:
        """Deal the blocks out like cards, by class and slide, so that each window gets its share of both."""
        slide_rank = {key: rng.random() for key in dict.fromkeys(block.key for block in self._blocks)}
        deck = sorted(
            self._blocks,
            key=lambda block: (block.targets.sum(0).argmax(), slide_rank[block.key], rng.random()),
        )
        return [deck[first::count] for first in rng.permutation(count)]

    def _load(
        self, windows: list[list[_Block]], readers: Readers, device: Device, heartbeat: Callable[[], None]
    ) -> Generator[list[Example], None, None]:
        with ExitStack() as opened, stream_pool(device) as pool:

            def start(window: list[_Block]) -> list[Future[list[Example]]]:
                slides = SharedReaders(readers, (block.key for block in window))
                opened.callback(slides.close)
                return [pool.submit(self._read, slides, block) for block in window]

            reading = start(windows[0])
            for following in [*windows[1:], []]:
                examples = []
                for block in reading:
                    while wait([block], _HEARTBEAT_SECONDS).not_done:
                        heartbeat()
                    examples += block.result()
                    heartbeat()
                reading = start(following)
                yield examples
                examples.clear()

    def _read(self, slides: SharedReaders, block: _Block) -> list[Example]:
        patches = slides.read(block.key, block.cells, margin=True, scales=[self._scale])
        targets = block.targets * (self.count / self._total_weight) * ~patches.unreadable[:, None]
        return [(patches.pixels[0][row], targets[cell]) for cell, row in enumerate(patches.index[0])]


def _blocks_of(lesson: Lesson, scale: int, classes: int) -> list[_Block]:
    if not len(lesson.instances):
        return []
    cells = lesson.bag.coords[lesson.instances]
    groups = cells // COARSE_SPAN if scale else cells
    _, first, patch_of_cell = np.unique(groups, axis=0, return_index=True, return_inverse=True)
    targets = np.zeros((len(first), classes), np.float32)
    np.add.at(targets, (patch_of_cell.ravel(), lesson.labels), lesson.weights)
    return [_Block(lesson.bag.key, cells[first[rows]], targets[rows]) for rows in split_blocks(cells[first])]
