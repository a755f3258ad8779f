"""The review record: every correction, verdict and comment, with who made it, when, and on which run."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from enum import StrEnum
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import shapely
from shapely.geometry.base import BaseGeometry

from napari_emmil.errors import StoreError

FORMAT_VERSION = 1
REVIEWS_FILE = "reviews.sqlite"
LEFT_OUT = "left out"
"""The text of an artefact mark that is about its place, such as a scene, and not about how that looks."""
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS actions (
    id INTEGER PRIMARY KEY AUTOINCREMENT, reviewer TEXT NOT NULL, time TEXT NOT NULL, run_id TEXT NOT NULL,
    blinded INTEGER NOT NULL, undone TEXT
);
CREATE TABLE IF NOT EXISTS notes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, action INTEGER NOT NULL REFERENCES actions,
    slide_id TEXT NOT NULL, kind TEXT NOT NULL, text TEXT NOT NULL, shape BLOB
);
CREATE INDEX IF NOT EXISTS notes_by_slide ON notes (slide_id);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_NEW_ACTION = "INSERT INTO actions VALUES (NULL, ?, ?, ?, ?, NULL)"
_NEW_NOTE = "INSERT INTO notes VALUES (NULL, ?, ?, ?, ?, ?)"
_NUMBERED_NOTE = "INSERT INTO notes VALUES (?, ?, ?, ?, ?, ?)"
_COPY_ACTION = "INTO actions SELECT ?, reviewer, time, run_id, blinded, ? FROM actions WHERE id = ?"
_JOINED = "notes JOIN actions ON actions.id = action"
_STANDING = f"FROM {_JOINED} WHERE undone IS NULL"
_ENTRIES = f"SELECT shape, slide_id, kind, text, action, reviewer, time, run_id, blinded {_STANDING}"


class Kind(StrEnum):
    DISCRIMINATIVE = "discriminative"
    NOT_DISCRIMINATIVE = "not discriminative"
    CLASS = "class"
    ARTEFACT = "artefact"
    OUTLINE = "outline"
    VERDICT = "verdict"
    COMMENT = "comment"


@dataclass(frozen=True)
class Note:
    """One statement about a slide."""

    slide_id: str
    kind: Kind
    text: str = ""
    """The class that it is about, or the comment."""
    shape: BaseGeometry | None = None
    """A polygon or several, in level-0 pixels. Verdicts and comments have none."""

    @property
    def wording(self) -> str:
        return {
            Kind.NOT_DISCRIMINATIVE: f"not {self.text}",
            Kind.ARTEFACT: self.text or "artefact",
            Kind.OUTLINE: "analyse only here",
            Kind.VERDICT: f"verdict {self.text}",
            Kind.COMMENT: f"“{self.text}”",
        }.get(self.kind, self.text)

    @property
    def opposite(self) -> "Note":
        """Of a mark: "tumour" and "not tumour", or "artefact" and "not artefact"."""
        if self.kind is not Kind.NOT_DISCRIMINATIVE:
            return replace(self, kind=Kind.NOT_DISCRIMINATIVE, text=self.text or Kind.ARTEFACT.value)
        if self.text == Kind.ARTEFACT:
            return replace(self, kind=Kind.ARTEFACT, text="")
        return replace(self, kind=Kind.DISCRIMINATIVE)


@dataclass(frozen=True)
class SavedNote:
    """A saved note. Notes that were saved together share an `action`, and are undone together."""

    note: Note
    action: int
    reviewer: str
    time: datetime
    run_id: str
    """The model that was loaded, if any."""
    blinded: bool
    """The model's answer was hidden at the time."""


class Amendment(NamedTuple):
    """A change to one mark, with what reverting it needs."""

    action: int
    old: Note
    new: Note | None
    number: int
    earlier_action: int
    undone_action: int


@dataclass(frozen=True)
class SlideReview:
    """What lists and reports say about one slide's review."""

    verdicts: Mapping[str, SavedNote] = field(default_factory=dict)
    """Each reviewer's last one, the newest last."""
    comments: tuple[SavedNote, ...] = ()
    marks: int = 0

    @property
    def verdict(self) -> SavedNote | None:
        return next(reversed(list(self.verdicts.values())), None)

    @property
    def status(self) -> str:
        return "reviewed" if self.verdicts else "started" if self.marks or self.comments else ""


@dataclass(frozen=True)
class Reviews:
    """Each call is one transaction, on disk when it returns. Threads and processes may share the record."""

    path: Path | None
    """None outside a study, where there are no reviews."""

    def add(self, notes: Iterable[Note], reviewer: str, run_id: str = "", *, blinded: bool = False) -> int:
        """Save the notes as one action, and return its number."""
        with self._open() as database:
            action = database.execute(_NEW_ACTION, (reviewer, _now(), run_id, blinded)).lastrowid
            database.executemany(_NEW_NOTE, ((action, *_row(note)) for note in notes))
        assert action is not None
        return action

    def undo(self, action: int) -> None:
        """Withdraw an action. It stays in the file, with the time at which it was undone."""
        with self._open() as database:
            database.execute("UPDATE actions SET undone = ? WHERE id = ?", (_now(), action))

    def amend(self, old: Note, new: Note | None, reviewer: str, run_id: str = "") -> Amendment:
        """Put `new`, or nothing, in a standing mark's place, as one action. The old one stays, as undone."""
        match = "slide_id = ? AND kind = ? AND text = ? AND shape = ?"
        with self._open() as database:
            found = database.execute(
                f"SELECT notes.id, action {_STANDING} AND {match} ORDER BY notes.id DESC", _row(old)
            ).fetchone()
            if found is None:
                raise StoreError("That mark has been changed or undone meanwhile. Choose it again.")
            undone = database.execute(f"INSERT {_COPY_ACTION}", (None, _now(), found[1])).lastrowid
            action = database.execute(_NEW_ACTION, (reviewer, _now(), run_id, False)).lastrowid
            database.execute(_NEW_NOTE, (undone, *_row(old)))
            database.execute("DELETE FROM notes WHERE id = ?", found[:1])
            if new:  # under the old number, so that the marks that lay on top of it still do
                database.execute(_NUMBERED_NOTE, (found[0], action, *_row(new)))
        assert action is not None
        assert undone is not None
        return Amendment(action, old, new, found[0], found[1], undone)

    def revert(self, amendment: Amendment) -> None:
        """Undo it. The old mark is again part of the action that made it."""
        action, old, new, number, earlier, copy = amendment
        with self._open() as database:
            database.execute("UPDATE actions SET undone = ? WHERE id = ?", (_now(), action))
            database.execute(f"INSERT OR IGNORE {_COPY_ACTION}", (earlier, None, copy))
            database.execute("DELETE FROM notes WHERE id = ? OR action = ?", (number, copy))
            database.execute(_NUMBERED_NOTE, (number, earlier, *_row(old)))
            database.executemany(_NEW_NOTE, [(action, *_row(new))] if new else [])

    def entries(self, slide_id: str) -> list[SavedNote]:
        """What stands for one slide, oldest first."""
        return self._entries("slide_id = ?", slide_id)

    def action(self, action: int) -> list[SavedNote]:
        return self._entries("action = ?", action)

    def overview(self, slide_id: str | None = None) -> dict[str, SlideReview]:
        """By slide id, every slide that has a review, or just that one."""
        where, values = ("1", []) if slide_id is None else ("slide_id = ?", [slide_id])
        counting = f"SELECT slide_id, COUNT(shape) {_STANDING} AND {where} GROUP BY slide_id"
        marks = dict(self._rows(counting, values))
        verdicts: dict[str, dict[str, SavedNote]] = {}
        comments: dict[str, list[SavedNote]] = {}
        for entry in self._entries(f"shape IS NULL AND {where}", *values):
            if entry.note.kind is Kind.VERDICT:
                of_slide = verdicts.setdefault(entry.note.slide_id, {})
                of_slide.pop(entry.reviewer, None)
                of_slide[entry.reviewer] = entry
            else:
                comments.setdefault(entry.note.slide_id, []).append(entry)
        return {
            key: SlideReview(verdicts.get(key, {}), tuple(comments.get(key, ())), count)
            for key, count in marks.items()
        }

    def of_slide(self, slide_id: str) -> SlideReview:
        return self.overview(slide_id).get(slide_id, SlideReview())

    def blinded_verdicts(self) -> dict[str, dict[str, str]]:
        """By slide id and reviewer, the verdict given before the answer was shown, whatever came after."""
        found: dict[str, dict[str, str]] = {}
        for entry in self._entries("blinded AND kind = ?", Kind.VERDICT.value):
            found.setdefault(entry.note.slide_id, {}).setdefault(entry.reviewer, entry.note.text)
        return found

    def ever_judged(self, slide_id: str, reviewer: str) -> bool:
        """An undone verdict counts too: it lifted the blinding."""
        query = f"SELECT 1 FROM {_JOINED} WHERE slide_id = ? AND kind = ? AND reviewer = ?"
        return bool(self._rows(query, [slide_id, Kind.VERDICT.value, reviewer]))

    def slide_ids(self) -> set[str]:
        """Of every slide in the record, even if all its entries were undone."""
        return {slide_id for (slide_id,) in self._rows("SELECT DISTINCT slide_id FROM notes", [])}

    def marked_slides(self) -> set[str]:
        """The ids of those with a standing mark."""
        query = f"SELECT DISTINCT slide_id {_STANDING} AND shape IS NOT NULL"
        return {slide_id for (slide_id,) in self._rows(query, [])}

    def class_names(self) -> list[str]:
        """The names in "another class" marks, on any slide."""
        query = f"SELECT DISTINCT text {_STANDING} AND kind = ? ORDER BY text"
        return [text for (text,) in self._rows(query, [Kind.CLASS.value])]

    def forget(self, slide_id: str) -> int:
        """Erase a slide's notes, undone ones too, leaving no trace in the file. Returns how many."""
        if not (self.path and self.path.exists()):
            return 0
        with self._open() as database:
            erased = database.execute("DELETE FROM notes WHERE slide_id = ?", (slide_id,)).rowcount
            database.execute("DELETE FROM actions WHERE id NOT IN (SELECT action FROM notes)")
        return erased

    def adopt(self, other: "Reviews") -> None:
        """Copy in another record, undone entries too. They count as older than all of this record's own."""
        # Negative numbers sort first, and the same entry always gets the same one.
        number = "strftime('%s', time) * (1 << 24) + {}.id % (1 << 24) - (1 << 62)".format
        actions = other._rows(
            f"SELECT {number('actions')}, reviewer, time, run_id, blinded, undone FROM actions", []
        )
        notes = other._rows(
            f"SELECT {number('notes')}, {number('actions')}, slide_id, kind, text, shape FROM {_JOINED}", []
        )
        with self._open() as database:
            database.executemany("INSERT OR IGNORE INTO actions VALUES (?, ?, ?, ?, ?, ?)", actions)
            database.executemany("INSERT OR IGNORE INTO notes VALUES (?, ?, ?, ?, ?, ?)", notes)

    def _entries(self, where: str, *values: object) -> list[SavedNote]:
        rows = self._rows(f"{_ENTRIES} AND {where} ORDER BY notes.id", values)
        with self._explaining():
            return [_entry(*row) for row in rows]

    def _rows(self, query: str, values: Sequence[object]) -> list[Any]:
        if not (self.path and self.path.exists()):
            return []
        with self._open() as database:
            return database.execute(query, values).fetchall()

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        if self.path is None:
            raise StoreError("Marks, verdicts and comments belong to a study. Open one, or start a new one.")
        with self._explaining():
            if not self.path.exists():
                self.path.touch(0o600)
            with closing(sqlite3.connect(self.path, timeout=10)) as database, database:
                (version,) = database.execute("PRAGMA user_version").fetchone()
                if version > FORMAT_VERSION:
                    raise StoreError(f"{self.path} is from a newer napari-emmil. Upgrade napari-emmil.")
                database.execute("PRAGMA secure_delete = ON")
                if version == 0:
                    database.executescript(_SCHEMA)
                yield database

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, sqlite3.Error, shapely.errors.ShapelyError) as error:
            raise StoreError(
                f"The review record {self.path} cannot be used: {error}. Check that its disk has room and is "
                "writable. If the file is damaged, restore it from a copy, or move it away to start afresh."
            ) from error


@lru_cache(maxsize=30_000)  # each new mark has its slide's entries read again
def _entry(
    shape: bytes | None,
    slide: str,
    kind: str,
    text: str,
    action: int,
    who: str,
    time: str,
    run: str,
    blinded: int,
) -> SavedNote:
    note = Note(slide, Kind(kind), text, shapely.from_wkb(shape))
    return SavedNote(note, action, who, datetime.fromisoformat(time), run, bool(blinded))


def _row(note: Note) -> tuple[str, str, str, bytes | None]:
    return note.slide_id, note.kind.value, note.text, shapely.to_wkb(note.shape)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
