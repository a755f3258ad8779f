"""Opening napari with the panel in place."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import napari
from napari.settings import get_settings
from qtpy.QtCore import QPropertyAnimation, QSize
from qtpy.QtWidgets import QDialog, QMainWindow

from napari_emmil.arrays import PathLike
from napari_emmil.model.run import Run
from napari_emmil.slides.files import expand_slides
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
    _prefer_our_reader()
    viewer = napari.Viewer(title=PLUGIN, show=False)
    panel = panel_of(viewer)
    panel.microscope.toggle_layer_docks()  # the slide gets their room
    panel.dock_all()
    viewer.show()
    window = panel.window
    _make_room(window)
    panel.show_tab("Prediction" if paths else "Train" if labels and not loaded else "Slides")
    window.setFocus()  # not in a text box, where the keys would not work
    panel.session.use_run(loaded)
    panel.tab("Train").choose(*(Path(path).absolute() if path else None for path in (labels, slides_folder)))
    with panel.reporting():
        for folder in results:
            panel.session.add_results(Path(folder))
    with panel.reporting():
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
    # A notice that napari shows at start-up slides to the old corner, which is now the middle of the slide.
    for dialog in window.findChildren(QDialog):
        if move := getattr(dialog, "move_to_bottom_right", None):
            for animation in dialog.findChildren(QPropertyAnimation):
                animation.finished.connect(move)


def _prefer_our_reader() -> None:
    """napari's own reader claims scanner files too, and would load them whole. The user's choices stand."""
    plugins = get_settings().plugins
    plugins.extension2reader = {
        f"*{suffix}": PLUGIN for suffix in SCANNER_SUFFIXES
    } | plugins.extension2reader
