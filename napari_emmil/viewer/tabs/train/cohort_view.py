"""What a checked cohort holds, and what is wrong with it."""

from collections import Counter
from collections.abc import Sequence
from textwrap import shorten

from qtpy.QtWidgets import QPlainTextEdit, QVBoxLayout, QWidget

from napari_emmil.cohort.cohort import Cohort, Problem
from napari_emmil.cohort.splits import patients_per_class
from napari_emmil.errors import EmmilError
from napari_emmil.export.drawing.colours import class_colours
from napari_emmil.text import counted
from napari_emmil.viewer.widgets.controls import Section, label, show_text, tooltip
from napari_emmil.viewer.widgets.plots import Bar, Bars
from napari_emmil.viewer.widgets.remedies import in_window_words

_SHOWN_CLASSES = 14
_LONGEST_FIRST = 500  # characters
_ORDER = ("error", "warning", "note")


class CohortView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.counts = Bars("Slides and patients in each class.")
        self.first_problem = label(style="warning")
        """For the tab to place."""
        self.problems = QPlainTextEdit()
        self.problems.setReadOnly(True)
        self.problems.setFixedHeight(150)
        self.problems.setToolTip(tooltip("Errors stop the training. Rows count as in your spreadsheet."))
        self._section = Section(
            "", "Everything that the check of the table and the slides found.", self.problems
        )
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        for widget in (self.counts, self._section):
            layout.addWidget(widget)

    def describe(self, cohort: Cohort | None, problems: Sequence[Problem]) -> None:
        bars = []
        if cohort and cohort.entries:
            slides, patients = Counter(cohort.labels), patients_per_class(cohort.labels, cohort.patients)
            for name, colour in class_colours(cohort.classes[:_SHOWN_CLASSES]).items():
                text = f"{counted(slides[name], 'slide')}, {counted(patients[name], 'patient')}"
                bars.append(Bar(name, slides[name] / max(slides.values()), text, colour))
        self.counts.set_bars(bars)
        worst_first = sorted(problems, key=lambda problem: _ORDER.index(problem.severity))
        first = next((in_window_words(str(p)) for p in worst_first if p.severity != "note"), "")
        show_text(self.first_problem, shorten(first, _LONGEST_FIRST, placeholder="… See “Check”."))
        self.problems.setPlainText(
            "\n\n".join(f"{p.severity.capitalize()}. {in_window_words(str(p))}" for p in worst_first)
        )
        kinds = Counter(problem.severity for problem in worst_first)
        self._section.set_title("Check: " + ", ".join(counted(count, kind) for kind, count in kinds.items()))
        self._section.setVisible(bool(problems))

    def refuse(self, error: EmmilError) -> None:
        show_text(self.first_problem, in_window_words(str(error)))
