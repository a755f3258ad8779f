"""How to read the label table, with a preview of what that gives."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, FileEdit, LineEdit
from psygnal import Signal
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QAbstractItemView, QTableWidgetItem

from napari_emmil.cohort.options import TableOptions
from napari_emmil.cohort.preview import Preview
from napari_emmil.cohort.table import ROLES, Role
from napari_emmil.viewer.widgets.controls import column, fill_table, keep_narrow, label, table, tooltip
from napari_emmil.viewer.widgets.forms import chosen_path, form_of, path_box, show_path

_TITLES = {
    "slide": "Slide column",
    "label": "Label column",
    "patient": "Patient column",
    "mpp": "µm/px column",
}
_SHOWN_ROWS = 500


class TableForm:
    changed = Signal()

    def __init__(self) -> None:
        self._preview = Preview()
        self._given = TableOptions()
        self._merge: dict[str, str] = {}
        self._left_out: set[str] = set()
        self.fields: dict[str, Any] = {}
        self.fields["sheet"] = ComboBox(label="Excel tab", choices=self._sheets)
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
        how = "Untick a label to leave it out. Type the same class beside two labels to merge them."
        self.labels = table(how, ("Label", "Rows", "Class"), narrow=[1])
        self.labels.setEditTriggers(QAbstractItemView.EditTrigger.AllEditTriggers)
        self.labels.itemChanged.connect(self._edit)
        self.slides = table(
            f"What was matched; up to {_SHOWN_ROWS} slides are listed.", ("Slide", "Class", "Patient")
        )
        self.native = column(form_of(self.fields.values()), label(how), self.labels, self.slides)

    def options(self) -> TableOptions:
        values = {name: field.value or None for name, field in self.fields.items()}
        values |= {
            "patient_table": chosen_path(self.fields["patient_table"]),
            "match_prefix": bool(values["match_prefix"]),
        }
        values |= {"merge": self._merge, "leave_out": tuple(sorted(self._left_out))}
        return TableOptions(**self._given.model_dump() | values)

    def show_options(self, options: TableOptions) -> None:
        """Those that have no field here are kept as they are."""
        self._given, self._merge, self._left_out = options, dict(options.merge), set(options.leave_out)
        self.show(Preview())
        with self.changed.blocked():
            for name, field in self.fields.items():
                value = getattr(options, name)
                if isinstance(field, FileEdit):
                    show_path(field, value)
                else:
                    field.value = "" if value is None else value

    def show(self, preview: Preview) -> None:
        self._preview = preview
        with self.changed.blocked():
            for chooser in self._choosers:
                chooser.reset_choices()
        self.labels.blockSignals(True)
        labels = [each for each in preview.labels if each.text][:_SHOWN_ROWS]
        fill_table(
            self.labels, [(e.text, str(e.rows), e.becomes or self._merge.get(e.text, e.text)) for e in labels]
        )
        for index, each in enumerate(labels):
            name, becomes = self._label_cells(index)
            name.setFlags(name.flags() | Qt.ItemFlag.ItemIsUserCheckable)
            name.setCheckState(Qt.CheckState.Unchecked if each.becomes is None else Qt.CheckState.Checked)
            becomes.setFlags(becomes.flags() | Qt.ItemFlag.ItemIsEditable)
        self.labels.blockSignals(False)
        fill_table(self.slides, [(s.name, s.label, s.patient) for s in preview.slides[:_SHOWN_ROWS]])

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

    def _label_cells(self, row: int) -> tuple[QTableWidgetItem, QTableWidgetItem]:
        name, becomes = self.labels.item(row, 0), self.labels.item(row, 2)
        assert name
        assert becomes
        return name, becomes

    def _edit(self, item: QTableWidgetItem) -> None:
        name, typed = self._label_cells(item.row())
        becomes = typed.text().strip()
        others = {each.text for each in self._preview.labels} - {
            name.text()
        }  # any that have gone are dropped
        self._merge = {text: merged for text, merged in self._merge.items() if text in others}
        self._left_out &= others
        if name.checkState() == Qt.CheckState.Unchecked:
            self._left_out.add(name.text())
        elif becomes not in ("", name.text()):
            self._merge[name.text()] = becomes
        self.changed.emit()
