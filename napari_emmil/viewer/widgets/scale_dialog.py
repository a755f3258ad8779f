"""Asking for the scale of a slide whose file states none. It never suggests a value."""

from collections.abc import Callable

from qtpy.QtWidgets import QDialog, QLineEdit, QVBoxLayout, QWidget

from napari_emmil.cohort.numbers import parse_number
from napari_emmil.slides.geometry import CREDIBLE_MPP
from napari_emmil.viewer.widgets.controls import button, label, plain_line, row, slot, tooltip


class ScaleDialog(QDialog):
    def __init__(self, parent: QWidget, name: str, on_given: Callable[[float], object]) -> None:
        super().__init__(parent)
        self.setWindowTitle("Scale of the slide")
        self.setMinimumWidth(400)
        self.entry = QLineEdit()
        self.entry.setToolTip(tooltip("The width of one pixel at full resolution, in micrometres."))
        self.ok = button("Use this scale", "Remember it for this slide.", self.accept, primary=True)
        cancel = button("Cancel", "Only view the slide.", self.reject)
        self.ok.setEnabled(False)
        low, high = CREDIBLE_MPP
        layout = QVBoxLayout(self)
        layout.addWidget(label(f"How large is one pixel of {name}?", style="heading"))
        layout.addWidget(
            label(
                "The scanner's software shows it: about 0.25 µm for a 40X scan, and 0.5 µm for 20X. "
                "A wrong scale gives a wrong answer. It is remembered for this slide."
            )
        )
        layout.addWidget(row(self.entry, plain_line(f"µm per pixel ({low:g} to {high:g})")))
        layout.addWidget(row(cancel, self.ok))
        self.ok.setDefault(True)  # only now that it is in the dialog, or Enter presses Cancel
        self.entry.textChanged.connect(lambda: self.ok.setEnabled(low <= self._typed() <= high))
        self.accepted.connect(slot(lambda: on_given(self._typed())))
        self.finished.connect(self.deleteLater)

    def _typed(self) -> float:
        return parse_number(self.entry.text()) or 0
