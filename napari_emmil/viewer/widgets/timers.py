"""Doing something a little later, so that no one turn of the event loop has too much to do."""

from collections.abc import Callable

from qtpy.QtCore import QObject, QTimer

FRAME_MILLISECONDS = 40
"""Time enough for the window to paint what came before."""


def single_shot(milliseconds: int, action: Callable[[], None], parent: QObject | None = None) -> QTimer:
    """It acts once, that long after it was last started."""
    timer = QTimer(parent)
    timer.setSingleShot(True)
    timer.setInterval(milliseconds)
    timer.timeout.connect(action)
    return timer
