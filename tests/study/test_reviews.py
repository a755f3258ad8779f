import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime

import pytest
import shapely

from napari_emmil.errors import StoreError
from napari_emmil.study.reviews import Kind, Note

RING = shapely.box(0, 0, 100, 100) - shapely.box(40, 40, 60.5, 60.5)


def test_an_entry_keeps_who_when_where_and_on_which_run(study):
    note = Note("a1", Kind.CLASS, "Größe'); <b>x</b>", RING)
    start = datetime.now(UTC).replace(microsecond=0)
    study.reviews.add([note], "reader 1", "run7", blinded=True)
    (entry,) = study.reviews.entries("a1")
    assert (entry.note, entry.reviewer, entry.run_id, entry.blinded) == (note, "reader 1", "run7", True)
    assert start <= entry.time <= datetime.now(UTC)


def test_reading_creates_nothing(study):
    reviews = study.reviews
    assert (reviews.overview(), study.marks("a1").marks, reviews.forget("a1")) == ({}, (), 0)
    assert not reviews.path.exists()


def test_undo_takes_back_a_whole_action_and_restores_the_earlier_verdict(study):
    reviews = study.reviews
    reviews.add([Note("a1", Kind.VERDICT, "normal")], "one")
    reviews.add([Note("a1", Kind.VERDICT, "tumour")], "two")
    changed = reviews.add([Note("a1", Kind.VERDICT, "unsure")], "one")
    marks = reviews.add([Note(slide, Kind.ARTEFACT, "", RING) for slide in ("a1", "b2")], "one")
    assert {key: (each.status, each.marks) for key, each in reviews.overview().items()} == {
        "a1": ("reviewed", 1),
        "b2": ("started", 1),
    }
    assert reviews.of_slide("a1").verdict.note.text == "unsure"
    reviews.undo(marks)
    reviews.undo(changed)
    (review,) = reviews.overview().values()
    assert {name: entry.note.text for name, entry in review.verdicts.items()} == {
        "one": "normal",
        "two": "tumour",
    }
    assert (review.verdict.reviewer, review.marks) == ("two", 0)


def test_an_action_that_fails_halfway_saves_nothing(study):
    with pytest.raises(StoreError):
        study.reviews.add([Note("a1", Kind.COMMENT, "fine"), Note("a1", Kind.COMMENT, "\ud800")], "one")
    assert study.reviews.entries("a1") == []


def test_forgetting_leaves_no_trace_in_the_file(study):
    reviews = study.reviews
    reviews.add([Note("b2", Kind.COMMENT, "stays")], "one")
    for _ in range(30):
        action = reviews.add([Note("feedface", Kind.COMMENT, "identifying words " * 40)], "one")
    reviews.undo(action)
    assert reviews.forget("feedface") == 30
    left = b"".join(path.read_bytes() for path in reviews.path.parent.iterdir())
    assert b"identifying" not in left
    assert b"feedface" not in left
    assert list(reviews.overview()) == ["b2"]


def test_a_damaged_or_newer_record_is_refused_and_left_alone(study):
    reviews = study.reviews
    reviews.add([Note("a1", Kind.COMMENT, "text")], "one")
    with closing(sqlite3.connect(reviews.path)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(StoreError, match="newer"):
        reviews.entries("a1")
    damaged = b"?" * 20 + reviews.path.read_bytes()[20:]
    reviews.path.write_bytes(damaged)
    with pytest.raises(StoreError, match=r"reviews\.sqlite"):
        reviews.add([Note("a1", Kind.COMMENT, "more")], "one")
    assert reviews.path.read_bytes() == damaged


WRITER = """
import itertools, pathlib, shapely, sys
from napari_emmil.study.reviews import Kind, Note, Reviews
reviews = Reviews(pathlib.Path(sys.argv[1]))
for n in itertools.count():
    reviews.add([Note("a1", Kind.CLASS, str(n), shapely.box(0, 0, 9, 9))] * 50, "one")
    print(n, flush=True)
"""


def test_a_kill_in_the_middle_of_writing_loses_no_saved_action(study):
    with subprocess.Popen(
        [sys.executable, "-c", WRITER, study.reviews.path], stdout=subprocess.PIPE
    ) as writer:
        saved = [writer.stdout.readline() for _ in range(10)]
        writer.kill()
        saved += writer.stdout.readlines()
    texts = [entry.note.text for entry in study.reviews.entries("a1")]
    assert len(texts) in (50 * len(saved), 50 * (len(saved) + 1))
    assert texts == [str(place // 50) for place in range(len(texts))]
