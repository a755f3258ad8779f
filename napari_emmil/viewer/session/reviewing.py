"""The reviewer's side of the record: who is writing, what they can undo, and the open slide's entries."""

import getpass
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from textwrap import shorten

from psygnal import Signal

from napari_emmil.store.files import write_bytes
from napari_emmil.store.folders import data_folder
from napari_emmil.store.records import Record
from napari_emmil.study.marks import TEACHING
from napari_emmil.study.reviews import Amendment, Note, SavedNote
from napari_emmil.study.study import Study
from napari_emmil.text import counted, text_key, tidy
from napari_emmil.viewer.session.latest import Latest
from napari_emmil.viewer.session.session import Session

_PREFERENCES = "reviewer.json"
_UNUSED = ". Retraining learns only from slides in the label table, and this is not one."
_HELD_OUT = ". This slide is held out of the network's training, so retraining will not learn from it."


class _Preferences(Record):
    reviewer: str = ""
    blinded: bool = False


class Reviewing:
    """Its methods raise `StoreError` if the record cannot be written; nothing is shown that is not saved."""

    entries_changed = Signal()
    reported = Signal(str)
    """What was just saved or undone, in words."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._study = session.study
        self.loading = Latest(session.jobs)
        self.last_marks: Sequence[Note] = ()
        """Those that were saved last, while they stand."""
        self._entries: list[SavedNote] = []
        self._done: list[int] = []
        self._undone: list[Callable[[], object]] = []
        """What would redo each."""
        self._amended: dict[int, Amendment] = {}
        self._waiting: list[Callable[[Study], object]] = []
        kept = _Preferences()
        with suppress(OSError, ValueError):
            kept = _Preferences.model_validate_json((data_folder() / _PREFERENCES).read_bytes())
        session.reviewer = session.reviewer or kept.reviewer or _account_name()
        session.blinded = session.blinded or kept.blinded

    @property
    def entries(self) -> list[SavedNote]:
        """Of the open slide, oldest first. A blinded reader sees nobody else's."""
        session = self.session
        return [entry for entry in self._entries if not session.hidden or entry.reviewer == session.reviewer]

    @property
    def classes(self) -> tuple[str, ...]:
        """Those that a slide can have."""
        run, cohort = self.session.run, self.session.cohort
        return run.model.classes if run else tuple(cohort.classes) if cohort else ()

    @property
    def about(self) -> str | None:
        """The class that "discriminative" refers to on the open slide. Naming it would unblind a reader."""
        return None if self.session.hidden else self.session.shown_class or self.session.known_label

    def set_reviewer(self, reviewer: str, *, blinded: bool) -> None:
        """Both are remembered, so that a restart does not unblind a reader."""
        kept = _Preferences(reviewer=tidy(reviewer) or _account_name(), blinded=blinded)
        if kept.reviewer != self.session.reviewer:
            self._done.clear()
            self._undone.clear()
        self.session.reviewer, self.session.blinded = kept.reviewer, kept.blinded
        write_bytes(data_folder() / _PREFERENCES, kept.model_dump_json().encode())

    def start_afresh(self) -> None:
        """Nothing of one study can be undone or redone in another."""
        if self.session.study != self._study:
            self._study = self.session.study
            self._done, self._undone, self._amended = [], [], {}
            self.last_marks = ()
            self._show([])
        self.reload()

    def reload(self) -> None:
        slide = self.session.slide
        if not slide or (self._entries and self._entries[0].note.slide_id != slide.slide_id):
            self.loading.cancel()
            self._show([])
        if slide:
            self.loading.ask(partial(self.session.study.reviews.entries, slide.slide_id), self._show)

    def save(self, notes: Sequence[Note]) -> None:
        self._add(notes)
        self._undone.clear()

    def amend(self, old: Note, new: Note | None) -> None:
        """Replace a saved mark, or delete it."""
        self._amend(old, new)
        self._undone.clear()

    def _amend(self, old: Note, new: Note | None) -> None:
        session = self.session
        made = session.study.reviews.amend(
            old, new, session.reviewer, session.run.model.id if session.run else ""
        )
        self._done.append(made.action)
        self._amended[made.action] = made
        self._announce("Changed" if new else "Deleted", [new or old])

    def redo(self) -> None:
        if self._undone:
            self._undone[-1]()
            self._undone.pop()
        else:
            self.reported.emit("Nothing to redo.")

    def _add(self, notes: Sequence[Note]) -> None:
        def write(study: Study) -> None:
            unseen = blinded and not study.reviews.ever_judged(first, reviewer)
            action = study.reviews.add(notes, reviewer, run_id, blinded=unseen)
            if study == self._study:
                self._done.append(action)

        session, first = self.session, notes[0].slide_id
        blinded, reviewer, run_id = (
            session.hides(first) and not session.was_disclosed(first),
            session.reviewer,
            session.run.model.id if session.run else "",
        )
        session.enter(write, "To save marks, verdicts and comments, start a study.")
        if session.study.folder:
            self.last_marks = notes if notes[0].shape is not None else self.last_marks
            self._announce("Saved", notes, _why_unused(notes[0], session))
        else:
            self._waiting.append(write)
            self._announce("Waiting for a study", notes)

    def undo_last(self) -> list[Note]:
        """The last action of this sitting, on any slide; or else the reviewer's last on the open one."""
        if waiting := [write for write in self.session.unsaved if write in self._waiting]:
            self.session.unsaved = tuple(write for write in self.session.unsaved if write is not waiting[-1])
            self.reported.emit("Undone.")
            return []
        own = [entry.action for entry in self._entries if entry.reviewer == self.session.reviewer]
        if actions := self._done or own:
            return self.undo(actions[-1])
        self.reported.emit("Nothing to undo.")
        return []

    def undo(self, action: int) -> list[Note]:
        if action in self._amended:
            return self._undo_amendment(action)
        notes = [entry.note for entry in self.session.study.reviews.action(action)]
        self.session.study.reviews.undo(action)
        self._done = [each for each in self._done if each != action]
        self._entries = [entry for entry in self._entries if entry.action != action]
        if notes:
            self.last_marks = ()
            self._undone.append(partial(self._add, notes))
            self._announce("Undone", notes)
        return notes

    def _undo_amendment(self, action: int) -> list[Note]:
        made = self._amended[action]
        self.session.study.reviews.revert(made)
        del self._amended[action]
        self._done = [each for each in self._done if each != action]
        self._undone.append(partial(self._amend, made.old, made.new))
        self._announce("Restored", [made.old])
        return []

    def _announce(self, verb: str, notes: Sequence[Note], remark: str = "") -> None:
        slides = {note.slide_id for note in notes}
        with self.session.jobs.holding_threads():
            for slide_id in slides:
                self.session.reviews_changed.emit(slide_id)
        here = self.session.slide and {self.session.slide.slide_id} == slides
        where = "" if here else " on another slide" if len(slides) == 1 else f" on {len(slides)} slides"
        self.reported.emit(f"{verb}{where}: {shorten(describe_action(notes), 80, placeholder='…')}{remark}")

    def _show(self, entries: list[SavedNote]) -> None:
        self._entries = entries
        self.entries_changed.emit()


def _why_unused(note: Note, session: Session) -> str:
    if note.kind not in TEACHING or (run := session.run) is None:
        return ""
    if (slide := run.training_slide(note.slide_id)) is None:
        return "" if session.entry(note.slide_id) else _UNUSED
    is_new_class = text_key(note.text) not in map(text_key, run.model.classes)
    return _HELD_OUT if run.model.members == 1 and slide.held_out_by is not None and not is_new_class else ""


def describe_action(notes: Sequence[Note]) -> str:
    said = ", ".join(dict.fromkeys(note.wording for note in notes))
    return said if notes[0].shape is None else f"{counted(len(notes), 'mark')} ({said})"


def known_spelling(typed: str, classes: Sequence[str]) -> str:
    return next((name for name in classes if text_key(name) == text_key(typed)), tidy(typed))


def _account_name() -> str:
    try:
        return getpass.getuser()
    except (OSError, KeyError):  # a container's user may have no name
        return "reviewer"
