"""Tables of figures: a name, then narrow columns of numbers."""

from collections.abc import Sequence

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QHeaderView, QTableWidget, QTableWidgetItem

from napari_emmil.viewer.widgets.controls import fill_table, table, tooltip

_LEAST_WIDTH = 30
_SHOWN_ROWS = 20


def figure_table(tip: str) -> QTableWidget:
    widget = table(tip, [])
    header = widget.horizontalHeader()
    assert header is not None
    header.setMinimumSectionSize(_LEAST_WIDTH)
    header.setHighlightSections(False)
    return widget


def cell_at(widget: QTableWidget, row: int, column: int) -> QTableWidgetItem:
    """Row −1 is the heading."""
    cell = widget.horizontalHeaderItem(column) if row < 0 else widget.item(row, column)
    assert cell is not None
    return cell


def fill_figures(
    widget: QTableWidget,
    headings: Sequence[str],
    rows: Sequence[Sequence[str]],
    tips: Sequence[Sequence[str]] = (),
) -> None:
    """`tips` are laid out like `rows`."""
    widget.setColumnCount(len(headings))
    widget.setHorizontalHeaderLabels(headings)
    fill_table(widget, rows)
    header = widget.horizontalHeader()
    assert header is not None
    header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
    header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
    widget.setFixedHeight(header.sizeHint().height() + min(len(rows), _SHOWN_ROWS) * widget.rowHeight(0) + 8)
    for column in range(len(headings)):
        for row in range(len(rows)):
            if column:
                cell_at(widget, row, column).setTextAlignment(Qt.AlignmentFlag.AlignCenter)
            if tips:
                cell_at(widget, row, column).setToolTip(tooltip(tips[row][column]))
