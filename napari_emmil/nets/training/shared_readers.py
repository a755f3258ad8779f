"""Reading many slides from many threads, with few of them open at a time."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack

from napari_emmil.arrays import Ints
from napari_emmil.slides.patches import Patches, PatchReader

Readers = Callable[[str], AbstractContextManager[PatchReader]]
"""Opens the slide of a bag's key."""


class SharedReaders:
    """`keys` has an entry for each read to come. A slide is open from its first read to its last."""

    def __init__(self, readers: Readers, keys: Iterable[str]) -> None:
        self._readers = readers
        self._reads_left = Counter(keys)
        self._locks = {key: threading.Lock() for key in self._reads_left}
        self._open: dict[str, tuple[PatchReader, ExitStack]] = {}

    def read(
        self, key: str, cells: Ints, *, margin: bool = False, scales: list[int] | None = None
    ) -> Patches:
        with self._locks[key]:
            if key not in self._open:
                stack = ExitStack()
                self._open[key] = stack.enter_context(self._readers(key)), stack
        patches = self._open[key][0].read(cells, margin=margin, scales=scales)
        with self._locks[key]:
            self._reads_left[key] -= 1
            if not self._reads_left[key]:
                self._open.pop(key)[1].close()
        return patches

    def close(self) -> None:
        """Close what an interruption left open. No read may be running."""
        while self._open:
            self._open.popitem()[1][1].close()
