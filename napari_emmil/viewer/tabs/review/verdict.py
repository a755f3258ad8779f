"""The reader's own diagnosis of the open slide, and comments on it."""

from qtpy.QtWidgets import QCheckBox, QComboBox, QLineEdit

from napari_emmil.errors import EmmilError
from napari_emmil.export.answers import headline
from napari_emmil.study.reviews import Kind, Note
from napari_emmil.viewer.session.reviewing import Reviewing, known_spelling
from napari_emmil.viewer.tabs.base import Tab
from napari_emmil.viewer.widgets.controls import (
    Section,
    button,
    combo,
    fill,
    label,
    plain_line,
    row,
    show_text,
    tooltip,
)

_SHOWN_COMMENTS = 5
_DISCLOSED = "You were shown this slide's answer or label, so your verdict on it will not count as blinded."


class Verdict(Section):
    def __init__(self, tab: Tab, reviewing: Reviewing) -> None:
        self._tab, self._session, self._reviewing = tab, tab.session, reviewing
        self.diagnosis = combo(
            "Your own diagnosis of this slide. Choose a class, or type another.", lambda _: None
        )
        typed = QLineEdit()
        self.diagnosis.setLineEdit(typed)
        self.diagnosis.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
        self.diagnosis.setCompleter(None)  # it would turn a typed "GBM" into "GBM, IDH-mutant"
        typed.setPlaceholderText("Your diagnosis")
        typed.returnPressed.connect(lambda: self._save_verdict())
        self.save = button("Save verdict", "Record it. The slide's training label stays.", self._save_verdict)
        self.comment = QLineEdit()
        self.comment.setPlaceholderText("Comment")
        self.comment.setToolTip(
            tooltip("Saved with Enter, or when you leave it. Case reports show comments.")
        )
        self.comment.editingFinished.connect(lambda: self._save_comment())
        self.comment.returnPressed.connect(lambda: self.header.setFocus())  # so that keys are commands again
        self.subject, self.said = label(), label()
        self.disclosed = label(style="warning")
        self.blinded = QCheckBox("Blinded reading")
        self.blinded.setToolTip(
            tooltip("Hide each slide's label and the model's answer until you give a verdict.")
        )
        self.reviewer = QLineEdit()
        self.reviewer.setPlaceholderText("Your name")
        self.reviewer.setToolTip(tooltip("The name saved with your marks, verdicts and comments."))
        for signal in (self.blinded.clicked, self.reviewer.editingFinished):
            signal.connect(lambda: self._set_reviewer())
        self._about_slide = row(self.diagnosis, self.save), self.comment
        who = row(plain_line("Reviewer"), self.reviewer, self.blinded)
        super().__init__(
            "",
            "Your own diagnosis and comments, and blinded reading.",
            self.subject,
            self.disclosed,
            *self._about_slide,
            self.said,
            who,
        )
        self._typing_on: str | None = None
        tab.listen(reviewing.entries_changed, self._refresh)
        tab.listen(tab.session.leaving, self._save_comment)
        tab.watch(self._change_slide, "slide")
        tab.watch(self._refresh, "hidden", "blinded", "reviewer", "result")
        tab.watch(self._list_classes, "run", "cohort")

    def _change_slide(self) -> None:
        self._save_comment()
        self._typing_on = self._session.slide.slide_id if self._session.slide else None
        self._list_classes()
        self._refresh()

    def _list_classes(self) -> None:
        fill(self.diagnosis, self._reviewing.classes, -1)
        self.diagnosis.clearEditText()

    def _refresh(self) -> None:
        session, entries = self._session, self._reviewing.entries
        verdicts = {entry.reviewer: entry.note.text for entry in entries if entry.note.kind is Kind.VERDICT}
        comments = [f"{e.reviewer}: {e.note.text}" for e in entries if e.note.kind is Kind.COMMENT]
        own = verdicts.pop(session.reviewer, None)
        self.set_title(f"Your verdict: {own[:30]}" if own else "Verdict and comments")
        answer = session.visible_result.answer if session.visible_result else None
        model_says = f". Model: {headline(answer)}" if answer else ""
        show_text(self.subject, session.slide.name + model_says if session.slide else "")
        is_spoilt = bool(session.slide and session.hidden and session.was_disclosed(session.slide.slide_id))
        show_text(self.disclosed, _DISCLOSED * is_spoilt)
        others = [f"Verdict of {reviewer}: {verdict}" for reviewer, verdict in verdicts.items()]
        show_text(self.said, "\n".join(others + comments[-_SHOWN_COMMENTS:]))
        for widget in self._about_slide:
            widget.setEnabled(session.slide is not None)
        self.blinded.setChecked(session.blinded)
        if not self.reviewer.hasFocus():
            self.reviewer.setText(session.reviewer)
        if session.hidden:
            self.header.setChecked(True)

    def _save_verdict(self) -> None:
        verdict = known_spelling(self.diagnosis.currentText(), self._reviewing.classes)
        if verdict and self._session.slide:
            with self._tab.session.reporting():
                self._reviewing.save([Note(self._session.slide.slide_id, Kind.VERDICT, verdict)])
                self.header.setFocus()  # so that keys are commands again

    def _save_comment(self) -> None:
        if self._typing_on and (text := self.comment.text().strip()):
            self.comment.clear()  # first, or a dialog that takes the focus would have it saved twice
            try:
                self._reviewing.save([Note(self._typing_on, Kind.COMMENT, text)])
            except EmmilError as error:
                self.comment.setText(text)
                self._session.report_error(error)

    def _set_reviewer(self) -> None:
        with self._tab.session.reporting():
            self._reviewing.set_reviewer(self.reviewer.text(), blinded=self.blinded.isChecked())
