"""A finished evaluation: the main figures first, and the rest one click away."""

from collections.abc import Callable, Sequence

from qtpy.QtCore import Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QTableWidget, QVBoxLayout, QWidget

from napari_emmil.evaluation.record import Evaluation, Figures, Scoring, TestedSlide, ValueScoring
from napari_emmil.evaluation.report.wording import (
    DECISIONS,
    MEASURES,
    OPERATING,
    VARIANTS,
    confounds_text,
    count_text,
    interval_text,
    main_measures,
    threshold_text,
    value_text,
)
from napari_emmil.export.drawing.colours import class_colours
from napari_emmil.text import counted
from napari_emmil.viewer.tabs.evaluate.comparison import ComparisonView
from napari_emmil.viewer.tabs.evaluate.confusion import Confusion
from napari_emmil.viewer.tabs.evaluate.plots import MainFigures, SquarePlot
from napari_emmil.viewer.tabs.evaluate.values import Values
from napari_emmil.viewer.widgets.controls import Section, combo, fill, label, row, show_text
from napari_emmil.viewer.widgets.tables import cell_at, figure_table, fill_figures

_HOVER = "Point at a figure to see its 95% interval."
Line = tuple[str, str, Figures]
"""A row's name, its tooltip and its figures."""


class Results(QWidget):
    def __init__(self, on_open: Callable[[TestedSlide], object]) -> None:
        super().__init__()
        self.evaluation: Evaluation | None = None
        self.protocol, self.warning, self.warnings = label(), label(style="warning"), label(style="warning")
        self.warning_section = Section("", "What to know before trusting these figures.", self.warnings)
        self.scoring = combo("Count each slide, or each patient once.", lambda _: self._draw())
        self.figures, self.confusion = MainFigures(), Confusion(on_open)
        self.confounds = label(tip="How well each of these tells the label by itself. 0.5 is chance.")
        self.roc = SquarePlot(
            "ROC",
            "1 − specificity",
            "Sensitivity",
            "Each class against the rest, in the colours of the table below. Top left is best.",
            dots=False,
        )
        self.reliability = SquarePlot(
            "Reliability",
            "Confidence",
            "Accuracy",
            "How often answers of a given confidence were right. On the dotted line, confidence is honest.",
            dots=True,
        )
        self.classes, self.groups, self.variants = (figure_table(_HOVER) for _ in range(3))
        self.group_section = Section("By group", "By fold, and by the column that was chosen.", self.groups)
        self.variant_section = Section(
            "Other methods", "On the same folds. The report has more.", self.variants
        )
        self.sites, self.comparison = ComparisonView(("Patients", "Sites")), ComparisonView(("This", "Other"))
        self.predictive, self.operating = figure_table(_HOVER), figure_table(_HOVER)
        self._aim = label(tip=OPERATING)
        self.decision_section = Section(
            "Predictive values",
            "PPV, NPV and an operating point.",
            self.predictive,
            self._aim,
            self.operating,
        )
        self.values, self._plots = Values(on_open), row(self.roc, self.reliability)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(6)
        top = (
            self.comparison,
            self.warning,
            self.warning_section,
            self.protocol,
            self.scoring,
            self.figures,
            self.sites,
            self.confounds,
            self.confusion,
        )
        for widget in (
            *top,
            self.values,
            self._plots,
            self.classes,
            self.decision_section,
            self.group_section,
            self.variant_section,
        ):
            layout.addWidget(widget)
        self.hide()

    def set_evaluation(self, evaluation: Evaluation) -> None:
        self.evaluation = evaluation
        gravest, *others = evaluation.warnings or [""]
        self.sites.set_comparison(evaluation.sites)
        self.comparison.set_comparison(None)
        self.protocol.setText(evaluation.protocol)
        show_text(self.warning, gravest)
        show_text(self.confounds, confounds_text(evaluation.confounds))
        self.warnings.setText("\n\n".join(others))
        self.warning_section.set_title(counted(len(others), "more warning"))
        self.warning_section.setVisible(bool(others))
        titles = [f"{each.title} ({count_text(each, each.groups[0])})" for each in evaluation.shown]
        fill(self.scoring, titles)
        self.show()
        self._draw()

    def set_blinded(self, blinded: bool) -> None:
        self.confusion.set_blinded(blinded)
        self.values.set_blinded(blinded)

    def _draw(self) -> None:
        assert self.evaluation
        scoring = self.evaluation.shown[self.scoring.currentIndex()]
        measures = main_measures(scoring)
        self.figures.set_figures(scoring.groups[0].figures, measures)
        brief = (measures[0], "auroc") if "auroc" in measures else measures[:3]
        _tabulate(self.groups, "Group", _group_lines(scoring), brief)
        self.group_section.setVisible(len(scoring.groups) > 1)
        self.values.setVisible(isinstance(scoring, ValueScoring))
        for widget in (
            self.confusion,
            self._plots,
            self.classes,
            self.decision_section,
            self.variant_section,
        ):
            widget.setVisible(isinstance(scoring, Scoring))
        if isinstance(scoring, ValueScoring):
            self.values.set_scoring(self.evaluation, scoring)
            return
        colours = class_colours(scoring.classes)
        self.confusion.set_scoring(self.evaluation, scoring)
        self.roc.set_lines([(colours[name], points) for name, points in scoring.roc.items()])
        self.reliability.set_lines([("#3d9bd6", [point[:2] for point in scoring.reliability])])
        by_class = [(name, name, figures) for name, figures in scoring.groups[0].by_class.items()]
        _tabulate(self.classes, "Class", by_class, ("sensitivity", "specificity", "auroc"))
        for place, colour in enumerate(colours.values()):
            cell_at(self.classes, place, 0).setData(Qt.ItemDataRole.DecorationRole, QColor(colour))
        _tabulate(self.predictive, "Class", by_class, DECISIONS[2:])
        point = scoring.operating_point
        show_text(
            self._aim, f"At thresholds set for a sensitivity of {point.sensitivity:g}:" if point else ""
        )
        self.operating.setVisible(bool(point))
        if point:
            lines = [
                (name, f"{name}\nThreshold: {threshold_text(point.thresholds[name])}", figures)
                for name, figures in point.by_class.items()
            ]
            _tabulate(self.operating, "Class", lines, DECISIONS)
        variants = [
            (v.name, f"{v.name}\n{VARIANTS.get(v.name, '')}".strip(), v.figures) for v in scoring.variants
        ]
        _tabulate(self.variants, "Method", variants, ("accuracy", "auroc"))
        self.variant_section.setVisible(bool(variants))


def _group_lines(scoring: Scoring | ValueScoring) -> list[Line]:
    named = ((f"{group.column}: {group.value}", group) for group in scoring.groups[1:])
    return [(name, f"{name}\n{count_text(scoring, group)}", group.figures) for name, group in named]


def _tabulate(widget: QTableWidget, heading: str, lines: Sequence[Line], measures: Sequence[str]) -> None:
    rows = [[name, *(value_text(figures.get(each)) for each in measures)] for name, _, figures in lines]
    tips = [[tip, *(_tip(each, figures) for each in measures)] for _, tip, figures in lines]
    fill_figures(widget, [heading, *(MEASURES[each].title for each in measures)], rows, tips)


def _tip(measure: str, figures: Figures) -> str:
    interval = f"95% interval: {interval_text(figures[measure])}" if measure in figures else "Undefined here"
    return f"{interval}. {MEASURES[measure].meaning}"
