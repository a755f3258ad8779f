"""The pictures of a patch, one for each scale."""

import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from cachetools import LRUCache
from qtpy.QtGui import QImage

from napari_emmil.errors import SlideError
from napari_emmil.review.training_tissue import Source
from napari_emmil.slides.files import slide_id
from napari_emmil.slides.geometry import PatchGeometry
from napari_emmil.slides.patches import patch_box
from napari_emmil.slides.slide import Slide
from napari_emmil.viewer.widgets.thumbnails import as_image

SIDE = 160
"""Pixels: enough for a tile on a high-density screen."""
_OPEN_SLIDES = 6
Place = tuple[Source, tuple[int, int], PatchGeometry]


class PatchReader:
    """Keeps a few slides open. One that it lets go of closes itself."""

    def __init__(self, locate: Callable[[Source], Path]) -> None:
        self._locate = locate
        self._slides: LRUCache[Source, Slide] = LRUCache(_OPEN_SLIDES)
        self._lock = threading.Lock()

    def read(self, place: Place) -> tuple[QImage, ...]:
        source, cell, geometry = place
        with self._lock:
            slide = self._slides.get(source)
        if slide is None:
            slide = replace(source, path=same_slide(source, self._locate(source)), image=None).open()
            with self._lock:
                self._slides[source] = slide
        boxes = (patch_box(source.grid, geometry, cell, scale) for scale in range(len(geometry.mpp)))
        return tuple(as_image(slide.read(box, (SIDE, SIDE))) for box in boxes)

    def close(self) -> None:
        with self._lock:
            self._slides.clear()


def same_slide(source: Source, path: Path) -> Path:
    """A mark made on another file's picture would be saved against the wrong tissue."""
    if not path.exists():
        raise SlideError(f"{source.name} is no longer at {path}. Choose Study > Find moved slides.")
    if slide_id(path) != source.slide_id:
        raise SlideError(f"{path} has been replaced since the model read it. Restore it, or retrain.")
    return path
