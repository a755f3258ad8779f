"""File dialogs that do not block the event loop."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog, QWidget

from napari_emmil.model.run import Run
from napari_emmil.slides.files import SLIDE_SUFFIXES
from napari_emmil.viewer.session.session import Session
from napari_emmil.viewer.slide_guard import refuse_slide

RUN_TIP = "Choose the folder that a training wrote (a run)."
SLIDE_TIP = "Open a whole-slide image. You can also drop one on the window."


def pick_slides(parent: QWidget, session: Session) -> None:
    kinds = f"Slides ({' '.join(f'*{suffix}' for suffix in SLIDE_SUFFIXES)});;All files (*)"
    names, _ = QFileDialog.getOpenFileNames(parent, "Open slides", "", kinds)
    with session.reporting():
        session.open_slides([Path(name) for name in names])


def pick_folder(parent: QWidget, title: str, on_pick: Callable[[Path], object]) -> None:
    dialog = _dialog(parent, title, on_pick)
    dialog.setFileMode(QFileDialog.FileMode.Directory)
    dialog.open()


def pick_run(parent: QWidget, session: Session) -> None:
    def load(folder: Path) -> None:
        session.jobs.in_thread(partial(Run, folder), session.use_run)

    pick_folder(parent, "Choose the folder of a trained model", load)


def pick_target(
    parent: QWidget, session: Session, title: str, name: str, kind: str, on_pick: Callable[[Path], object]
) -> None:
    """A file to write, of that kind. It suggests `name`, asks before one is replaced, and refuses a slide."""

    def picked(path: Path) -> None:
        with session.reporting():
            refuse_slide(path)
            on_pick(path)

    suffix = name.rpartition(".")[2]
    dialog = _dialog(parent, title, picked)
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setNameFilter(f"{kind} (*.{suffix})")
    dialog.setDefaultSuffix(suffix)
    dialog.selectFile(name)
    dialog.open()


def _dialog(parent: QWidget, title: str, on_pick: Callable[[Path], object]) -> QFileDialog:
    def picked(chosen: str) -> None:
        on_pick(Path(chosen))

    dialog = QFileDialog(parent, title)
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    dialog.fileSelected.connect(picked)
    return dialog
