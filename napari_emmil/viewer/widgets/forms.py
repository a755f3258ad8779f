"""Forms made of magicgui's fields."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from magicgui.types import FileDialogMode
from magicgui.widgets import CheckBox, FileEdit
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QCheckBox, QComboBox, QListWidget, QListWidgetItem, QSpinBox

from napari_emmil.viewer.widgets.controls import Form, slot, tooltip

Choice = QComboBox | QSpinBox | QCheckBox | QListWidget
"""A list's value is the texts of its ticked items."""
TABLE_FILES = "Tables (*.csv *.tsv *.txt *.xlsx *.xls *.ods);;All files (*)"


def path_box(title: str, tip: str, *, folder: bool = False) -> FileEdit:
    box = FileEdit(
        mode=FileDialogMode("d" if folder else "r"), filter=None if folder else TABLE_FILES, label=title
    )
    box.line_edit.value, box.choose_btn.text = "", "Choose…"
    box.line_edit.tooltip = box.choose_btn.tooltip = box.tooltip = tooltip(tip)
    return box


def form_of(fields: Iterable[Any]) -> Form:
    """magicgui widgets under their labels. Its own container misaligns them in napari's style."""
    return Form(("" if isinstance(field, CheckBox) else field.label, field.native) for field in fields)


def chosen_path(box: FileEdit) -> Path | None:
    text = box.line_edit.value.strip().strip('"')  # Windows copies a path with quotes
    return Path(text).expanduser().absolute() if text else None


def show_path(box: FileEdit, path: Path | None) -> None:
    if path != chosen_path(box):
        box.line_edit.value = str(path or "")


def choice_of(control: Choice) -> Any:
    if isinstance(control, QListWidget):
        return [item.text() for item in _items(control) if item.checkState() == Qt.CheckState.Checked]
    if isinstance(control, QComboBox):
        return control.currentText()
    return control.value() if isinstance(control, QSpinBox) else control.isChecked()


def choose(control: Choice, value: Any) -> None:
    """What a drop-down list lacks becomes its first item."""
    if isinstance(control, QListWidget):
        for item in _items(control):
            item.setCheckState(Qt.CheckState.Checked if item.text() in value else Qt.CheckState.Unchecked)
    elif isinstance(control, QComboBox):
        control.setCurrentIndex(max(control.findText(value), 0))
    elif isinstance(control, QSpinBox):
        control.setValue(value)
    else:
        control.setChecked(value)


def on_choice(control: Choice, action: Callable[[], object]) -> None:
    if isinstance(control, QListWidget):
        control.itemChanged.connect(slot(action))
    elif isinstance(control, QComboBox):
        control.currentIndexChanged.connect(slot(action))
    else:
        (control.valueChanged if isinstance(control, QSpinBox) else control.toggled).connect(slot(action))


def _items(control: QListWidget) -> list[QListWidgetItem]:
    return list(filter(None, map(control.item, range(control.count()))))
