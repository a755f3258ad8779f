"""`emmil view`: a napari window of our own. Only here do we change its keys and settings, until it closes."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import napari
from qtpy.QtCore import QPropertyAnimation, QSize
from qtpy.QtWidgets import QDialog, QMainWindow

from napari_emmil.arrays import PathLike
from napari_emmil.model.run import Run
from napari_emmil.slides.files import expand_slides
from napari_emmil.viewer import host
from napari_emmil.viewer.panel import PLUGIN, panel_of
from napari_emmil.viewer.reader import SCANNER_SUFFIXES

_COMFORTABLE = QSize(1366, 768)
_TITLE_BAR = 40


def open_viewer(
    slides: Iterable[PathLike] = (),
    *,
    run: Run | PathLike | None = None,
    labels: PathLike | None = None,
    slides_folder: PathLike | None = None,
    results: Iterable[PathLike] = (),
) -> napari.Viewer:
    """Open a window on the first of `slides`; `napari.run()` then starts the event loop.

    `labels` and `slides_folder` fill in the Train tab and the worklist. `results` are output folders of
    `emmil predict`, whose slides are not analysed again.
    """
    paths = expand_slides([Path(slide).absolute() for slide in slides])
    loaded = run if run is None or isinstance(run, Run) else Run(run)
    viewer = napari.Viewer(title=PLUGIN, show=False)
    panel = panel_of(viewer)
    panel.on_close.enter_context(host.tuned_process())
    panel.on_close.enter_context(host.preferring_reader(PLUGIN, SCANNER_SUFFIXES))
    panel.keys.take_over()
    panel.on_close.callback(panel.keys.give_back)
    panel.keys.add("Ctrl+S", "Say whether everything is saved", panel.save)
    panel.toolbar.toggle_layer_docks()  # the slide gets their room
    panel.dock_all()
    viewer.show()
    window = panel.window
    _make_room(window)
    panel.show_tab("Prediction" if paths else "Train" if labels and not loaded else "Slides")
    window.setFocus()  # not in a text box, where the keys would not work
    panel.session.use_run(loaded)
    panel.session.choose_table(*(Path(path).absolute() if path else None for path in (labels, slides_folder)))
    with panel.session.reporting():
        for folder in results:
            panel.session.add_results(Path(folder))
    with panel.session.reporting():
        panel.session.open_slides(paths)
    return viewer


def view(*arguments: Any, **options: Any) -> None:
    """`open_viewer`, and wait until the window is closed."""
    _viewer = open_viewer(*arguments, **options)  # napari closes a viewer that nothing refers to
    napari.run()


def _make_room(window: QMainWindow) -> None:
    wanted, screen = window.size().expandedTo(_COMFORTABLE), window.screen()
    window.resize(wanted.boundedTo(screen.availableSize()) if screen else wanted)
    if screen and wanted.height() + _TITLE_BAR > screen.availableSize().height():
        window.showMaximized()  # or the title bar pushes its foot off the screen
    for dialog in window.findChildren(QDialog):
        host.keep_in_corner(dialog, dialog.findChildren(QPropertyAnimation))
