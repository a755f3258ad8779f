"""What the first release stored opens whole. write_version_1.py wrote the files, which must never change."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import napari_emmil
from napari_emmil.evaluation.record import read_evaluation
from napari_emmil.export.tables import write_table
from napari_emmil.features import emmil_files
from napari_emmil.model.result import read_result
from napari_emmil.slides.files import slide_id
from napari_emmil.study.reviews import Kind, Note
from tests.cohorts import contents, rows_of
from tests.outputs import everything, kept_path

UNSEEN = "synthetic-mixed.tiff"


@pytest.fixture
def old(tmp_path, monkeypatch):
    folder = shutil.copytree(Path(__file__).with_name("version-1"), tmp_path / "old")
    monkeypatch.setenv("EMMIL_CACHE", str(folder / "cache"))
    monkeypatch.setenv("EMMIL_DATA", str(folder / "data"))
    monkeypatch.setenv("EMMIL_PRECISION", "float32")
    return folder


def assert_same_probabilities(found, wanted):
    for name in (name for name in wanted if name.startswith("p_")):
        assert float(found[name]) == pytest.approx(float(wanted[name]), abs=2e-3), name


EVERY_RUN = pytest.mark.parametrize(
    ("run", "slide", "results"),
    [
        ("pretrained", f"unseen/{UNSEEN}", "results"),
        ("pretrained", "embedded", "results"),
        ("shared", f"unseen/{UNSEEN}", "results"),
        ("paper", f"unseen/{UNSEEN}", "paper-results"),
    ],
)


@EVERY_RUN
def test_a_run_gives_the_probabilities_that_it_gave(old, tmp_path, run, slide, results):
    assert_predicts_as_before(old, tmp_path, run, slide, results, "cpu")


@EVERY_RUN
def test_a_real_gpu_gives_them_too(gpu, old, tmp_path, run, slide, results):
    assert_predicts_as_before(old, tmp_path, run, slide, results, gpu.torch.type)


def assert_predicts_as_before(old, tmp_path, run, slide, results, device):
    options = {"encoder": old / "pretrained/encoder"} if run == "shared" else {}
    (said,) = napari_emmil.predict(old / run, old / slide, tmp_path / "out", device=device, **options)
    assert_same_probabilities(said.row, rows_of(old / results / "slides.csv")[0])
    tables = (rows_of(folder / f"patches/{UNSEEN}.csv") for folder in (tmp_path / "out", old / results))
    for found, wanted in zip(*tables, strict=True):
        assert (found["x"], found["y"]) == (wanted["x"], wanted["y"])
        assert_same_probabilities(found, wanted)


@pytest.mark.parametrize("name", ["pretrained", "paper"])
def test_a_run_keeps_its_training_record(old, name):
    run = napari_emmil.Run(old / name)
    labels = {row["slide"]: row["label"] for row in rows_of(old / "labels.csv")}
    assert {slide.name: slide.label for slide in run.training.slides} == labels
    assert set(run.all_rounds()) == set(map(slide_id, (old / "slides").iterdir()))
    assert "necrosis" in run.model.patch_classes


def test_an_embedded_slide_is_sound_after_its_records_gain_a_field(old, monkeypatch):
    class Origin(emmil_files.Origin):
        later: int = 7

    class Label(emmil_files.Label):
        origin: Origin

    monkeypatch.setattr(emmil_files, "Label", Label)
    path = old / f"embedded/{UNSEEN}.emmil"
    assert len(emmil_files.read_embedded(path).cells) == len(rows_of(old / f"results/patches/{UNSEEN}.csv"))
    path.write_bytes(path.read_bytes().replace(b'depth\\":0', b'depth\\":1'))
    with pytest.raises(napari_emmil.EmmilError, match="damaged"):
        emmil_files.read_embedded(path)


def test_results_hold_their_answers_and_maps(old):
    for row in rows_of(old / "results/slides.csv"):
        result = read_result(old / f"results/results/{row['slide_id']}.safetensors")
        assert list(result.answer.probabilities) == [float(row[name]) for name in row if name[:2] == "p_"]
        mixed = [float(each["p_mixed"]) for each in rows_of(old / f"results/patches/{row['slide']}.csv")]
        np.testing.assert_allclose(result.probabilities[:, 0], mixed, atol=1e-6)


def test_an_evaluation_holds_its_answers(old):
    by_slide = read_evaluation(old / "evaluation").scorings[0]
    said = {item.name: by_slide.classes[item.prediction] for item in by_slide.items}
    assert said == {row["slide"]: row["prediction"] for row in rows_of(old / "evaluation/slides.csv")}


def test_a_typed_scale_is_remembered(old):
    assert napari_emmil.info(old / "unseen/bare.tiff")["mpp"] == 1


def test_a_results_folder_opens_at_its_own_scales_and_is_added_to(old):
    run, out, before = (
        napari_emmil.Run(old / "pretrained"),
        old / "results",
        rows_of(old / "results/slides.csv"),
    )
    assert kept_path(run, old / "slides/synthetic-01.tiff", [out / "results"]).stem == before[2]["slide_id"]
    napari_emmil.predict(run, old / "slides/synthetic-02.tiff", out)
    *kept, added = rows_of(out / "slides.csv")
    assert added["slide"] == "synthetic-02.tiff"
    for found, wanted in zip(kept, before, strict=True):
        assert {name: found[name] for name in wanted} == wanted | {"note": found["note"]}
    assert [row["slides"] for row in rows_of(out / "cases.csv")] == ["2", "1"]


@pytest.mark.parametrize("column", ["note", "prediction", "patient"])
def test_a_cell_typed_into_its_table_is_not_overwritten(old, column):
    first, *rest = rows_of(table := old / "results/slides.csv")
    write_table(table, [first | {column: "mine"}, *rest])
    with pytest.raises(napari_emmil.EmmilError, match="not as predict wrote it"):
        napari_emmil.predict(old / "pretrained", old / "unseen", old / "results")


def test_the_global_record_is_named_then_adopted_and_never_changed(old, tmp_path):
    marked, record, events = old / "slides/synthetic-01.tiff", contents(old / "data"), []
    ignoring = napari_emmil.analyse(old / "pretrained", marked, report=events.append)
    assert any(marked.name in getattr(event, "text", "") for event in events)
    study = napari_emmil.init(tmp_path / "study", old / "labels.csv", old / "slides", report=events.append)
    assert "--adopt-reviews" in events[-1].text
    study.reviews.add([Note(slide_id(marked), Kind.VERDICT, "mixed")], "reader 2")
    for _ in range(2):
        napari_emmil.init(study, adopt_reviews=True)

    saved = [
        (each.note.wording, each.reviewer, each.blinded) for each in study.reviews.entries(slide_id(marked))
    ]
    assert saved == [
        ("artefact", "reader 1", False),
        ("necrosis", "reader 1", False),
        ("verdict normal", "reader 2", True),
        ("“Fold at 3 o’clock”", "reader 2", False),
        ("verdict mixed", "reader 2", False),
    ]
    typed = study.typed[slide_id(old / "unseen" / UNSEEN)]
    assert (typed.label, typed.patient) == ("normal", "P-typed")
    assert napari_emmil.info(old / "unseen/bare.tiff", study=study)["mpp"] == 1
    assert len(napari_emmil.analyse(old / "pretrained", marked, study=study).cells) == len(ignoring.cells) - 1
    assert record.items() <= contents(old / "data").items()

    napari_emmil.forget("synthetic-01", study=study, yes=True)
    assert b"Fold at" not in everything(old / "data", study.folder)


def test_a_run_retrains_once_it_is_shown_its_slides(old, tmp_path):
    run = napari_emmil.Run(old / "pretrained")
    again = napari_emmil.retrain(run, tmp_path / "again", labels=old / "labels.csv", slides=old / "slides")
    assert [each.held_out_by for each in again.training.slides] == [
        each.held_out_by for each in run.training.slides
    ]
