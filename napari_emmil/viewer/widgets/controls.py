"""Small widgets that every tab uses. Whatever text they are given stays text."""

import html
from collections.abc import Callable, Iterable, Sequence

from magicgui.widgets import FloatSlider
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QPaintEvent
from qtpy.QtWidgets import (
    QComboBox,
    QDoubleSpinBox,
    QFormLayout,
    QHBoxLayout,
    QHeaderView,
    QLabel,
    QMessageBox,
    QPushButton,
    QSizePolicy,
    QStyle,
    QStyleOptionComboBox,
    QStylePainter,
    QTableWidget,
    QTableWidgetItem,
    QVBoxLayout,
    QWidget,
)

ACCENT = "#0072b2"
WARNING = "#e69f00"
_TABLE_ROWS = 10


def tooltip(text: str) -> str:
    """Qt guesses whether a tooltip is markup, so make it markup that shows `text` as typed, and wraps."""
    return f"<p style='white-space: pre-wrap'>{html.escape(text)}</p>" if text else ""


def label(text: str = "", tip: str = "", *, style: str = "") -> QLabel:
    """Plain text that wraps. `style` is "title", "heading", "hint" or "warning"."""
    widget = QLabel()
    widget.setTextFormat(Qt.TextFormat.PlainText)
    widget.setWordWrap(True)
    widget.setIndent(0)
    widget.setText(text)
    widget.setToolTip(tooltip(tip))
    widget.setMinimumWidth(1)  # a long file name must not widen the panel
    widget.setStyleSheet(_STYLES[style])
    return widget


def plain_line(text: str, *, style: str = "") -> QLabel:
    """A label that takes the width that its text needs."""
    widget = label(text, style=style)
    widget.setWordWrap(False)
    widget.setMinimumWidth(0)
    return widget


_STYLES = {
    "": "",
    "title": "QLabel { font-size: 16pt; font-weight: bold; }",
    "heading": "QLabel { font-weight: bold; }",
    "hint": "QLabel { font-style: italic; }",
    "warning": f"QLabel {{ border-left: 3px solid {WARNING}; border-radius: 0; padding: 2px 4px; }}",
}


def show_text(widget: QLabel, text: str) -> None:
    """Set a label's text, and let it take no room while there is none."""
    widget.setText(text)
    widget.setVisible(bool(text))


def slot(action: Callable[[], object]) -> Callable[[], None]:
    """`action` for a Qt signal, which would otherwise pass it arguments such as `checked`."""

    def call() -> None:
        action()

    return call


def button(text: str, tip: str, on_click: Callable[[], object], *, primary: bool = False) -> QPushButton:
    """`primary` marks the next step."""
    widget = QPushButton(text.replace("&", "&&"))
    widget.setToolTip(tooltip(tip))
    widget.clicked.connect(slot(on_click))
    if primary:
        widget.setStyleSheet(
            f"QPushButton {{ padding: 6px; }} QPushButton:enabled {{ background: {ACCENT}; color: white; }}"
        )
    return widget


class _ElidingBox(QComboBox):
    """Qt would cut a long choice off in mid-letter."""

    def paintEvent(self, event: QPaintEvent | None) -> None:
        painter, look, style = QStylePainter(self), QStyleOptionComboBox(), self.style()
        assert style
        self.initStyleOption(look)
        whole = QStyle.ComplexControl.CC_ComboBox
        room = style.subControlRect(whole, look, QStyle.SubControl.SC_ComboBoxEditField, self).width()
        look.currentText = self.fontMetrics().elidedText(look.currentText, Qt.TextElideMode.ElideRight, room)
        painter.drawComplexControl(whole, look)
        painter.drawControl(QStyle.ControlElement.CE_ComboBoxLabel, look)


def combo(tip: str, on_pick: Callable[[int], None], items: Sequence[str] = ()) -> QComboBox:
    """`on_pick` gets the new index, except from `fill`."""
    widget = _ElidingBox()
    widget.setToolTip(tooltip(tip))
    keep_narrow(widget)
    widget.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
    widget.addItems(items)
    widget.currentIndexChanged.connect(on_pick)
    return widget


def keep_narrow(widget: QComboBox) -> None:
    """A long item must not widen the panel."""
    widget.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    widget.setMinimumContentsLength(8)


def fill(widget: QComboBox, items: Sequence[str], current: int = 0) -> None:
    widget.blockSignals(True)
    if list(items) != [widget.itemText(index) for index in range(widget.count())]:
        widget.clear()
        widget.addItems(items)
    widget.setCurrentIndex(current)
    widget.blockSignals(False)


def slider(tip: str, on_move: Callable[[float], None], high: float, step: float = 1) -> FloatSlider:
    """From 0 to `high`; `on_move` gets multiples of `step`. Its `native` is the widget."""
    # Not magicgui's integer slider, whose number takes the focus, and so the keys, whenever it changes.
    widget = FloatSlider(min=0, max=high, step=step)
    widget.native.setToolTip(tooltip(tip))
    number = widget.native.findChild(QDoubleSpinBox)
    number.setDecimals(0 if step >= 1 else 2)
    number.setFixedWidth(44)
    number.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
    widget.changed.connect(lambda value: on_move(round(value / step) * step))
    return widget


def table(tip: str, headings: Sequence[str], narrow: Sequence[int] = ()) -> QTableWidget:
    """A short, read-only table whose columns share the width that the `narrow` ones leave."""
    widget = QTableWidget(0, len(headings))
    widget.setToolTip(tooltip(tip))
    widget.setHorizontalHeaderLabels(headings)
    widget.setSelectionMode(QTableWidget.SelectionMode.NoSelection)
    widget.setWordWrap(False)
    widget.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
    across, down = widget.horizontalHeader(), widget.verticalHeader()
    assert across is not None
    assert down is not None
    across.setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
    for index in narrow:
        across.setSectionResizeMode(index, QHeaderView.ResizeMode.ResizeToContents)
    down.hide()
    down.setDefaultSectionSize(widget.fontMetrics().height() + 6)
    widget.hide()
    return widget


def fill_table(widget: QTableWidget, rows: Sequence[Sequence[str]]) -> None:
    widget.setRowCount(len(rows))
    for index, texts in enumerate(rows):
        for place, text in enumerate(texts):
            cell = QTableWidgetItem(text)
            cell.setFlags(Qt.ItemFlag.ItemIsEnabled)
            cell.setToolTip(tooltip(text))
            widget.setItem(index, place, cell)
    across = widget.horizontalHeader()
    assert across is not None
    widget.setFixedHeight(across.sizeHint().height() + min(len(rows), _TABLE_ROWS) * widget.rowHeight(0) + 8)
    widget.setVisible(bool(rows))


def row(*widgets: QWidget) -> QWidget:
    return _box(QHBoxLayout(), widgets)


def halves(left: QWidget, right: QWidget) -> QWidget:
    box, layout = QWidget(), QHBoxLayout()
    box.setLayout(layout)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(16)
    for widget in (left, right):
        layout.addWidget(widget, 1, Qt.AlignmentFlag.AlignTop)
    return box


def column(*widgets: QWidget) -> QWidget:
    return _box(QVBoxLayout(), widgets)


def _box(layout: QHBoxLayout | QVBoxLayout, widgets: Sequence[QWidget]) -> QWidget:
    box = QWidget()
    box.setLayout(layout)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(5)
    for widget in widgets:
        layout.addWidget(widget)
    return box


class Form(QWidget):
    """Fields beside their captions. A field with an empty caption takes the whole width."""

    def __init__(self, fields: Iterable[tuple[str, QWidget]]) -> None:
        super().__init__()
        self._layout = QFormLayout(self)
        self._layout.setContentsMargins(0, 0, 0, 0)
        self._layout.setVerticalSpacing(4)
        self._layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        for caption, field in fields:
            if caption:
                self._layout.addRow(plain_line(caption), field)
            else:
                self._layout.addRow(field)

    def offer(self, field: QWidget, offered: bool) -> None:
        field.setVisible(offered)
        if caption := self._layout.labelForField(field):
            caption.setVisible(offered)


class Section(QWidget):
    """A section that is one click away. `header.toggled` tells when it opens."""

    def __init__(self, title: str, tip: str, *widgets: QWidget, opened: bool = False) -> None:
        super().__init__()
        self.title, self.body = title, column(*widgets)
        self.header = QPushButton()
        self.header.setCheckable(True)
        self.header.setToolTip(tooltip(tip))
        self.header.setStyleSheet(
            "QPushButton { text-align: left; background: transparent; padding: 3px 0; }"
        )
        self.header.toggled.connect(self._show_body)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(3)
        layout.addWidget(self.header)
        layout.addWidget(self.body)
        self.header.setChecked(opened)
        self._show_body()

    def set_title(self, title: str) -> None:
        self.title = title
        self._show_body()

    def _show_body(self) -> None:
        opened = self.header.isChecked()
        self.header.setText(f"{'▾' if opened else '▸'} {self.title.replace('&', '&&')}")
        self.body.setVisible(opened)


def confirm(parent: QWidget, question: str, action: str, on_yes: Callable[[], object]) -> QMessageBox:
    """Ask without blocking the event loop. Cancel is the default."""
    box = QMessageBox(parent)
    box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    box.setWindowTitle("napari-emmil")
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setText(question)
    box.setDefaultButton(box.addButton(QMessageBox.StandardButton.Cancel))
    box.addButton(button(action, "", on_yes), QMessageBox.ButtonRole.DestructiveRole)
    box.open()
    return box


def ink(widget: QWidget, alpha: int = 255) -> QColor:
    """The theme's text colour, for widgets that paint themselves."""
    colour = QColor(widget.palette().color(widget.foregroundRole()))
    colour.setAlpha(alpha)
    return colour


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
