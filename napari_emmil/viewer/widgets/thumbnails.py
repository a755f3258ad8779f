"""The pictures of patches, read off the event loop and only for what is on screen."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from functools import partial

from qtpy.QtGui import QImage

from napari_emmil.errors import EmmilError, SlideError
from napari_emmil.review.patch_lists import Patch, Source
from napari_emmil.slides.files import slide_id
from napari_emmil.slides.geometry import PatchGeometry
from napari_emmil.slides.patches import patch_box
from napari_emmil.slides.slide import Slide, open_slide
from napari_emmil.study.choices import recall
from napari_emmil.viewer.session.jobs import Jobs

SIDE = 160
"""Pixels: enough for a tile on a high-density screen."""
_KEPT_PICTURES = 300
_OPEN_SLIDES = 6

Pictures = tuple[QImage, ...] | str
"""One for each scale, or why there are none."""
_Key = tuple[Source, tuple[int, int], PatchGeometry]


class Thumbnails:
    """Reads one patch at a time, which leaves a thread free for other work."""

    def __init__(self, jobs: Jobs, on_ready: Callable[[], object]) -> None:
        self._jobs, self._on_ready = jobs, on_ready
        self._kept: OrderedDict[_Key, Pictures] = OrderedDict()
        self._wanted: dict[_Key, None] = {}
        self._reading: _Key | None = None
        self._slides: OrderedDict[Source, Slide] = OrderedDict()
        self._lock = threading.Lock()

    @property
    def busy(self) -> bool:
        return self._reading is not None

    def get(self, patch: Patch, geometry: PatchGeometry) -> Pictures | None:
        """None until `on_ready` is called."""
        key = patch.source, patch.cell, geometry
        if key in self._kept:
            self._kept.move_to_end(key)
            return self._kept[key]
        if key != self._reading:
            self._wanted[key] = None
            self._read_next()
        return None

    def drop_requests(self) -> None:
        """The view has moved on. Whatever it still shows, it asks for again when it paints."""
        self._wanted.clear()

    def start_afresh(self) -> None:
        """Let go of the files, and try unreadable patches again: a drive may be back."""
        self.drop_requests()
        self._kept = OrderedDict(item for item in self._kept.items() if not isinstance(item[1], str))
        if self._slides:
            self._jobs.in_thread(self.close, lambda _: None)

    def close(self) -> None:
        with self._lock:
            while self._slides:
                self._slides.popitem()[1].close()

    def _read_next(self) -> None:
        if self._reading is None and self._wanted:
            self._reading = key = next(iter(self._wanted))
            del self._wanted[key]
            self._jobs.in_thread(partial(self._read, *key), partial(self._keep, key))

    def _keep(self, key: _Key, pictures: Pictures) -> None:
        self._kept[key], self._reading = pictures, None
        if len(self._kept) > _KEPT_PICTURES:
            self._kept.popitem(last=False)
        self._read_next()
        self._on_ready()

    def _read(self, source: Source, cell: tuple[int, int], geometry: PatchGeometry) -> Pictures:
        boxes = (patch_box(source.grid, geometry, cell, scale) for scale in range(len(geometry.mpp)))
        try:
            with self._lock:
                pixels = [self._slide(source).read(box, (SIDE, SIDE)).tobytes() for box in boxes]
        except EmmilError as error:
            return str(error)
        return tuple(
            QImage(each, SIDE, SIDE, 3 * SIDE, QImage.Format.Format_RGB888).copy() for each in pixels
        )

    def _slide(self, source: Source) -> Slide:
        if source not in self._slides:
            require_same_slide(source)
            self._slides[source] = open_slide(
                source.path, mpp=source.mpp, plane=recall(source.slide_id).plane
            )
            if len(self._slides) > _OPEN_SLIDES:
                self._slides.popitem(last=False)[1].close()
        self._slides.move_to_end(source)
        return self._slides[source]


def require_same_slide(source: Source) -> None:
    """A ruling made on another file's picture would be saved against the wrong tissue."""
    if slide_id(source.path) != source.slide_id:
        raise SlideError(f"{source.path} has been replaced since the model read it. Restore it, or retrain.")
