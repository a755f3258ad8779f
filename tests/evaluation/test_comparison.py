"""Operating points, sites held out, paired differences and the table of embeddings."""

import json
import shutil

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, precision_score, recall_score

import napari_emmil
from napari_emmil import EmmilError
from napari_emmil.cli.main import main
from napari_emmil.evaluation.folds import plan_site_folds
from napari_emmil.settings import EvaluateOptions
from tests.cohorts import rows_of
from tests.evaluation.cohorts import figure, write_rows
from tests.outcomes import QUICK

CLASSES = QUICK | {"label_column": "grade", "merge": {"moderate": "mild"}}


@pytest.fixture(scope="module")
def sited(outcomes, tmp_path_factory):
    out = tmp_path_factory.mktemp("sited")
    return out, napari_emmil.evaluate(
        outcomes.labels, outcomes.slides, out, folds=2, site_column="clinic", **CLASSES
    )


def test_predictive_values_are_those_of_scikit_learn(sited):
    rows = rows_of(sited[0] / "slides.csv")
    pair = [[row[name] for row in rows] for name in ("label", "prediction")]
    for measure, said in (("ppv", "severe"), ("npv", "mild")):
        expected = precision_score(*pair, pos_label=said)
        assert figure(sited[0], measure, **{"class": "severe"}) == pytest.approx(expected)


def test_an_operating_point_is_set_on_training_patients_alone(outcomes, tmp_path):
    run = napari_emmil.train(
        write_rows(tmp_path / "a.csv", outcomes.rows[:48]), outcomes.slides, tmp_path / "run", **CLASSES
    )
    options = {"run": run, "sensitivity": 0.8, "label_column": "grade", "merge": CLASSES["merge"]}
    tested = napari_emmil.evaluate(
        write_rows(tmp_path / "b.csv", outcomes.rows[48:]), outcomes.slides, tmp_path / "out", **options
    )
    point, hardest = tested.scorings[0].operating_point, {}
    for slide in run.training.slides:
        if slide.label == "mild":
            hardest[slide.patient] = min(slide.probabilities[0], hardest.get(slide.patient, 1))
    (threshold,) = point.thresholds["mild"]
    assert threshold == sorted(hardest.values())[(len(hardest) + 1) // 5 - 1]
    rows = rows_of(tmp_path / "out/slides.csv")
    pair = [row["label"] == "mild" for row in rows], [float(row["p_mild"]) >= threshold for row in rows]
    assert point.by_class["mild"]["sensitivity"].value == pytest.approx(recall_score(*pair))
    assert point.by_class["mild"]["ppv"].value == pytest.approx(precision_score(*pair))

    slides = [outcomes.slides / row["slide"] for row in outcomes.rows[2:5]]
    napari_emmil.predict(run, slides[:2], tmp_path / "results", table=outcomes.labels, embeddings=True)
    napari_emmil.predict(run, slides[2:], tmp_path / "results", table=outcomes.labels)
    table = rows_of(tmp_path / "results/embeddings.csv")
    assert [row["slide"] for row in table] == [path.name for path in slides]
    expected = napari_emmil.analyse(run, slides[2]).descriptors.astype(float).mean(axis=0)
    assert list(map(float, list(table[2].values())[2:])) == pytest.approx(expected, abs=1e-5)


def test_whole_sites_are_held_out(outcomes, sited, tmp_path):
    out, evaluation = sited
    rows, clinic = (
        rows_of(out / "sites-held-out/slides.csv"),
        {r["slide"]: r["clinic"] for r in outcomes.rows},
    )
    assert len({(clinic[row["slide"]], row["fold"]) for row in rows}) == 3
    accuracy = accuracy_score(*([row[name] for row in rows] for name in ("label", "prediction")))
    assert evaluation.sites.differences["accuracy"].value == pytest.approx(accuracy - figure(out, "accuracy"))
    assert "AUROC within folds" in (out / "evaluation.html").read_text()

    moved = [outcomes.rows[0] | {"clinic": "b"}, *outcomes.rows[1:]]  # the patient's other slide is at a
    cohort = napari_emmil.check(
        write_rows(tmp_path / "moved.csv", moved), outcomes.slides, label_column="grade"
    )
    assert len(plan_site_folds(cohort, "clinic", EvaluateOptions())[0]) == 2


def test_evaluations_are_paired_by_name_where_their_files_differ(outcomes, sited, tmp_path, capsys):
    (tmp_path / "noise").mkdir()
    for number, row in enumerate(outcomes.rows):
        np.save(tmp_path / "noise" / row["slide"], np.random.default_rng(number).normal(size=(20, 4)))
    rows = [
        *outcomes.rows[:-2],
        outcomes.rows[-2] | {"grade": "mild" if outcomes.rows[-2]["grade"] == "severe" else "severe"},
    ]
    napari_emmil.evaluate(
        write_rows(tmp_path / "labels.csv", rows), tmp_path / "noise", tmp_path / "worse", folds=2, **CLASSES
    )
    shutil.copytree(sited[0], tmp_path / "same")
    worse, same = napari_emmil.compare(sited[0], tmp_path / "worse", tmp_path / "same")
    assert set(same.differences.values()) == {(0, 0, 0)}
    assert worse.count == len(outcomes.rows) - 2
    assert worse.differences["auroc"].high < -0.2
    assert "labels differ: 1 slide" in worse.note

    assert main(["compare", str(sited[0]), str(tmp_path / "worse"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)[0]["differences"]["auroc"] == list(worse.differences["auroc"])
    with pytest.raises(EmmilError, match="two different"):
        napari_emmil.compare(sited[0], sited[0])
