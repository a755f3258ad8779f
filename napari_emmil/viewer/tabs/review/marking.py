"""Saying what the chosen patches, or a drawn region, really are."""

from dataclasses import replace
from functools import partial

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QGridLayout, QInputDialog, QPushButton, QSizePolicy, QWidget

from napari_emmil.study.reviews import Kind, Note
from napari_emmil.text import counted, text_key
from napari_emmil.viewer.session.latest import Latest
from napari_emmil.viewer.session.reviewing import Reviewing, known_spelling
from napari_emmil.viewer.tabs.base import Tab
from napari_emmil.viewer.tabs.review.bulk import BulkMarking
from napari_emmil.viewer.tabs.review.patch_browser import PatchBrowser
from napari_emmil.viewer.tabs.review.region_editor import EditingLasso
from napari_emmil.viewer.widgets.controls import button, combo, fill, label
from napari_emmil.viewer.widgets.mark_colours import swatch

MOST_AT_ONCE = 1000
NEW_CLASS = "New class…"
_MARKS = {
    Kind.DISCRIMINATIVE: ("D", "Yes", "It shows the class in question: train on it as discriminative."),
    Kind.NOT_DISCRIMINATIVE: (
        "X",
        "No",
        "It is not discriminative: it, and tissue like it, is no evidence for the class.",
    ),
    Kind.ARTEFACT: ("A", "Artefact", "A fold, bubble or the like: leave it out, with tissue like it."),
    Kind.CLASS: (
        "C",
        "Other class",
        "It shows the class chosen beside this button, whatever the slide's label.",
    ),
    Kind.OUTLINE: ("O", "Analyse only here", "Use only the tissue inside the drawn regions of this slide."),
}
_ABOUT_A_CLASS = (Kind.DISCRIMINATIVE, Kind.NOT_DISCRIMINATIVE)


class Marking(QWidget):
    def __init__(self, tab: Tab, reviewing: Reviewing, browser: PatchBrowser) -> None:
        super().__init__()
        self._tab, self._session, self._reviewing, self._browser = tab, tab.session, reviewing, browser
        self._typed_classes: list[str] = []
        self._naming = Latest(tab.session.jobs)
        self.lasso = EditingLasso(tab.panel.canvas, reviewing, self._refresh)
        self.question = label(style="heading")
        self._picked = ""
        self.other = combo("A new class, such as normal brain, exists only for patches.", self._pick_other)
        self.draw = button(
            "Draw (R)", "Drag around a region of the slide, then say what it is.", self.toggle_lasso
        )
        self.draw.setCheckable(True)
        self.edit = button("Edit (E)", "Reshape or delete a marked region, or change its mark.", self._edit)
        self.delete = button("Delete", "Take this mark away. Undo brings it back.", self._delete)
        self.bulk = BulkMarking(tab, reviewing, browser, self._class_names)
        self.undo = button("Undo", "Take back your last mark, verdict or comment (Ctrl+Z).", self._undo)
        self.buttons = {kind: self._mark_button(kind, *words) for kind, words in _MARKS.items()}
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(4)
        grid.addWidget(self.question, 0, 0, 1, 4)
        marks = self.buttons
        for widget, line, start, span in (
            (marks[Kind.DISCRIMINATIVE], 1, 0, 2),
            (marks[Kind.NOT_DISCRIMINATIVE], 1, 2, 2),
            (marks[Kind.CLASS], 2, 0, 2),
            (self.other, 2, 2, 2),
            (marks[Kind.ARTEFACT], 3, 0, 2),
            (self.draw, 3, 2, 1),
            (self.undo, 3, 3, 1),
            (marks[Kind.OUTLINE], 4, 0, 2),
            (self.bulk.offer, 4, 0, 2),
            (self.edit, 4, 2, 1),
            (self.delete, 4, 3, 1),
        ):
            widget.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
            grid.addWidget(widget, line, start, 1, span)
            grid.setColumnStretch(start + span - 1, 1)
        grid.setColumnStretch(0, 1)
        tab.panel.keys.add("R", "Draw a region to mark", self.toggle_lasso)
        tab.panel.keys.add("E", "Edit a region, and keep the change", self._edit)
        tab.panel.keys.add("Esc", "Cancel the region", self.lasso.clear)
        tab.panel.keys.add("Ctrl+Z", "Undo the last mark, verdict or comment", self._undo)
        tab.panel.keys.add("Ctrl+Y", "Redo what was undone", self._redo)
        browser.gallery.chosen.connect(self._refresh)
        tab.listen(tab.session.events.selected_cell, self._follow_click, max_args=1)
        tab.watch(self.lasso.clear, "slide")
        tab.watch(self._refresh, "selected_cell", "shown_class", "hidden", "result", "cohort")
        tab.watch(self._load_classes, "run", "cohort")
        tab.listen(tab.session.study_changed, self._on_study)

    def mark(self, kind: Kind) -> None:
        if not self.buttons[kind].isEnabled():
            return None
        self._tab.panel.show_tab(self._tab.title)
        text = self.other.currentText() if kind is Kind.CLASS else ""
        slide, region, patches = self._session.slide, self.lasso.region, self._browser.chosen(MOST_AT_ONCE)
        if text == NEW_CLASS:
            return self._ask_class()
        if slide and region:
            notes = [
                Note(
                    slide.slide_id,
                    kind,
                    (self._reviewing.about or "") if kind in _ABOUT_A_CLASS else text,
                    region,
                )
            ]
        else:
            notes = [patch.note(kind, patch.about if kind in _ABOUT_A_CLASS else text) for patch in patches]
        working_down = len(self._browser.gallery.selected(2)) == 1
        with self._tab.session.reporting():
            if self.lasso.original:
                self._reviewing.amend(self.lasso.original, notes[0])
            else:
                self._reviewing.save(notes)
            if region:
                self.lasso.clear()
            elif working_down:
                self._browser.step(1)
        return None

    def toggle_lasso(self) -> None:
        if self.lasso.active or self.lasso.region:
            self.lasso.clear()
        else:
            self._tab.panel.show_tab(self._tab.title)
            self._session.selected_cell = None
            self.lasso.start()

    def _edit(self) -> None:
        lasso = self.lasso
        self._tab.panel.show_tab(self._tab.title)
        if not lasso.editing:
            self._session.selected_cell = None
            lasso.edit()
        elif lasso.original or not lasso.region:
            with self._session.reporting():
                if lasso.original and lasso.region != lasso.original.shape:
                    self._reviewing.amend(lasso.original, replace(lasso.original, shape=lasso.region))
                lasso.clear()

    def _delete(self) -> None:
        with self._session.reporting():
            if self.lasso.original:
                self._reviewing.amend(self.lasso.original, None)
            self.lasso.clear()

    def _class_names(self) -> list[str]:
        return [self.other.itemText(index) for index in range(self.other.count() - 1)]

    def _mark_button(self, kind: Kind, key: str, name: str, tip: str) -> QPushButton:
        widget = button(f"{name} ({key})", tip, partial(self.mark, kind))
        widget.setIcon(swatch(kind))
        widget.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # the arrow keys stay with the gallery
        self._tab.panel.keys.add(
            key, f"Answer for the chosen patches or region: {name.lower()}", partial(self.mark, kind)
        )
        return widget

    def _follow_click(self, cell: object) -> None:
        if cell and not self.lasso.editing:
            self.lasso.clear()

    def _undo(self) -> None:
        with self._tab.session.reporting():
            self._tab.panel.show_tab(self._tab.title)
            if len(notes := self._reviewing.undo_last()) == 1:
                self._browser.return_to(notes[0])  # so that the next key answers for the same patch

    def _redo(self) -> None:
        with self._tab.session.reporting():
            self._tab.panel.show_tab(self._tab.title)
            self._reviewing.redo()

    def _refresh(self) -> None:
        drawing, region = self.lasso.active, self.lasso.region
        patches = [] if drawing or region else self._browser.chosen(MOST_AT_ONCE + 1)
        about = {self._reviewing.about} if region else {patch.about for patch in patches}
        ready = bool(region) or 0 < len(patches) <= MOST_AT_ONCE
        what = (
            "this region" if region else "this patch" if len(patches) == 1 else counted(len(patches), "patch")
        )
        editing, original = self.lasso.editing, self.lasso.original
        if editing:
            question = "Drag from inside to add, from outside to cut." if region else "Click a marked region."
        elif drawing:
            question = "Drag around a region on the slide."
        elif len(patches) > MOST_AT_ONCE:
            question = f"Choose up to {MOST_AT_ONCE:,} patches, or draw a region."
        elif not ready:
            question = "Choose a patch to correct, or draw a region."
        elif len(about) == 1 and None not in about:
            question = f"{'Do these' if len(patches) > 1 else 'Does'} {what} show “{next(iter(about))}”?"
        else:
            question = f"Mark {what} as:"
        self.question.setText(question)
        for kind, widget in self.buttons.items():
            widget.setEnabled(ready and not (kind in _ABOUT_A_CLASS and None in about))
        self.buttons[Kind.OUTLINE].setEnabled(bool(region))
        self.buttons[Kind.OUTLINE].setVisible(bool(region))
        self.bulk.offer.setVisible(not region)
        self.edit.setText("Keep (E)" if original else "Edit (E)")
        self.edit.setEnabled(self._session.slide is not None)
        self.delete.setEnabled(bool(region))
        self.draw.setChecked(drawing or bool(region))
        self.draw.setEnabled(self._session.slide is not None)

    def _on_study(self) -> None:
        self._typed_classes = []
        self._load_classes()

    def _load_classes(self) -> None:
        self._list_classes(self._typed_classes)
        self._naming.ask(self._session.study.reviews.class_names, self._list_classes)

    def _list_classes(self, marked: list[str], chosen: str = "") -> None:
        run = self._session.run
        self._typed_classes = marked
        known = run.model.patch_classes if run else self._reviewing.classes
        spelt = {text_key(name): name for name in reversed([*known, *marked])}
        names = list(dict.fromkeys(spelt[text_key(name)] for name in [*known, *marked]))
        self._picked = chosen or self._picked
        wanted = (self._picked, run and run.model.background)
        fill(self.other, [*names, NEW_CLASS], next((names.index(n) for n in wanted if n in names), 0))

    def _pick_other(self, index: int) -> None:
        if index == self.other.count() - 1:
            self._ask_class()
        else:
            self._picked = self.other.itemText(index)

    def _ask_class(self) -> None:
        dialog = QInputDialog(self)
        dialog.setWindowTitle("New class")
        dialog.setLabelText("Name of the new class, such as normal brain:")
        dialog.finished.connect(lambda accepted: self._add_class(dialog.textValue() if accepted else ""))
        dialog.finished.connect(dialog.deleteLater)
        dialog.open()

    def _add_class(self, typed: str) -> None:
        name = known_spelling(typed, self._class_names())
        self._list_classes([*self._typed_classes, name] if name else self._typed_classes, name)
