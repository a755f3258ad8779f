"""The menus of `emmil view`, in place of napari's."""

from collections.abc import Callable
from functools import partial
from importlib.metadata import version

from qtpy.QtGui import QKeySequence
from qtpy.QtWidgets import QAction, QMenu

from napari_emmil.viewer.panel import PLUGIN, TABS, Panel
from napari_emmil.viewer.widgets.controls import slot
from napari_emmil.viewer.widgets.dialogs import pick_folder, pick_run, pick_slides
from napari_emmil.viewer.widgets.manual import WALKTHROUGH, Manual

_PREFERENCES = "napari.window.file.show_preferences_dialog"


def replace_menus(panel: Panel, manual: Manual) -> None:
    window, session, bar = panel.window, panel.session, panel.viewer.window.main_menu
    preferences = panel.viewer.window.file_menu.findAction(_PREFERENCES)
    for entry in bar.actions():
        bar.removeAction(entry)

    file = bar.addMenu("&File")
    _add(file, "Open slides…", partial(pick_slides, window, session), "Ctrl+O")
    _add(
        file,
        "Open a folder of slides…",
        partial(pick_folder, window, "Folder of slides", session.open_folder),
    )
    _add(file, "Load a model…", partial(pick_run, window, session))
    file.addSeparator()
    if preferences:
        _add(file, "Preferences…", preferences.trigger)
    _add(file, "Quit", window.close, "Ctrl+Q")

    bar.addMenu(panel.study_menu)

    view = bar.addMenu("&View")
    for title in TABS:
        _add(view, title, partial(panel.show_tab, title))
    view.addSeparator()
    together = _add(view, "Side by side on a wide screen", lambda: panel.spread_out(together.isChecked()))
    together.setCheckable(True)
    together.setChecked(True)
    _add(
        view,
        "Full screen",
        lambda: window.showMaximized() if window.isFullScreen() else window.showFullScreen(),
        "F11",
    )

    helping = bar.addMenu("&Help")
    _add(helping, "Walk-through", partial(manual.turn_to, WALKTHROUGH), "F1")
    _add(helping, "Reviewing and blinded reading", partial(manual.turn_to, "reviews.md"))
    _add(helping, "Label tables", partial(manual.turn_to, "label-tables.md"))
    _add(helping, "Keys", panel.keys.show_list)
    helping.addSeparator()
    helping.addAction(f"{PLUGIN} {version(PLUGIN)}").setEnabled(False)


def _add(menu: QMenu, text: str, action: Callable[[], object], key: str = "") -> QAction:
    entry = QAction(text, menu)
    entry.setShortcut(QKeySequence(key))
    entry.triggered.connect(slot(action))
    menu.addAction(entry)
    return entry
