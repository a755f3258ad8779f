"""Small pictures of the slides that are on screen."""

from collections import OrderedDict, deque
from collections.abc import Callable
from functools import partial

from napari_emmil.arrays import Pixels
from napari_emmil.errors import EmmilError
from napari_emmil.slides.slide import open_slide
from napari_emmil.viewer.session.jobs import Jobs
from napari_emmil.viewer.session.worklist.items import Item

SIDE = 112
_KEPT, _SCREENFUL = 500, 40


class Thumbnails:
    """Read one at a time. Requests that have scrolled far out of sight are dropped."""

    def __init__(self, jobs: Jobs, on_ready: Callable[[], object]) -> None:
        self._jobs, self._on_ready = jobs, on_ready
        self._kept: OrderedDict[Item, Pixels | None] = OrderedDict()
        self._wanted: deque[Item] = deque(maxlen=_SCREENFUL)
        self._reading: Item | None = None

    def get(self, item: Item) -> Pixels | None:
        """None until it is read, and for a file that does not open."""
        if item in self._kept:
            self._kept.move_to_end(item)
        elif item is not self._reading and item not in self._wanted:
            self._wanted.append(item)
            self._read_next()
        return self._kept.get(item)

    def _read_next(self) -> None:
        if self._wanted and not self._reading:
            item = self._reading = self._wanted.pop()
            self._jobs.in_thread(partial(_read, item), partial(self._keep, item), partial(self._keep, item))

    def _keep(self, item: Item, outcome: Pixels | EmmilError) -> None:
        if isinstance(outcome, EmmilError):
            self._kept[item], item.opens, item.problem = None, False, str(outcome)
        else:
            self._kept[item] = outcome
        if len(self._kept) > _KEPT:
            self._kept.popitem(last=False)
        self._reading = None
        self._read_next()
        self._on_ready()


def _read(item: Item) -> Pixels:
    with open_slide(item.path) as slide:
        return slide.thumbnail(SIDE)
