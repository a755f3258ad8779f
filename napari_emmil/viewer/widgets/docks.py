"""Where the tabs stand in the window."""

from collections.abc import Mapping

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QDockWidget, QMainWindow, QTabBar, QWidget

from napari_emmil.viewer.widgets.controls import plain_line

WIDTH = 420
WIDE = 1820
"""From this width of the window, the slide has room between the list and the answer."""
OWN_COLUMN = {"Slides": 325, "Prediction": 365}
_LEFT, _RIGHT = Qt.DockWidgetArea.LeftDockWidgetArea, Qt.DockWidgetArea.RightDockWidgetArea
_ACROSS = Qt.Orientation.Horizontal


def stack(window: QMainWindow, docks: list[QDockWidget]) -> None:
    """As tabs behind the first."""
    first, *others = docks
    for other in others:
        # Out of the tabs first, or Qt 6 leaves it where it was.
        window.addDockWidget(window.dockWidgetArea(first), other)
        window.tabifyDockWidget(first, other)
    for bar in window.findChildren(QTabBar):
        bar.setDrawBase(False)  # napari's style leaves it as a stray white line
        if not bar.count():
            bar.hide()  # Qt can leave a spare one on top of the real one


def arrange(window: QMainWindow, docks: Mapping[str, QDockWidget], *, wide: bool) -> None:
    """In our own window. On a wide one the list and the answer have a column each."""
    alone = {title: dock for title, dock in docks.items() if wide and title in OWN_COLUMN}
    if not (stacked := [dock for title, dock in docks.items() if title not in alone]):
        return
    window.setAnimated(False)
    for title, dock in alone.items():
        window.addDockWidget(_LEFT if title == "Slides" else _RIGHT, dock)
    window.addDockWidget(_RIGHT, stacked[0])
    if answer := alone.get("Prediction"):
        window.splitDockWidget(answer, stacked[0], _ACROSS)
    stack(window, stacked)
    for title, dock in docks.items():  # in place of napari's bar, which repeats the tab's name
        dock.setTitleBarWidget(_heading(title) if title in alone else QWidget())
    window.resizeDocks(
        [*alone.values(), *stacked], [*map(OWN_COLUMN.__getitem__, alone), *[WIDTH] * len(stacked)], _ACROSS
    )


def _heading(title: str) -> QWidget:
    heading = plain_line(title, style="heading")
    heading.setMargin(4)
    return heading
