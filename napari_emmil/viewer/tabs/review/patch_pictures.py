"""The pictures of a patch, one for each scale."""

import threading

from cachetools import LRUCache
from qtpy.QtGui import QImage

from napari_emmil.errors import SlideError
from napari_emmil.review.patch_lists import Source
from napari_emmil.slides.files import slide_id
from napari_emmil.slides.geometry import PatchGeometry
from napari_emmil.slides.patches import patch_box
from napari_emmil.slides.slide import Slide, open_slide
from napari_emmil.study.choices import recall
from napari_emmil.viewer.widgets.thumbnails import as_image

SIDE = 160
"""Pixels: enough for a tile on a high-density screen."""
_OPEN_SLIDES = 6
Place = tuple[Source, tuple[int, int], PatchGeometry]


class PatchReader:
    """Keeps a few slides open. One that it lets go of closes itself."""

    def __init__(self) -> None:
        self._slides: LRUCache[Source, Slide] = LRUCache(_OPEN_SLIDES)
        self._lock = threading.Lock()

    def read(self, place: Place) -> tuple[QImage, ...]:
        source, cell, geometry = place
        with self._lock:
            slide = self._slides.get(source)
        if slide is None:
            require_same_slide(source)
            slide = open_slide(source.path, mpp=source.mpp, plane=recall(source.slide_id).plane)
            with self._lock:
                self._slides[source] = slide
        boxes = (patch_box(source.grid, geometry, cell, scale) for scale in range(len(geometry.mpp)))
        return tuple(as_image(slide.read(box, (SIDE, SIDE))) for box in boxes)

    def close(self) -> None:
        with self._lock:
            self._slides.clear()


def require_same_slide(source: Source) -> None:
    """A mark made on another file's picture would be saved against the wrong tissue."""
    if slide_id(source.path) != source.slide_id:
        raise SlideError(f"{source.path} has been replaced since the model read it. Restore it, or retrain.")
