"""Tables of figures: a name, then narrow columns of numbers."""

from collections.abc import Sequence

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QHeaderView, QTableWidget

from napari_emmil.viewer.controls import fill_table, table, tooltip

_NAME_WIDTH = 135


def figure_table(tip: str) -> QTableWidget:
    widget = table(tip, [])
    header = widget.horizontalHeader()
    header.setTextElideMode(Qt.TextElideMode.ElideRight)
    header.setMinimumSectionSize(16)
    return widget


def fill_figures(
    widget: QTableWidget,
    headings: Sequence[str],
    rows: Sequence[Sequence[str]],
    tips: Sequence[Sequence[str]] = (),
) -> None:
    """`tips` are laid out like `rows`."""
    widget.setColumnCount(len(headings))
    widget.setHorizontalHeaderLabels(headings)
    widget.horizontalHeader().setSectionResizeMode(0, QHeaderView.ResizeMode.Fixed)
    widget.setColumnWidth(0, _NAME_WIDTH)
    fill_table(widget, rows)
    for column, heading in enumerate(headings):
        widget.horizontalHeaderItem(column).setToolTip(tooltip(heading))
        for row in range(len(rows)):
            if column:
                widget.item(row, column).setTextAlignment(Qt.AlignmentFlag.AlignCenter)
            if tips:
                widget.item(row, column).setToolTip(tooltip(tips[row][column]))
