"""A DataFrame in place of a table."""

import pandas as pd
import pytest

import napari_emmil
from napari_emmil.frames import table_file
from tests.cohort.tables import check, labels_of
from tests.cohorts import rows_of
from tests.features.test_foreign_features import QUICK, write_cohort

pytestmark = pytest.mark.usefixtures("fresh_folders")


@pytest.fixture
def frame():
    slides, patients = [f"s{n}" for n in range(8)], [f"P{n}" for n in range(8)]
    return pd.DataFrame({"slide": slides, "label": ["normal", "tumour"] * 4, "patient": patients})


def test_cells_and_indexes(tmp_path):
    frame = pd.DataFrame(
        {"slide": ["a", "b", "c"], "label": ["=x", 'y, "z"; é', "x"], "age": [61, 47.5, None]}
    )
    numbered = frame.assign(label=[0, 1, None]).dropna()
    assert labels_of(check(tmp_path, table_file(numbered))) == {"a.svs": "0", "b.svs": "1"}
    two, named = frame.iloc[[1, 0]], frame[:2].set_index("slide")
    for form in (two, named, named.rename_axis(None), named["label"], two.set_index("slide", drop=False)):
        assert labels_of(check(tmp_path, table_file(form))) == {"a.svs": "=x", "b.svs": 'y, "z"; é'}
    assert check(tmp_path, table_file(frame), ["a.svs", "b.svs", "c.svs"]).column("age") == [
        "61.0",
        "47.5",
        "",
    ]


def test_a_run_keeps_its_frames_and_retrains_after_a_move(tmp_path, frame):
    _, features = write_cohort(tmp_path, "TRIDENT")
    labels, second = frame[["patient", "label"]], frame[["patient", "slide"]]
    run = napari_emmil.train(labels, features, tmp_path / "run", patient_table=second, **QUICK)
    for each in (labels, second):
        table_file(each).unlink()  # as when the process has ended
    identity, moved = run.model.id, run.folder.rename(tmp_path / "moved")
    assert napari_emmil.retrain(moved, tmp_path / "again").model.id == identity
    assert not list(napari_emmil.share(moved).folder.glob("*.csv"))

    napari_emmil.predict(moved, features, tmp_path / "out", table=second)
    assert [row["patient"] for row in rows_of(tmp_path / "out/cases.csv")] == list(frame.patient)
    napari_emmil.evaluate(frame, features, tmp_path / "tested", run=moved)
    assert [row["label"] for row in rows_of(tmp_path / "tested/slides.csv")] == list(frame.label)


def test_a_study_saves_its_frame_beside_any_other_table(tmp_path, frame):
    other, features = write_cohort(tmp_path, "TRIDENT")
    before = other.read_text()
    for _ in range(2):
        study = napari_emmil.init(tmp_path, frame, features)
    assert (study.setup.labels.name, other.read_text()) == ("labels-2.csv", before)
    table_file(frame).unlink()
    assert napari_emmil.check(study=tmp_path).patients == list(frame.patient)
