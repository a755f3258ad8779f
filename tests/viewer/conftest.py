import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from napari_emmil.model.run import Run
from napari_emmil.slides.synthetic.cohort import draw_demo_cohort
from tests.viewer.gui import raised, require_gui, settle

TRAIN = """
import sys
from pathlib import Path
from napari_emmil.prediction.analyse import analyse
from napari_emmil.training.train import train
from tests.tiny_encoder import write_tiny_encoder

folder = Path(sys.argv[1])
encoder = str(write_tiny_encoder(folder / "encoder"))
options = dict(patch_size=64, mpp=(1.0, 4.0), p1=30, p2=30, rounds=2, inner_folds=2, encoder=encoder)
run = train(folder / "labels.csv", folder / "slides", folder / "run", device="cpu", **options)
for slide in sys.argv[2:]:
    analyse(run, Path(slide), device="cpu")
"""


@pytest.fixture(scope="session")
def trained(tmp_path_factory, private_folders):
    """A synthetic cohort and its run: `labels`, `slides`, `unseen`, `encoder`, `run`.

    The results of the `unseen` slides and of the first training slide, `seen`, are kept already.
    """
    folder = tmp_path_factory.mktemp("trained")
    cohort = draw_demo_cohort(folder, per_class=4, side=8, unseen_side=14)
    seen = min(cohort.slides.iterdir())
    command = [sys.executable, "-c", TRAIN, folder, seen, *cohort.unseen]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    return SimpleNamespace(**vars(cohort), seen=seen, encoder=folder / "encoder", run=Run(folder / "run"))


@pytest.fixture(scope="session")
def window(private_folders):
    """One napari window for all tests, because each costs seconds."""
    require_gui()
    from qtpy.QtWidgets import QDialog

    from napari_emmil.viewer.app import open_viewer
    from napari_emmil.viewer.panel import panel_of

    viewer = open_viewer()
    viewer.window.resize(1366, 768)
    panel = panel_of(viewer)
    settle()
    panel.dialogs_at_start = [each for each in panel.window.findChildren(QDialog) if each.isVisible()]
    yield panel
    viewer.close()


@pytest.fixture
def panel(window, tmp_path, monkeypatch):
    """The window's panel, in a new and empty study. An exception in a slot fails the test."""
    monkeypatch.setattr(sys, "excepthook", lambda kind, error, trace: raised.append(error))
    monkeypatch.setenv("EMMIL_DATA", str(tmp_path / "reviews"))
    window.studies.create(tmp_path / "the-study")
    opacity = window.session.opacity
    window.window.setFocus()
    yield window
    from napari_emmil.viewer.session.jobs import Priority
    from napari_emmil.viewer.session.maps import RESEMBLANCE, Look

    session = window.session
    for priority in Priority:
        session.jobs.stop_all(priority)
    session.training = session.evaluating = None
    session.unsaved = ()
    if window.study_menu.dialog:
        window.study_menu.dialog.reject()
    window.studies.close()
    session.clear()
    session.error = ""
    session.blinded, session.overlays, session.shown_map, session.opacity = False, True, RESEMBLANCE, opacity
    session.look = Look()
    session.disclosed.clear()
    settle()
    errors, raised[:] = list(raised), []
    if errors:
        raise errors[0]
