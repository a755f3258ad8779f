"""From a table's wordings to classes: several at once, by a rule, or for one slide."""

from collections.abc import Iterable, Sequence
from typing import Any

from psygnal import Signal
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QAbstractItemView, QHeaderView, QLineEdit, QTableWidget, QTableWidgetItem

from napari_emmil.cohort.labelling import LabelledSlide
from napari_emmil.cohort.options import TableOptions
from napari_emmil.cohort.preview import Preview
from napari_emmil.cohort.tables.labels import Label
from napari_emmil.text import folded, text_key, tidy
from napari_emmil.viewer.widgets.controls import button, column, fill_table, label, row, slot, table, tooltip

NO_LABEL = "(no label)"
_SHOWN_ROWS = 500
_Trigger = QAbstractItemView.EditTrigger
_EDIT_TRIGGERS: Any = _Trigger.DoubleClicked | _Trigger.EditKeyPressed | _Trigger.AnyKeyPressed


class LabelEditor:
    changed = Signal()

    def __init__(self) -> None:
        self._preview = Preview()
        self._shown_labels: list[Label] = []
        self._shown_slides: list[LabelledSlide] = []
        self._merge: dict[str, str] = {}
        self._rules: dict[str, str] = {}
        self._corrections: dict[str, str] = {}
        self._left_out: set[str] = set()

        self.text = _box("Labels that contain…", "Show only these labels. “Add rule” gives them all a class.")
        how = "Untick a label to leave it out. Select several with Shift or Ctrl to give them one class."
        self.labels = table(how, ("Label", "Rows", "Class"), narrow=[1])
        self.labels.setSelectionMode(QAbstractItemView.SelectionMode.ExtendedSelection)
        self.labels.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.name = _box("Class", "The class for the selected labels, or for the rule.")
        self.assign = button("Assign", "Give the selected labels this class.", self._assign)
        self.add_rule = button(
            "Add rule",
            "Give this class to all labels with the text above, now or later.",
            self._rule,
        )
        self.leave_out = button("Leave out", "Do not use the rows of the selected labels.", self._leave_out)
        self.rules = table("Untick a rule to remove it.", ("Rule: contains", "Class"))
        self.find = _box("Slides whose names contain…", f"Up to {_SHOWN_ROWS} slides are listed.")
        correct = "Type over a slide's class to correct it, and clear it to go back to the table's."
        self.slides = table(correct, ("Slide", "Class", "Patient"))
        actions = row(self.name, self.assign, self.add_rule, self.leave_out)
        self._by_label = column(label(how), self.text, self.labels, actions, self.rules)
        self._by_slide = column(label(correct), self.find, self.slides)
        self.native = column(self._by_label, self._by_slide)

        for widget, place in ((self.labels, 2), (self.rules, 1)):  # wordings need the room
            header = widget.horizontalHeader()
            assert header is not None
            header.setSectionResizeMode(place, QHeaderView.ResizeMode.Fixed)
            header.resizeSection(place, 11 * widget.fontMetrics().averageCharWidth())
        for widget in (self.labels, self.slides):
            widget.setEditTriggers(_EDIT_TRIGGERS)
        for action in (self.assign, self.add_rule, self.leave_out):
            action.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # or the tab scrolls when it is disabled
        self.labels.itemChanged.connect(self._edit_label)
        self.labels.itemSelectionChanged.connect(self._enable)
        self.rules.itemChanged.connect(self._remove_rule)
        self.slides.itemChanged.connect(self._edit_slide)
        self.text.textChanged.connect(slot(self.labels.clearSelection))
        self.text.textChanged.connect(slot(self._show_labels))
        self.name.textChanged.connect(slot(self._enable))
        self.find.textChanged.connect(slot(self._show_slides))

    def options(self) -> dict[str, Any]:
        pairs = {"merge": self._merge, "contains": self._rules, "relabel": self._corrections}
        return pairs | {"leave_out": tuple(sorted(self._left_out))}

    def show_options(self, options: TableOptions) -> None:
        self._merge, self._rules = dict(options.merge), dict(options.contains)
        self._corrections, self._left_out = dict(options.relabel), set(options.leave_out)

    def show(self, preview: Preview) -> None:
        if [each.text for each in preview.labels] != [each.text for each in self._preview.labels]:
            self.labels.clearSelection()
        self._preview = preview
        self._by_label.setVisible(bool(preview.labels))
        self._by_slide.setVisible(bool(preview.slides or preview.unused))
        self._show_labels()
        self._show_slides()

    def _show_labels(self) -> None:
        wanted = folded(self.text.text())
        found = [each for each in self._preview.labels if each.rows and wanted in folded(each.text)]
        self._shown_labels = found[:_SHOWN_ROWS]
        rows = [(e.text or NO_LABEL, str(e.rows), e.becomes or "") for e in self._shown_labels]
        _fill(self.labels, rows, map(_is_ticked, self._shown_labels), editable=2)
        _fill(self.rules, list(self._rules.items()), [True] * len(self._rules))
        self._enable()

    def _show_slides(self) -> None:
        wanted, everyone = folded(self.find.text()), [*self._preview.slides, *self._preview.unused]
        found = sorted((each for each in everyone if wanted in folded(each.name)), key=lambda each: each.name)
        self._shown_slides = found[:_SHOWN_ROWS]
        _fill(self.slides, [(s.name, s.label, s.patient) for s in self._shown_slides], (), editable=1)
        self.slides.blockSignals(True)
        for index, slide in enumerate(self._shown_slides):
            if slide.correction:
                cell = _cell(self.slides, index, 1)
                font = cell.font()
                font.setBold(True)
                cell.setFont(font)
                cell.setToolTip(tooltip("You corrected this. Clear it to go back to the table's label."))
        self.slides.blockSignals(False)

    def _selected(self) -> list[Label]:
        rows = sorted({index.row() for index in self.labels.selectedIndexes()})
        return [self._shown_labels[index] for index in rows if index < len(self._shown_labels)]

    def _enable(self) -> None:
        has_name, selected = bool(tidy(self.name.text())), bool(self._selected())
        self.assign.setEnabled(has_name and selected)
        self.add_rule.setEnabled(has_name and bool(tidy(self.text.text()) and self._shown_labels))
        self.leave_out.setEnabled(selected)

    def _assign(self) -> None:
        self._choose(self._selected(), tidy(self.name.text()))
        self.labels.clearSelection()

    def _leave_out(self) -> None:
        self._choose(self._selected(), None)
        self.labels.clearSelection()

    def _rule(self) -> None:
        text = tidy(self.text.text())
        self._rules = {rule: name for rule, name in self._rules.items() if folded(rule) != folded(text)}
        self._rules[text] = tidy(self.name.text())
        self.text.clear()
        self.changed.emit()

    def _remove_rule(self, item: QTableWidgetItem) -> None:
        if item.checkState() == Qt.CheckState.Unchecked:
            self._rules.pop(item.text(), None)
            self.changed.emit()

    def _edit_label(self, item: QTableWidgetItem) -> None:
        each = self._shown_labels[item.row()]
        if item.column():
            self._choose([each], tidy(item.text()))
        elif item.checkState() == Qt.CheckState.Unchecked:
            self._choose([each], None)
        else:  # a missing value is used only as a class of its own
            self._choose([each], "" if each.is_stated else each.text)

    def _choose(self, labels: Sequence[Label], name: str | None) -> None:
        """None leaves them out, and an empty name takes back any choice. Labels now gone lose theirs."""
        others = {text_key(each.text) for each in self._preview.labels} - {text_key(e.text) for e in labels}
        self._merge = {text: merged for text, merged in self._merge.items() if text_key(text) in others}
        others |= set(map(text_key, [*self._merge.values(), *self._rules.values()])) - {text_key(name or "")}
        self._left_out = {text for text in self._left_out if text_key(text) in others}
        for each in labels:
            if name is None:
                self._left_out.add(each.text)
            elif name:
                self._merge[each.text] = name
        self.changed.emit()

    def _edit_slide(self, item: QTableWidgetItem) -> None:
        slide = self._shown_slides[item.row()]
        name = slide.correction or self._preview.full_names[slide.match.path]
        self._corrections.pop(name, None)
        if typed := tidy(item.text()):
            self._corrections[name] = typed
        self.changed.emit()


def _is_ticked(each: Label) -> bool:
    return each.becomes is not None and (each.is_stated or each.is_oversight)


def _box(placeholder: str, tip: str) -> QLineEdit:
    box = QLineEdit()
    box.setPlaceholderText(placeholder)
    box.setToolTip(tooltip(tip))
    return box


def _fill(
    widget: QTableWidget, rows: Sequence[Sequence[str]], ticks: Iterable[bool], editable: int | None = None
) -> None:
    widget.blockSignals(True)
    fill_table(widget, rows)
    for index, texts in enumerate(rows):
        for place in range(len(texts)):
            cell = _cell(widget, index, place)
            cell.setFlags(cell.flags() | Qt.ItemFlag.ItemIsSelectable)
            if place == editable:
                cell.setFlags(cell.flags() | Qt.ItemFlag.ItemIsEditable)
    for index, is_ticked in enumerate(ticks):
        cell = _cell(widget, index, 0)
        cell.setFlags(cell.flags() | Qt.ItemFlag.ItemIsUserCheckable)
        cell.setCheckState(Qt.CheckState.Checked if is_ticked else Qt.CheckState.Unchecked)
    widget.blockSignals(False)


def _cell(widget: QTableWidget, index: int, place: int) -> QTableWidgetItem:
    cell = widget.item(index, place)
    assert cell
    return cell
