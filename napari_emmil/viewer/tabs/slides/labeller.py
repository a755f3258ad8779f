"""Typing a label and a patient for the open slide, and saving them all as a table."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from qtpy.QtWidgets import QComboBox, QLineEdit

from napari_emmil.errors import EmmilError
from napari_emmil.export.tables import write_table
from napari_emmil.study.slides import Typed
from napari_emmil.text import listing, spellings, tidy
from napari_emmil.viewer.session.worklist.catalogue import Catalogue
from napari_emmil.viewer.session.worklist.items import Item
from napari_emmil.viewer.session.worklist.label_table import LabelTable, gather_labels
from napari_emmil.viewer.tabs.base import Tab
from napari_emmil.viewer.widgets.controls import (
    Section,
    button,
    confirm,
    fill,
    label,
    row,
    show_text,
    tooltip,
)
from napari_emmil.viewer.widgets.dialogs import pick_target
from napari_emmil.viewer.widgets.timers import single_shot

_PAUSE_MS = 300


class Labeller(Section):
    """What is typed is stored at the next pause, and before the slide changes or the window closes."""

    def __init__(self, tab: Tab, catalogue: Catalogue, on_enter: Callable[[], object]) -> None:
        self.label, self.patient, self.message = QComboBox(), QLineEdit(), label(style="hint")
        self._diagnosis = QLineEdit()
        self.label.setLineEdit(self._diagnosis)
        self.label.setCompleter(None)  # "tumour" must not become "tumour, treated" unasked
        self.label.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
        self.label.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.label.setMinimumContentsLength(14)
        self._diagnosis.setPlaceholderText("Diagnosis")
        self.label.setToolTip(tooltip("The open slide's label. Enter opens the next unlabelled slide."))
        self.patient.setPlaceholderText("Patient")
        self.patient.setToolTip(tooltip("Slides with the same patient form a case, and are tested together."))
        self.save = button(
            "Save label table…", "Write the labelled slides to a CSV file that training reads.", self._ask
        )
        super().__init__(
            "Label slides",
            "No label table yet? Type each slide's diagnosis here. The study keeps it.",
            row(self.label, self.patient),
            self.message,
            self.save,
        )
        self._tab, self._catalogue, self._on_enter = tab, catalogue, on_enter
        self._item: Item | None = None
        self._shown, self._saved = Typed(), ""
        self._pause = single_shot(_PAUSE_MS, self.store, self)
        self.label.editTextChanged.connect(lambda: self._store_soon())
        self.patient.textEdited.connect(lambda: self._store_soon())
        tab.listen(tab.session.leaving, self.store)
        for field in (self._diagnosis, self.patient):
            field.returnPressed.connect(self._go_on)

    def refresh(self) -> None:
        current, blinded = self._catalogue.current, self._tab.session.blinded
        item = current if current and current.typed and not blinded else None
        if item is not self._item:
            self.store()
            self._show(item)
        for field in (self.label, self.patient):
            field.setEnabled(bool(item and not item.entry))
        self.save.setEnabled(not blinded)
        if blinded:
            hint = "Labels are hidden in blinded reading."
        elif item and item.entry:
            hint = (
                "This label is the table's. Correct it there, or under “Columns and labels” in the Train tab."
            )
        else:
            hint = "" if item else "Open a slide to label it."
        show_text(self.message, self._saved or hint)

    def store(self) -> None:
        self._pause.stop()
        item, shown = self._item, self._shown
        typed = Typed(label=tidy(self.label.currentText()), patient=tidy(self.patient.text()))
        if item and typed != shown:
            self._shown, self._saved = typed, ""  # first, because the catalogue's news calls `refresh`
            try:
                self._catalogue.type_in(item, typed)
            except EmmilError as error:
                self._shown = shown
                self._tab.session.report_error(error)

    def save_table(self, path: Path) -> None:
        self.store()
        session, items = self._tab.session, list(self._catalogue.items.values())
        in_use = session.cohort.table if session.cohort else None
        if in_use and in_use.resolve() == path.resolve():
            cause = "is the label table in use, and may hold rows and columns that this list lacks"
            session.report_error(EmmilError(f"{path} {cause}. Save under another name."))
        else:
            session.jobs.in_thread(
                partial(gather_labels, items, session.run, session.study), partial(self._check, path)
            )

    def _store_soon(self) -> None:
        if self._tab.session.study.folder:  # or the offer of a study would come in mid-word
            self._pause.start()

    def _go_on(self) -> None:
        self.store()
        self._on_enter()
        self.label.setFocus()

    def _show(self, item: Item | None) -> None:
        self._item, self._saved = item, ""
        self._shown = Typed(label=tidy(item.label), patient=tidy(item.patient)) if item else Typed()
        labels = {each.label for each in self._catalogue.items.values()} - {""}
        fill(self.label, sorted(spellings(labels).values()), -1)
        self.label.setEditText(self._shown.label)
        self._diagnosis.selectAll()
        self.patient.setText(self._shown.patient)

    def _ask(self) -> None:
        name = str((self._tab.session.study.folder or Path()) / "labels.csv")
        pick_target(self, self._tab.session, "Save label table", name, "CSV table", self.save_table)

    def _check(self, path: Path, table: LabelTable) -> None:
        def write() -> None:
            self._tab.session.jobs.in_thread(partial(write_table, path, table.rows), lambda _: written())

        def written() -> None:
            self._saved = f"Saved {len(table.rows):,} labels to {path.name}. Choose it in the Train tab."
            self.refresh()

        doubts = []
        if table.unreadable:
            doubts.append(f"These cannot be read, and are left out: {listing(table.unreadable)}.")
        if table.without_patient:
            doubts.append(
                f"Slides with no patient ({table.without_patient:,}) will each count as a patient. If some "
                "belong together, accuracy will look too good."
            )
        if not table.rows:
            self._tab.session.report_error(EmmilError("No slide has a label yet. Open one and type it."))
        elif doubts:
            confirm(self, "\n\n".join(doubts), "Save anyway", write)
        else:
            write()
