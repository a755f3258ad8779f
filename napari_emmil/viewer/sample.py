"""File > Open Sample: a synthetic slide at once, then a model that is trained on others like it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import napari

from napari_emmil.errors import EmmilError
from napari_emmil.model.run import Run
from napari_emmil.slides.synthetic.cohort import draw_demo_slide
from napari_emmil.store.folders import cache_folder
from napari_emmil.viewer.reader import LayerData, read_slide
from napari_emmil.viewer.session.jobs import Job

if TYPE_CHECKING:
    from napari_emmil.viewer.panel import Panel

_SEED = 1000  # none of the demo cohort's
_LABEL = "spindle-cell"  # a mixed slide opens on a map of borders and stroma, which teaches nothing


def demo_sample() -> list[LayerData]:
    path = _sample_slide()
    if viewer := napari.current_viewer():
        from napari_emmil.viewer.panel import panel_of

        _train_demo(panel_of(viewer))
    return read_slide(path)


def open_demo(panel: "Panel") -> None:
    """The same from the start page."""

    def show(path: Path) -> None:
        with panel.session.reporting():
            panel.session.open_slides([path])

    _train_demo(panel)
    panel.session.jobs.in_thread(_sample_slide, show)


def _sample_slide() -> Path:
    path = cache_folder() / "sample" / "synthetic-sample.tiff"
    if not path.exists():
        draw_demo_slide(path.with_suffix(".drawing"), _LABEL, seed=_SEED).replace(path)
    return path


def _train_demo(panel: "Panel") -> None:
    panel.dock_all()
    panel.show_tab("Prediction")
    session = panel.session

    def finish(outcome: Any) -> None:
        if isinstance(outcome, EmmilError):
            session.report_error(outcome)
        elif session.run is None:
            session.use_run(Run(outcome.run))
            if session.setup.labels is None:
                session.choose_table(outcome.labels, outcome.slides)
        session.training = None

    if session.run is None and session.training is None:
        call = "napari_emmil:demo", (cache_folder() / "sample" / "demo",)
        session.training = job = Job("Training the demo", *call, on_done=finish, on_error=finish)
        session.jobs.submit(job)
