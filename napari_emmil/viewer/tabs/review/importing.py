"""Importing annotations: the user says what each of their classes means before anything is saved."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from qtpy.QtWidgets import (
    QComboBox,
    QDialog,
    QDialogButtonBox,
    QFormLayout,
    QPushButton,
    QScrollArea,
    QVBoxLayout,
    QWidget,
)

from napari_emmil.errors import StoreError
from napari_emmil.review.annotations import Annotations, Meaning, read_annotations, usual_meaning
from napari_emmil.study.reviews import LEFT_OUT, Kind
from napari_emmil.text import counted
from napari_emmil.viewer.session.latest import Latest
from napari_emmil.viewer.session.reviewing import Reviewing, known_spelling
from napari_emmil.viewer.session.state import OpenSlide
from napari_emmil.viewer.tabs.base import Tab
from napari_emmil.viewer.widgets.controls import combo, label, plain_line

MOST_CLASSIFICATIONS = 100


class Importer:
    def __init__(self, tab: Tab, reviewing: Reviewing) -> None:
        self._tab, self._reviewing = tab, reviewing
        self._reading = Latest(tab.session.jobs)
        self.dialog: MeaningsDialog | None = None

    def read(self, path: Path) -> None:
        if slide := self._tab.session.slide:
            self._reading.ask(
                partial(read_annotations, path, slide.reader.bounds), partial(self._ask, slide, path)
            )

    def _ask(self, slide: OpenSlide, path: Path, annotations: Annotations) -> None:
        session = self._tab.session
        if len({name for name, _ in annotations.regions}) > MOST_CLASSIFICATIONS:
            error = StoreError(
                f"{path} has over {MOST_CLASSIFICATIONS} classifications. Export fewer at a time."
            )
            return session.report_error(error)
        classes = session.run.model.patch_classes if session.run else self._reviewing.classes
        self.dialog = dialog = MeaningsDialog(
            self._tab, slide.name, annotations, classes, self._reviewing.about
        )
        dialog.accepted.connect(lambda: self._save(slide, annotations, dialog.meanings()))
        dialog.finished.connect(dialog.deleteLater)
        return dialog.open()

    def _save(self, slide: OpenSlide, annotations: Annotations, meanings: dict[str, Meaning]) -> None:
        with self._tab.session.reporting():
            self._reviewing.save(annotations.notes(slide.slide_id, meanings))


class MeaningsDialog(QDialog):
    def __init__(
        self, parent: QWidget, slide: str, annotations: Annotations, classes: Sequence[str], about: str | None
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle("Import annotations")
        self.setMinimumWidth(460)
        self.choices: dict[str, QComboBox] = {}
        self._offers: dict[str, list[Meaning | None]] = {}
        content = QWidget()
        form = QFormLayout(content)
        for name, count in sorted(Counter(name for name, _ in annotations.regions).items()):
            offers = _offers(name, classes, about)
            self._offers[name] = list(offers)
            self.choices[name] = combo("What these regions become.", self._enable, list(offers.values()))
            title = plain_line(f"{name[:40] or 'Unclassified'} ({count:,})")
            form.addRow(title, self.choices[name])
        scroller = QScrollArea()
        scroller.setWidgetResizable(True)
        scroller.setWidget(content)
        self.buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Cancel)
        self.confirm = QPushButton("Import")
        self.buttons.addButton(self.confirm, QDialogButtonBox.ButtonRole.AcceptRole)
        self.buttons.accepted.connect(self.accept)
        self.buttons.rejected.connect(self.reject)
        layout = QVBoxLayout(self)
        layout.addWidget(label(f"What does each class of annotation mean on {slide}?"))
        layout.addWidget(scroller)
        if annotations.skipped:
            left_out = (
                f"{counted(annotations.skipped, 'other object')} (detections, points, lines): not imported."
            )
            layout.addWidget(label(left_out, style="hint"))
        layout.addWidget(self.buttons)
        for name, choice in self.choices.items():
            choice.setCurrentIndex(self._offers[name].index(usual_meaning(name, classes, about)))
        self._enable()

    def meanings(self) -> dict[str, Meaning]:
        chosen = ((name, self._offers[name][choice.currentIndex()]) for name, choice in self.choices.items())
        return {name: meaning for name, meaning in chosen if meaning}

    def _enable(self, *_: object) -> None:
        self.confirm.setEnabled(bool(self.meanings()))


def _offers(name: str, classes: Sequence[str], about: str | None) -> dict[Meaning | None, str]:
    offers: dict[Meaning | None, str] = {None: "Do not import"}
    offers |= {(Kind.CLASS, known): f"Class: {known}" for known in classes}
    if name:
        offers.setdefault((Kind.CLASS, known_spelling(name, classes)), f"New class for patches: {name}")
    if about:
        offers[Kind.DISCRIMINATIVE, about] = f"Shows {about}"
    offers |= {(Kind.NOT_DISCRIMINATIVE, known): f"Not {known}" for known in filter(None, [*classes, about])}
    offers |= {(Kind.ARTEFACT, ""): "Artefact", (Kind.ARTEFACT, LEFT_OUT): "Leave out, here only"}
    offers[Kind.OUTLINE, ""] = "Analyse only here"
    offers.setdefault(usual_meaning(name, classes, about), name)
    return offers
