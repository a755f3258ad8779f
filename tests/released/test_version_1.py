"""What the first release stored opens whole. write_version_1.py wrote the files, which must never change."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import napari_emmil
from napari_emmil.evaluation.record import read_evaluation
from napari_emmil.features import emmil_files
from napari_emmil.model.result import read_result
from napari_emmil.slides.files import slide_id
from tests.cohorts import rows_of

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


@pytest.mark.parametrize(
    ("run", "slide", "results"),
    [
        ("pretrained", f"unseen/{UNSEEN}", "results"),
        ("pretrained", "embedded", "results"),
        ("shared", f"unseen/{UNSEEN}", "results"),
        ("paper", f"unseen/{UNSEEN}", "paper-results"),
    ],
)
def test_a_run_gives_the_probabilities_that_it_gave(old, tmp_path, run, slide, results):
    options = {"encoder": old / "pretrained/encoder"} if run == "shared" else {}
    (said,) = napari_emmil.predict(old / run, old / slide, tmp_path / "out", device="cpu", **options)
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
