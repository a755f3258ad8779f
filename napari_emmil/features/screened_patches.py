"""Patches with their quality. No torch, since many reading processes may import this."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from napari_emmil.arrays import Ints
from napari_emmil.slides.geometry import PatchGeometry
from napari_emmil.slides.patches import Patches, PatchReader
from napari_emmil.slides.slide import Slide
from napari_emmil.slides.tissue.quality import Quality, screen_patches

Screened = tuple[Patches, NDArray[np.uint8]]


@dataclass(frozen=True)
class Screening:
    geometry: PatchGeometry
    filters: tuple[str, ...]
    scales: Sequence[int] | None

    def read(self, reader: PatchReader, cells: Ints) -> Screened:
        patches = reader.read(cells, scales=self.scales)
        quality = screen_patches(patches.pixels[0], self.geometry.mpp[0], self.filters)[patches.index[0]]
        quality[patches.unreadable] = Quality.UNREADABLE
        return patches, quality

    @contextmanager
    def opened(self, open_slide: Callable[[], Slide]) -> Iterator[Callable[[Ints], Screened]]:
        with open_slide() as slide:
            yield partial(self.read, PatchReader(slide, self.geometry))
