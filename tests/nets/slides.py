"""Slides in memory, whose patches are known without reading a file."""

from contextlib import contextmanager

import numpy as np

from napari_emmil.mil.bags import Bag, Lesson
from napari_emmil.nets.training.pixel_learner import PixelLearner
from napari_emmil.slides.geometry import PatchGeometry
from napari_emmil.slides.patches import Patches
from tests.slide_files import texture


class Slides:
    """Class 0 has a fine grain and class 1 a coarse one, in the same colours. Call it to open a slide."""

    def __init__(self, size=24, count=4, side=4, scales=1):
        self.geometry = PatchGeometry(size, (0.5, 2.0)[:scales])
        cells = np.argwhere(np.ones((side, side)))
        self.bags = [Bag(str(number), cells, number % 2, str(number)) for number in range(count)]
        self.unreadable, self.reads = set(), []
        self.open = self.most_open = 0

    def lessons(self):
        rows = np.arange(len(self.bags[0].coords))
        return [Lesson(bag, rows, np.full(len(rows), bag.label), np.ones(len(rows))) for bag in self.bags]

    def learner(self, device, **options):
        return PixelLearner(
            self, self.geometry, 2, device=device, **{"epochs": 2, "rounds": 2, "seed": 0} | options
        )

    @contextmanager
    def __call__(self, key):
        self.open += 1
        self.most_open = max(self.most_open, self.open)
        try:
            yield _Reader(self, int(key))
        finally:
            self.open -= 1


class _Reader:
    def __init__(self, slides, number):
        self._slides, self._number = slides, number

    def read(self, cells, *, margin=False, scales=None):
        geometry = self._slides.geometry
        side = geometry.size * 5 // 4 if margin else geometry.size
        pixels, index = [], []
        for scale in range(len(geometry.mpp)) if scales is None else scales:
            groups, rows = np.unique(cells // (scale + 1), axis=0, return_inverse=True)
            seeds = [(self._number, scale, *group) for group in groups.tolist()]
            self._slides.reads += seeds
            pixels.append(np.stack([texture(side, side, seed, (2, 8)[self._number % 2]) for seed in seeds]))
            for patch, seed in zip(pixels[-1], seeds, strict=True):
                patch[0, :4, 0] = seed  # a signature: slide, scale, row, column
            index.append(rows)
        return Patches(
            tuple(pixels), tuple(index), np.full(len(cells), self._number in self._slides.unreadable)
        )
