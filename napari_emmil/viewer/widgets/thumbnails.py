"""Small pictures, read off the event loop and only for what is on screen."""

from collections.abc import Callable, Hashable
from functools import partial

from cachetools import LRUCache
from qtpy.QtGui import QImage

from napari_emmil.arrays import Pixels
from napari_emmil.errors import EmmilError
from napari_emmil.viewer.session.jobs import Jobs

_KEPT = 400


class Thumbnails[Key: Hashable, Picture]:
    """Reads one at a time, which leaves threads free for other work."""

    def __init__(self, jobs: Jobs, read: Callable[[Key], Picture], on_ready: Callable[[Key], object]) -> None:
        self._jobs, self._read, self._on_ready = jobs, read, on_ready
        self._kept: LRUCache[Key, Picture | EmmilError] = LRUCache(_KEPT)
        self._wanted: dict[Key, None] = {}
        self._reading: Key | None = None

    @property
    def busy(self) -> bool:
        return self._reading is not None

    def get(self, key: Key) -> Picture | EmmilError | None:
        """The picture, or why there is none. None until `on_ready` is called."""
        if key not in self._kept and key != self._reading:
            self._wanted[key] = None
            self._read_next()
        return self._kept.get(key)

    def drop_requests(self) -> None:
        """The view has moved on. Whatever it still shows, it asks for again when it paints."""
        self._wanted.clear()

    def drop_failures(self) -> None:
        """A drive may be back."""
        for key in [key for key, kept in self._kept.items() if isinstance(kept, EmmilError)]:
            del self._kept[key]

    def _read_next(self) -> None:
        if self._reading is None and self._wanted:
            self._reading = key = next(iter(self._wanted))
            del self._wanted[key]
            self._jobs.in_thread(partial(self._read, key), partial(self._keep, key), partial(self._keep, key))

    def _keep(self, key: Key, outcome: Picture | EmmilError) -> None:
        self._kept[key], self._reading = outcome, None
        self._read_next()
        self._on_ready(key)


def as_image(pixels: Pixels) -> QImage:
    height, width, _ = pixels.shape
    return QImage(pixels.tobytes(), width, height, 3 * width, QImage.Format.Format_RGB888).copy()
