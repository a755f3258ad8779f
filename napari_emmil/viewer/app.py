"""Opening napari with the panel in place."""

import os
from collections.abc import Iterable
from pathlib import Path

import napari
from npe2 import PluginManager

from napari_emmil.slides.files import expand_slides
from napari_emmil.store.runs import Run
from napari_emmil.viewer.panel import PLUGIN, TABS, panel_of

AnyPath = str | os.PathLike[str]


def open_viewer(
    slides: Iterable[AnyPath] = (),
    *,
    run: Run | AnyPath | None = None,
    labels: AnyPath | None = None,
    slides_folder: AnyPath | None = None,
    results: Iterable[AnyPath] = (),
) -> napari.Viewer:
    """Open a window on the first of `slides`; `napari.run()` then starts the event loop.

    `labels` and `slides_folder` fill in the Train tab and the worklist. `results` are output folders of
    `emmil predict`, whose slides are not analysed again.
    """
    paths = tuple(expand_slides([Path(slide).absolute() for slide in slides]))
    loaded = run if run is None or isinstance(run, Run) else Run(run)
    viewer = napari.Viewer(title=PLUGIN)
    panel = panel_of(viewer)
    offered = {w.display_name for w in PluginManager.instance()[PLUGIN].contributions.widgets or ()}
    for title in TABS:
        if title in offered:
            panel.tab(title)
    session = panel.session
    session.paths, session.result_folders = paths, tuple(Path(folder).absolute() for folder in results)
    session.use_run(loaded)
    if paths:
        with panel.reporting():
            session.open_slide(paths[0])
    return viewer
