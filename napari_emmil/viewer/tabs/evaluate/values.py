"""The evaluation of a number or a risk: its plot, its hazard ratios, and the largest errors."""

from collections.abc import Callable

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QListWidget, QVBoxLayout, QWidget

from napari_emmil.evaluation.record import Evaluation, TestedSlide, ValueScoring
from napari_emmil.evaluation.report.wording import HAZARDS, ratio_texts
from napari_emmil.export.drawing.colours import class_colours
from napari_emmil.text import counted, rounded
from napari_emmil.viewer.tabs.evaluate.plots import SquarePlot
from napari_emmil.viewer.widgets.controls import Section, label, show_text, slot, tooltip
from napari_emmil.viewer.widgets.tables import figure_table, fill_figures

_LISTED = 20


class Values(QWidget):
    def __init__(self, on_open: Callable[[TestedSlide], object]) -> None:
        super().__init__()
        self.scatter = SquarePlot(
            "Held-out estimates",
            "True value",
            "Estimate",
            "On the dotted line, an estimate is right.",
            dots=True,
        )
        self.curves = SquarePlot(
            "Kaplan-Meier", "Time", "No event", "The groups were cut on training patients.", dots=False
        )
        self.scatter.joined = self.curves.diagonal = False
        self.caption, self.hazards = label(), figure_table(HAZARDS)
        self.slides = QListWidget()
        self.slides.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.slides.setTextElideMode(Qt.TextElideMode.ElideLeft)
        self.slides.setFixedHeight(120)
        self.slides.setToolTip(tooltip("Click a slide to open it."))
        self.slides.itemClicked.connect(slot(lambda: on_open(self._listed[self.slides.currentRow()])))
        self.worst = Section("Largest errors", "The estimates furthest from the truth.", self.slides)
        self._listed: list[TestedSlide] = []
        self._blinded = False
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        for widget in (self.scatter, self.curves, self.caption, self.hazards, self.worst):
            layout.addWidget(widget)

    def set_scoring(self, evaluation: Evaluation, scoring: ValueScoring) -> None:
        self.scatter.setVisible(scoring.kind == "number")
        self.curves.setVisible(scoring.kind == "survival")
        self.hazards.setVisible(bool(scoring.hazard_ratios))
        self.slides.clear()
        self._listed = []
        if scoring.kind == "number":
            self._show_numbers(evaluation, scoring)
        else:
            self._show_survival(scoring)
        self.set_blinded(self._blinded)

    def set_blinded(self, blinded: bool) -> None:
        self._blinded = blinded
        self.worst.setVisible(bool(self._listed) and not blinded)

    def _show_numbers(self, evaluation: Evaluation, scoring: ValueScoring) -> None:
        points = [(item.truth, item.value or 0) for item in scoring.answered]
        low, high = min(map(min, points), default=0), max(map(max, points), default=1)
        span = (high - low) or 1
        self.scatter.ends = (rounded(low, 2), rounded(high, 2), "")
        self.scatter.set_lines([("#3d9bd6", [((x - low) / span, (y - low) / span) for x, y in points])])
        show_text(self.caption, f"“{scoring.column}”, on the same scale across and up.")
        for item in sorted(scoring.answered, key=lambda each: -abs(each.truth - (each.value or 0)))[:_LISTED]:
            self._listed.append(evaluation.slides[item.slides[0]])
            self.slides.addItem(f"{item.name}: {rounded(item.value or 0)} for {rounded(item.truth)}")

    def _show_survival(self, scoring: ValueScoring) -> None:
        colours = class_colours([curve.name for curve in scoring.curves])
        end = max(item.truth for item in scoring.items) or 1
        self.curves.ends = ("0", rounded(end), "1")
        self.curves.set_lines([(colours[c.name], [(x / end, y) for x, y in c.steps]) for c in scoring.curves])
        counts = (
            f"{hue}: {curve.name}, {counted(curve.patients, 'patient')}, {counted(curve.events, 'event')}."
            for hue, curve in zip(("Blue", "Orange"), scoring.curves, strict=False)
        )
        show_text(self.caption, " ".join([*counts, f"Time is “{scoring.column}”."]))
        rows = [[name, *ratio_texts(each)] for name, each in scoring.hazard_ratios.items()]
        fill_figures(
            self.hazards, ["Hazard ratio", "", "95%"], rows, [[row[0], HAZARDS, HAZARDS] for row in rows]
        )
