"""File dialogs that do not block the event loop."""

from collections.abc import Callable
from pathlib import Path

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog, QWidget


def pick_folder(parent: QWidget, title: str, on_pick: Callable[[Path], object]) -> None:
    dialog = _dialog(parent, title, on_pick)
    dialog.setFileMode(QFileDialog.FileMode.Directory)
    dialog.open()


def pick_target(parent: QWidget, title: str, name: str, kind: str, on_pick: Callable[[Path], object]) -> None:
    """A file to write, of that kind. It suggests `name`, and asks before one is replaced."""
    suffix = name.rpartition(".")[2]
    dialog = _dialog(parent, title, on_pick)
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
