"""One evaluation beside another, with the paired differences."""

from qtpy.QtWidgets import QVBoxLayout, QWidget

from napari_emmil.evaluation.record import Comparison
from napari_emmil.evaluation.report.wording import PAIRED, comparison_rows, comparison_title
from napari_emmil.viewer.widgets.controls import label
from napari_emmil.viewer.widgets.tables import figure_table, fill_figures


class ComparisonView(QWidget):
    def __init__(self, headings: tuple[str, str]) -> None:
        super().__init__()
        self._headings = headings
        self.caption, self.table = label(tip=PAIRED), figure_table(PAIRED)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.caption)
        layout.addWidget(self.table)
        self.hide()

    def set_comparison(self, comparison: Comparison | None) -> None:
        self.setVisible(comparison is not None)
        if comparison:
            self.caption.setText(comparison_title(comparison))
            rows = comparison_rows(comparison)
            shown = [[title, before, after, interval] for title, before, after, _, interval in rows]
            tips = [[row[0], *self._headings, f"{row[3]}. {PAIRED}"] for row in rows]
            fill_figures(self.table, ["", *self._headings, "Difference"], shown, tips)
