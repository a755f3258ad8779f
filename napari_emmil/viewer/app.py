"""Opening napari with the panel in place."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import napari
from napari.settings import get_settings
from qtpy.QtCore import QSize

from napari_emmil.arrays import PathLike
from napari_emmil.slides.files import expand_slides
from napari_emmil.store.runs import Run
from napari_emmil.viewer.panel import PLUGIN, panel_of
from napari_emmil.viewer.reader import SCANNER_SUFFIXES

_COMFORTABLE = QSize(1366, 768)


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
    if screen := window.screen():
        window.resize(window.size().expandedTo(_COMFORTABLE).boundedTo(screen.availableSize()))
    panel.show_tab("Prediction" if paths else "Train" if labels and not loaded else "Slides")
    window.setFocus()  # not in a text box, where the keys would not work
    train = panel.tab("Train")
    for box, path in ((train.labels, labels), (train.slides, slides_folder)):
        if path:
            box.value = Path(path).absolute()
    with panel.reporting():
        panel.session.use_run(loaded)
        for folder in results:
            panel.session.add_results(Path(folder))
    with panel.reporting():
        panel.session.open_slides(paths)
    return viewer


def view(*arguments: Any, **options: Any) -> None:
    """`open_viewer`, and wait until the window is closed."""
    _viewer = open_viewer(*arguments, **options)  # napari closes a viewer that nothing refers to
    napari.run()


def _prefer_our_reader() -> None:
    """napari's own reader claims scanner files too, and would load them whole. The user's choices stand."""
    plugins = get_settings().plugins
    plugins.extension2reader = {
        f"*{suffix}": PLUGIN for suffix in SCANNER_SUFFIXES
    } | plugins.extension2reader
