"""The model's answer for the open slide, with all that qualifies it."""

from qtpy.QtWidgets import QVBoxLayout, QWidget

from napari_emmil.export.answers import headline, meaning
from napari_emmil.export.drawing.colours import class_colours
from napari_emmil.export.html.facts import prevalence_text
from napari_emmil.model.answer import Answer
from napari_emmil.text import percent
from napari_emmil.viewer.session.maps import NOVELTY
from napari_emmil.viewer.tabs.base import Tab
from napari_emmil.viewer.widgets.controls import button, column, halves, label, row, show_text, tooltip
from napari_emmil.viewer.widgets.plots import Bar, Bars

_PROBABILITIES = "The slide regression's calibrated probability of each class."


class AnswerView(QWidget):
    def __init__(self, tab: Tab) -> None:
        super().__init__()
        self._session = session = tab.session
        self.prediction = label(tip="The most probable diagnosis for the whole slide.", style="title")
        self.meaning = label()
        self.warning = label(tip="Found when the model was trained.", style="warning")
        self.role = label(tip="Whether the model has seen this slide. Only a new slide tests it fairly.")
        self.uncertain = label(
            tip="Judged against the held-out training patients.",
            style="warning",
        )
        where = button("Show where", "Map the unfamiliar tissue.", lambda: session.show_map(NOVELTY))
        where.setFixedWidth(where.sizeHint().width() + 10)
        warning = "Unlike the training slides (another organ or stain?). Do not rely on the answer."
        self.unfamiliar = row(label(warning, "The tissue is out of distribution.", style="warning"), where)
        self.note = label(style="warning")
        self.probabilities = Bars(_PROBABILITIES)
        self.histogram = Bars("The patch histogram: each class's mean probability over all tissue patches.")
        self._whole = column(label("Whole slide", style="heading"), self.probabilities)
        sides = halves(
            self._whole,
            column(label("Average patch", style="heading"), self.histogram),
        )
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        for widget in (
            self.warning,
            self.prediction,
            self.meaning,
            self.role,
            self.uncertain,
            self.unfamiliar,
            self.note,
            sides,
        ):
            layout.addWidget(widget)
        tab.watch(self._refresh, "result", "hidden", "cohort")

    def _refresh(self) -> None:
        result, run = self._session.visible_result, self._session.run
        self.setVisible(bool(result and run))
        if not (result and run):
            return
        answer, known = result.answer, self._session.known_text
        show_text(self.warning, " ".join(each.warning for each in run.model.confounds if each.is_grave))
        self.prediction.setText(headline(answer, "{}  {}"))
        show_text(self.meaning, meaning(run.model, answer.score))
        self._whole.setVisible(not run.model.target.has_values)
        self.role.setText((f"Labelled “{known}”. " if known else "") + _role(answer))
        show_text(self.uncertain, f"Uncertain. {run.model.why_uncertain(answer)}" * answer.uncertain)
        self.unfamiliar.setVisible(answer.unfamiliar)
        show_text(self.note, result.summary.full_note(run.model))
        self.probabilities.setToolTip(tooltip(f"{_PROBABILITIES} They assume {prevalence_text(run.model)}."))
        colours = class_colours(run.model.patch_classes).items()
        for bars, shares in ((self.probabilities, answer.probabilities), (self.histogram, result.histogram)):
            pairs = zip(colours, shares, strict=False)  # a class may exist only for patches
            bars.set_bars(
                [Bar(name, float(share), percent(share), colour) for (name, colour), share in pairs]
            )


def _role(answer: Answer) -> str:
    if answer.role == "new":
        return "New: the model has not seen this slide."
    if answer.role == "held out":
        return "Held out: the patch model did not train on this patient."
    if answer.out_of_fold:
        return "A training slide, answered as if this patient had been left out."
    return "Trained on, so this answer is no test of the model."
