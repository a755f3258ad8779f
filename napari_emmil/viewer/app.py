"""`emmil view`: a napari window of our own. Only here do we change its keys and settings, until it closes."""

import warnings
from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import napari
from qtpy.QtCore import QSize
from qtpy.QtWidgets import QMainWindow

from napari_emmil.arrays import PathLike
from napari_emmil.model.run import Run
from napari_emmil.slides.files import expand_slides
from napari_emmil.study.study import Study
from napari_emmil.viewer import host
from napari_emmil.viewer.menus import replace_menus
from napari_emmil.viewer.panel import PLUGIN, Panel, panel_of
from napari_emmil.viewer.reader import SCANNER_SUFFIXES
from napari_emmil.viewer.session.bookmark import recent_studies
from napari_emmil.viewer.session.studies import is_study
from napari_emmil.viewer.start_page import StartPage
from napari_emmil.viewer.widgets.manual import WALKTHROUGH, Manual

_COMFORTABLE = QSize(1920, 1080)
_TITLE_BAR = 40


def open_viewer(
    slides: Iterable[PathLike] = (),
    *,
    study: Study | PathLike | None = None,
    run: Run | PathLike | None = None,
    labels: PathLike | None = None,
    slides_folder: PathLike | None = None,
    results: Iterable[PathLike] = (),
) -> napari.Viewer:
    """Open a window on the first of `slides`; `napari.run()` then starts the event loop.

    With no arguments it opens the last study, as it was left. `labels` and `slides_folder` fill in the
    Train tab and the worklist. `results` are output folders of `emmil predict`, whose slides are not
    analysed again.
    """
    slides, results = list(slides), list(results)
    paths = expand_slides([Path(slide).absolute() for slide in slides])
    loaded, wanted = None if run is None else Run.open(run), Study.open(study)
    viewer = napari.Viewer(title=PLUGIN, show=False, show_welcome_screen=False)
    panel = panel_of(viewer)
    panel.on_close.enter_context(host.tuned_process())
    panel.on_close.enter_context(host.preferring_reader(PLUGIN, SCANNER_SUFFIXES))
    panel.keys.take_over()
    panel.on_close.callback(panel.keys.give_back)
    panel.keys.add("Ctrl+S", "Save the study", panel.save)
    manual = Manual(panel.window, panel.session.jobs)
    replace_menus(panel, manual)
    StartPage(panel, partial(manual.turn_to, WALKTHROUGH))
    for field in ("slide", "study"):
        panel.session.events[field].connect(partial(_name_window, panel), max_args=0)
    panel.toolbar.toggle_layer_docks()  # the slide gets their room
    panel.dock_all()
    host.show_as_ours(viewer)
    window = panel.window
    _make_room(window)
    panel.show_tab("Slides")
    panel.spread_out(True)
    session = panel.session
    if not (study or slides or loaded or labels or slides_folder or results):
        for last in filter(is_study, recent_studies()[:1]):
            panel.study_menu.open(last)
    with session.reporting():
        if wanted.folder:
            panel.studies.open(wanted, with_slide=not paths)
        if loaded:
            session.use_run(loaded)
        if labels or slides_folder:
            session.choose_table(
                *(Path(path).absolute() if path else None for path in (labels, slides_folder))
            )
        for folder in results:
            session.add_results(Path(folder))
    if paths or (labels and not loaded):
        panel.show_tab("Prediction" if paths else "Train")
    window.setFocus()  # not in a text box, where the keys would not work
    with session.reporting():
        session.open_slides(paths)
    if session.slide is None:
        session.jobs.in_thread(_prepare_for_slides, lambda finish: finish())
    return viewer


def view(*arguments: Any, **options: Any) -> None:
    """`open_viewer`, and wait until the window is closed."""
    warnings.filterwarnings("ignore", "System theme detection")  # napari's, on Qt 5
    _viewer = open_viewer(*arguments, **options)  # napari closes a viewer that nothing refers to
    napari.run()


def _prepare_for_slides() -> Callable[[], None]:
    """While the start page shows: what the first slide would otherwise load with the window frozen."""
    import_module("napari_emmil.slides.pyramid")
    return host.load_units()


def _name_window(panel: Panel) -> None:
    slide, folder = panel.session.slide, panel.session.study.folder
    panel.viewer.title = " – ".join([*(each.name for each in (slide, folder) if each), PLUGIN])


def _make_room(window: QMainWindow) -> None:
    wanted, screen = window.size().expandedTo(_COMFORTABLE), window.screen()
    window.resize(wanted.boundedTo(screen.availableSize()) if screen else wanted)
    if screen and wanted.height() + _TITLE_BAR > screen.availableSize().height():
        window.showMaximized()  # or the title bar pushes its foot off the screen
