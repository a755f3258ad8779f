"""How to read the label table, with a preview of what that gives."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, FileEdit, LineEdit
from psygnal import Signal

from napari_emmil.cohort.options import TableOptions
from napari_emmil.cohort.preview import Preview
from napari_emmil.cohort.tables.table import ROLES, Role
from napari_emmil.settings import take_options
from napari_emmil.viewer.tabs.train.label_editor import LabelEditor
from napari_emmil.viewer.widgets.controls import column, keep_narrow, tooltip
from napari_emmil.viewer.widgets.forms import chosen_path, form_of, path_box, show_path

_TITLES = {
    "slide": "Slide column",
    "label": "Label column",
    "patient": "Patient column",
    "mpp": "µm/px column",
}
_OWN_FIELDS = {"order": "ordinal", "time_column": "survival", "event_column": "survival"}
_TARGETS = (
    ("automatic", "auto"),
    ("diagnoses or other classes", "classes"),
    ("grades, in order", "ordinal"),
    ("a number", "number"),
    ("survival", "survival"),
)


class TableForm:
    changed = Signal()

    def __init__(self) -> None:
        self._preview = Preview()
        self._given = TableOptions()
        self.fields: dict[str, Any] = {}
        self.fields["sheet"] = ComboBox(label="Excel tab", choices=self._sheets)
        self.fields["target"] = ComboBox(label="Target", choices=_TARGETS)
        self.fields["order"] = LineEdit(label="Order of grades")
        self.fields["order"].native.setPlaceholderText("lowest first, as in low, high")
        for name, title in (("time_column", "Time column"), ("event_column", "Event column")):
            self.fields[name] = ComboBox(label=title, choices=partial(self._any_column, name))
        for role in ROLES:
            self.fields[f"{role}_column"] = ComboBox(
                label=_TITLES[role], choices=partial(self._columns, role)
            )
        self.fields |= {
            "patient_table": path_box(
                "Second table", TableOptions.model_fields["patient_table"].description or ""
            ),
            "encoding": LineEdit(label="Text encoding"),
            "match_prefix": CheckBox(text="Match slides by the start of their names"),
        }
        self.fields["encoding"].native.setPlaceholderText("automatic")
        for name, field in self.fields.items():
            field.tooltip = tooltip(TableOptions.model_fields[name].description or "")
            field.changed.connect(lambda: self.changed.emit())
        self._choosers = [field for field in self.fields.values() if isinstance(field, ComboBox)]
        for chooser in self._choosers:
            keep_narrow(chooser.native)
        self.editor = LabelEditor()
        self.editor.changed.connect(lambda: self.changed.emit())
        self._form = form_of(self.fields.values())
        self.native = column(self._form, self.editor.native)
        self.fields["target"].changed.connect(self._follow_target)
        self._follow_target()

    def options(self) -> TableOptions:
        values = {name: field.value or None for name, field in self.fields.items()}
        values |= {
            "patient_table": chosen_path(self.fields["patient_table"]),
            "match_prefix": bool(values["match_prefix"]),
        }
        values |= {name: None for name, kind in _OWN_FIELDS.items() if kind != values["target"]}
        if values["target"] == "survival":
            values["label_column"] = None
        values["order"] = values["order"] or ()
        return take_options(TableOptions, self._given.model_dump() | values | self.editor.options())

    def show_options(self, options: TableOptions) -> None:
        """Those that have no field here are kept as they are."""
        self._given = options
        self.editor.show_options(options)
        self.show(Preview())
        target = options.target if options.kind == "classes" else options.kind
        shown = {"target": target, "order": ", ".join(options.order)}
        with self.changed.blocked():
            for name, field in self.fields.items():
                value = shown.get(name, getattr(options, name))
                if isinstance(field, FileEdit):
                    show_path(field, getattr(options, name))
                else:
                    field.value = "" if value is None else value

    def show(self, preview: Preview) -> None:
        self._preview = preview
        with self.changed.blocked():
            for chooser in self._choosers:
                chooser.reset_choices()
        self.editor.show(preview)

    def _follow_target(self) -> None:
        target = self.fields["target"].value
        for name, kind in _OWN_FIELDS.items():
            self._form.offer(self.fields[name].native, kind == target)
        self._form.offer(self.fields["label_column"].native, target != "survival")

    def _any_column(self, option: str, _: object) -> list[tuple[str, str]]:
        return [("choose…", ""), *self._offers(option, self._preview.columns)]

    def _sheets(self, _: object) -> list[tuple[str, str]]:
        return [("automatic", ""), *self._offers("sheet", self._preview.sheets)]

    def _columns(self, role: Role, _: object) -> list[tuple[str, str]]:
        found = self._preview.roles.get(role, "none")
        return [(f"automatic ({found})", ""), *self._offers(f"{role}_column", self._preview.columns)]

    def _offers(self, option: str, names: Iterable[str]) -> list[tuple[str, str]]:
        """A choice stays on offer while the table lacks it, or a slip in the spreadsheet would erase it."""
        chosen = self.fields[option].value if option in self.fields else None
        return [
            (name, name) for name in dict.fromkeys([*names, getattr(self._given, option), chosen]) if name
        ]
