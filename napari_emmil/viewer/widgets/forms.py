"""Forms made of magicgui's fields."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from magicgui.types import FileDialogMode
from magicgui.widgets import CheckBox, FileEdit

from napari_emmil.viewer.widgets.controls import Form, tooltip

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
