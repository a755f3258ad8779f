"""Doing something a little later, so that no one turn of the event loop has too much to do."""

import time
from collections.abc import Callable

from qtpy.QtCore import QObject, QTimer

FRAME_MILLISECONDS = 40
"""Time enough for the window to paint what came before."""
_MOST_WAITS = 2


def single_shot(milliseconds: int, action: Callable[[], None], parent: QObject | None = None) -> QTimer:
    """It acts once, that long after it was last started."""
    timer = QTimer(parent)
    timer.setSingleShot(True)
    timer.setInterval(milliseconds)
    timer.timeout.connect(action)
    return timer


class PatientTimer(QTimer):
    """A single shot for heavy work. If it comes late, the window has just stalled, and it waits once more."""

    def __init__(self, milliseconds: int, work: Callable[[], object]) -> None:
        super().__init__()
        self._work, self._due, self._waits = work, 0.0, 0
        self.setSingleShot(True)
        self.setInterval(milliseconds)
        self.timeout.connect(self._fire)

    def start(self) -> None:  # type: ignore[override]
        self._due = time.monotonic() + (self.interval() + FRAME_MILLISECONDS) / 1000
        super().start()

    def _fire(self) -> None:
        if time.monotonic() > self._due and self._waits < _MOST_WAITS:
            self._waits += 1
            self.start()
        else:
            self._waits = 0
            self._work()
