"""What the tabs of one napari window share, and how they dock as one panel."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, ClassVar

import napari
from napari.utils.notifications import show_info
from npe2 import PluginManager
from qtpy.compat import isalive
from qtpy.QtCore import QEvent, QObject, Qt, QTimer, Signal  # type: ignore[attr-defined]
from qtpy.QtWidgets import QApplication, QDockWidget, QMainWindow, QTabWidget, QWidget

from napari_emmil.viewer import host, slide_guard
from napari_emmil.viewer.canvas.heatmap_layers import HeatmapLayers
from napari_emmil.viewer.canvas.outline_layer import OutlineLayer
from napari_emmil.viewer.canvas.slide_layer import SlideCanvas
from napari_emmil.viewer.canvas.toolbar import Toolbar
from napari_emmil.viewer.session.jobs import Jobs
from napari_emmil.viewer.session.overlays.heatmaps import Heatmaps
from napari_emmil.viewer.session.session import Session
from napari_emmil.viewer.session.studies import Studies
from napari_emmil.viewer.widgets import docks
from napari_emmil.viewer.widgets.controls import confirm
from napari_emmil.viewer.widgets.keys import Keys
from napari_emmil.viewer.widgets.study_menu import StudyMenu
from napari_emmil.viewer.widgets.timers import FRAME_MILLISECONDS, single_shot

PLUGIN = "napari-emmil"
TABS = ("Slides", "Prediction", "Review", "Thresholds", "Train", "Evaluate")
"""Their order. Each is a widget in napari.yaml."""
_TICK_MILLISECONDS = 1500
_TAB = "tab"


class Docked(QWidget):
    """What the panel knows of a tab."""

    title: ClassVar[str]
    """As in napari.yaml and `TABS`."""

    def stand_alone(self, alone: bool) -> None:
        """Called when it gets a column of its own, or loses it."""

    def release(self) -> None:
        """Called when the window closes, or the menu makes a new tab in this one's place."""


class Panel(QObject):
    _posted = Signal(object)

    def __init__(self, viewer: napari.Viewer, window: QMainWindow) -> None:
        super().__init__(window)
        self.viewer, self.window = viewer, window
        self._closing = self._closed = self._warned = False
        self._may_spread: bool | None = None
        """None in plain napari, whose docks are the user's to arrange."""
        self._wide: bool | None = None
        self._resized = single_shot(FRAME_MILLISECONDS, self._arrange, self)
        self._posted.connect(self._call, Qt.ConnectionType.QueuedConnection)  # type: ignore[call-arg]
        self.on_close = ExitStack()
        self.session = Session(Jobs(self._post))
        self.studies = Studies(self.session)
        self.study_menu = StudyMenu(window, self.session, self.studies)
        self._ticker = QTimer(self)
        self._ticker.timeout.connect(self._tick)
        self._ticker.start(_TICK_MILLISECONDS)
        self.keys = Keys(window)
        self.canvas = SlideCanvas(viewer, self.session)
        self.heatmaps = Heatmaps(self.session)
        self.heatmap_layers = HeatmapLayers(viewer, self.session, self.heatmaps, self.canvas)
        self.outlines = OutlineLayer(self.canvas, self.heatmaps)
        self.toolbar = Toolbar(window, self.canvas, self.heatmaps, self.keys)
        viewer.layers.events.inserted.connect(self._on_layer_added)
        self.tabs: dict[str, Docked] = {}
        self._joined: set[Docked] = set()
        window.setTabPosition(Qt.DockWidgetArea.RightDockWidgetArea, QTabWidget.TabPosition.North)
        window.installEventFilter(self)
        if isinstance(application := QApplication.instance(), QApplication):
            application.focusChanged.connect(self._free_keys)
        for field in ("slide", "paths", "cohort"):
            self.session.events[field].connect(partial(self._protect_slides, field), max_args=0)
        self.session.events.choices.connect(self._show_last_tab, max_args=0)
        slide_guard.protect()
        self.canvas.adopt_newest()

    def tab(self, title: str) -> Any:
        """That tab, docked if it was not yet."""
        if title not in self.tabs or not self._dock(self.tabs[title]):
            self.viewer.window.add_plugin_dock_widget(PLUGIN, title, tabify=True)
            self.join(self.tabs[title])
        return self.tabs[title]

    def dock_all(self) -> None:
        for widget in PluginManager.instance()[PLUGIN].contributions.widgets or ():
            self.tab(widget.display_name)

    def show_tab(self, title: str) -> Any:
        """Tabs may send the user to each other, but share nothing but the session."""
        tab = self.tab(title)
        tab.parentWidget().show()
        tab.parentWidget().raise_()
        self._note_tab(title, True)  # in a column of its own it was visible already
        return tab

    def spread_out(self, wanted: bool) -> None:
        """Whether the list, the answer and the other tabs stand side by side when the window is wide."""
        self._may_spread = wanted
        self._arrange()

    def save(self) -> None:
        session = self.session
        session.leaving.emit()
        self.studies.save()
        if session.study.folder:
            show_info("The study is saved.")
        else:
            self.study_menu.ask_new("To save your work, start a study.")

    def register(self, tab: Docked) -> None:
        if old := self.tabs.get(tab.title):
            old.release()
            self._joined.discard(old)
        self.tabs[tab.title] = tab

    def join(self, tab: Docked) -> None:
        """Put a newly docked tab among the others, in order."""
        if self._closed or tab in self._joined or not (dock := self._dock(tab)):
            return
        self._joined.add(tab)
        dock.setWindowTitle(tab.title)
        dock.visibilityChanged.connect(self._free_keys)
        dock.visibilityChanged.connect(partial(self._note_tab, tab.title))
        if self._may_spread is None:
            docks.stack(self.window, list(self._docked().values()) or [dock])
            self.window.resizeDocks([dock], [docks.WIDTH], Qt.Orientation.Horizontal)
        else:
            self._wide = None
            self._arrange()
        dock.show()
        dock.raise_()

    def eventFilter(self, watched: QObject | None, event: QEvent | None) -> bool:
        if event and event.type() == QEvent.Type.Close:
            if self._warn_of_loss(event.spontaneous()):
                event.ignore()
                return True
            if event.spontaneous() and self._may_spread is not None:  # napari would ask, though all is saved
                event.ignore()
                self._post(self.window.close)
                return True
            if event.spontaneous():  # napari may yet ask, and the user cancel
                self._closing = True
            else:
                self.shut_down()
        elif event and event.type() == QEvent.Type.Hide and self._closing and not event.spontaneous():
            self.shut_down()
        elif event and event.type() == QEvent.Type.Resize and self._may_spread:
            self._resized.start()
        elif event and event.type() == QEvent.Type.WindowActivate and not self._closed:
            self.keys.take_from_menus()
        elif event and event.type() == QEvent.Type.WindowDeactivate:
            self.keys.give_back()
        return False

    def shut_down(self) -> None:
        if self._closed:
            return
        self._ticker.stop()
        self.session.study_wanted.disconnect()
        self.session.leaving.emit()
        self.studies.save()
        self._closed = True
        self.session.jobs.close()
        self.heatmap_layers.close()
        self.outlines.close()
        self.canvas.close()
        self.on_close.close()
        for tab in self.tabs.values():
            tab.release()

    def _docked(self) -> dict[str, QDockWidget]:
        found = {title: self._dock(self.tabs[title]) for title in TABS if title in self.tabs}
        return {title: dock for title, dock in found.items() if dock and not dock.isFloating()}

    def _arrange(self) -> None:
        wide = bool(self._may_spread) and self.window.width() >= docks.WIDE
        if wide != self._wide and not self._closed:
            self._wide, front = wide, self.session.choices.get(_TAB, "")
            docks.arrange(self.window, self._docked(), wide=wide)
            for title, tab in self.tabs.items():
                tab.stand_alone(wide and title in docks.OWN_COLUMN)
            for title in ("Review" if wide else "Slides", front):
                if title in self.tabs:
                    self.show_tab(title)

    def _tick(self) -> None:
        self.session.planner.follow_files()
        self.studies.save()

    def _warn_of_loss(self, by_user: bool) -> bool:
        """Ask before the window closes on unfinished work, and return whether it must wait for the answer."""

        def close() -> None:
            self._warned = True
            self._post(self.window.close)

        session = self.session
        if self._warned or self._closed or (not by_user and host.is_closed_by_program(self.viewer)):
            return False
        with session.study_wanted.blocked():
            session.leaving.emit()
        losses = [
            f"{job.title} is under way, and would stop."
            for job in (session.training, session.evaluating)
            if job
        ]
        losses += ["What you entered without a study is not saved."] * bool(session.unsaved)
        if losses:
            confirm(self.window, " ".join(losses), "Close anyway", close)
        return bool(losses)

    def _note_tab(self, title: str, visible: bool) -> None:
        if visible and not self._closed:
            self.session.choices[_TAB] = title

    def _show_last_tab(self) -> None:
        if (title := self.session.choices.get(_TAB)) in self.tabs:
            self.show_tab(title)

    def _free_keys(self) -> None:
        """Qt lets a tab behind another hold the focus, and a text box there would swallow the keys."""
        # A script may end without closing the window.
        if self._closed or not isalive(self.window):  # type: ignore[no-untyped-call]
            return
        focused = self.window.focusWidget()
        self.keys.follow_focus(any(tab.isAncestorOf(focused) for tab in self.tabs.values()), focused)
        if any(tab.isAncestorOf(focused) and tab.visibleRegion().isEmpty() for tab in self.tabs.values()):
            self.window.setFocus()

    def _protect_slides(self, field: str) -> None:
        session = self.session
        if field == "slide":
            slide_guard.protect([session.slide.path] if session.slide else ())
        else:
            entries = session.cohort.entries if session.cohort else ()
            slide_guard.protect([*session.paths, *(entry.shown for entry in entries)])

    def _on_layer_added(self) -> None:
        self._post(self.canvas.adopt_newest)  # once napari has finished adding it

    def _dock(self, tab: Docked) -> QDockWidget | None:
        parent = tab.parentWidget()
        return parent if isinstance(parent, QDockWidget) else None

    def _post(self, function: Callable[[], object]) -> None:
        if not self._closed:
            self._posted.emit(function)

    def _call(self, function: Callable[[], None]) -> None:
        if not self._closed:
            function()


def panel_of(viewer: napari.Viewer) -> Panel:
    viewer = getattr(viewer, "__wrapped__", viewer)  # napari hands plugins a proxy
    window = host.main_window(viewer)
    return window.findChild(Panel) or Panel(viewer, window)
