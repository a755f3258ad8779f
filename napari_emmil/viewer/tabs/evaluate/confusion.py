"""The confusion matrix. A click on a cell lists its slides, and opens the first."""

from collections.abc import Callable

from qtpy.QtCore import Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QListWidget, QListWidgetItem, QTableWidget, QVBoxLayout, QWidget

from napari_emmil.evaluation.record import Evaluation, Item, Scoring, TestedSlide
from napari_emmil.text import counted, percent
from napari_emmil.viewer.widgets.controls import ACCENT, label, show_text, tooltip
from napari_emmil.viewer.widgets.tables import cell_at, figure_table, fill_figures

_WRONG = "#d55e00"
_LISTED_ROWS = 5
_HEADINGS_WIDTH = 230  # pixels; beyond it the classes go by number


class Confusion(QWidget):
    def __init__(self, on_open: Callable[[TestedSlide], object]) -> None:
        super().__init__()
        self._shown: tuple[Evaluation, Scoring] | None = None
        self._listed: list[TestedSlide] = []
        self.matrix = figure_table(
            "Rows are labels, and columns are predictions. Click a count to see its slides."
        )
        self.matrix.setSelectionMode(QTableWidget.SelectionMode.SingleSelection)
        self.matrix.setStyleSheet(
            "QTableView::item:selected { background: #f0e442; color: black; }"  # apart from right and wrong
        )
        self.matrix.itemSelectionChanged.connect(self._list)
        self.caption = label()
        self.slides = QListWidget()
        self.slides.setUniformItemSizes(True)
        self.slides.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.slides.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.slides.setToolTip(tooltip("Click a slide to open it."))
        self.slides.currentRowChanged.connect(self._open)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(3)
        heading = label("Labels (rows) and predictions (columns)", "The confusion matrix.", style="heading")
        for widget in (heading, self.matrix, self.caption, self.slides):
            layout.addWidget(widget)
        self._on_open, self._blinded = on_open, False

    def set_scoring(self, evaluation: Evaluation, scoring: Scoring) -> None:
        self._shown = evaluation, scoring
        self.matrix.clearSelection()
        counts = [[len(items) for items in cells] for cells in scoring.confusion]
        names, headings = list(scoring.classes), list(scoring.columns)
        if sum(self.fontMetrics().horizontalAdvance(f" {name} ") for name in headings) > _HEADINGS_WIDTH:
            names = [f"{number}. {name}" for number, name in enumerate(names, start=1)]
            headings = [*(f"{number + 1}." for number in range(len(names))), "none"][: len(headings)]
        rows = [[name, *map(str, row)] for name, row in zip(names, counts, strict=True)]
        fill_figures(self.matrix, ["Label", *headings], rows)
        for column, name in enumerate(scoring.columns, start=1):
            cell_at(self.matrix, -1, column).setToolTip(tooltip(f"Prediction: {name}"))
        for row, numbers in enumerate(counts):
            for column, count in enumerate(numbers):
                colour = QColor(ACCENT if row == column else _WRONG)
                colour.setAlphaF(0.15 + 0.55 * count / sum(numbers) if count else 0)
                cell = cell_at(self.matrix, row, column + 1)
                cell.setBackground(colour)
                cell.setFlags(cell.flags() | Qt.ItemFlag.ItemIsSelectable)
                cell.setToolTip(
                    tooltip(f"{_describe(scoring, row, column, count)}. Click to see the slides.")
                )
        self._list()

    def set_blinded(self, blinded: bool) -> None:
        self._blinded = blinded
        self.matrix.clearSelection()
        self._list()

    def _open(self, row: int) -> None:
        if row >= 0:
            self._on_open(self._listed[row])

    def _list(self) -> None:
        self.slides.setCurrentRow(-1)
        self.slides.clear()
        self._listed = []
        chosen = self.matrix.selectedItems()
        if self._blinded:
            show_text(self.caption, "Blinded reading is on, so the slides of a cell are not listed.")
        elif self._shown and chosen:
            self._fill(*self._shown, chosen[0].row(), chosen[0].column() - 1)
        else:
            show_text(self.caption, "Click a count to see its slides.")
        self.slides.setVisible(bool(self._listed))
        if self._listed:
            self.slides.setFixedHeight(
                min(len(self._listed), _LISTED_ROWS) * self.slides.sizeHintForRow(0) + 8
            )
            self.slides.setCurrentRow(0)

    def _fill(self, evaluation: Evaluation, scoring: Scoring, row: int, column: int) -> None:
        items = sorted(scoring.confusion[row][column], key=lambda item: -_confidence(item))
        show_text(self.caption, f"{_describe(scoring, row, column, len(items))}{':' if items else '.'}")
        for item in items:
            for slide in (evaluation.slides[index] for index in item.slides):
                text = slide.name if scoring.level == "slide" else f"{item.name}: {slide.name}"
                sure = f" ({percent(_confidence(item))} sure)" if item.probabilities else ""
                about = slide.note or "The Prediction tab shows the loaded model's answer, which may differ."
                QListWidgetItem(text + sure, self.slides).setToolTip(tooltip(f"{text}\n{about}"))
                self._listed.append(slide)


def _confidence(item: Item) -> float:
    return item.probabilities[item.prediction or 0] if item.probabilities else 0


def _describe(scoring: Scoring, row: int, column: int, count: int) -> str:
    said = f"predicted “{scoring.classes[column]}”" if column < len(scoring.classes) else "with no answer"
    return f"{counted(count, scoring.level)} labelled “{scoring.classes[row]}”, {said}"
