"""Grades, numbers and survival, from a table to answers and figures."""

import numpy as np
import pytest
from lifelines import KaplanMeierFitter
from lifelines.utils import concordance_index
from sklearn.metrics import cohen_kappa_score

import napari_emmil
from napari_emmil.evaluation.report.wording import summary_lines
from napari_emmil.model.explanation import cell_log_odds, explain
from napari_emmil.model.scale import NO_SKILL
from tests.cohorts import rows_of
from tests.evaluation.cohorts import figure, write_rows
from tests.outcomes import GRADES, QUICK, TARGETS, Outcomes


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    return Outcomes.draw(tmp_path_factory.mktemp("unseen"), seed=1)


def column(rows, name):
    return np.array([float(row[name]) for row in rows])


@pytest.mark.parametrize("kind", TARGETS)
def test_terms_add_up_to_the_answer_and_the_map_shows_where_it_comes_from(outcomes, unseen, tmp_path, kind):
    run = napari_emmil.train(outcomes.labels, outcomes.slides, tmp_path / "run", **QUICK | TARGETS[kind])
    assert not run.model.warnings
    middling = next(row for row in unseen.rows if 22 < float(row["ki67"]) < 28)
    result = napari_emmil.analyse(run, unseen.slides / middling["slide"])
    why = explain(run.model, result.answer)
    parts = cell_log_odds(result, why)
    assert why.log_odds == pytest.approx(result.answer.score.value)
    assert why.terms[0].log_odds + parts.sum() == pytest.approx(result.answer.score.value, abs=1e-3)
    assert parts[:8].mean() > 0 > parts[-8:].mean()
    assert result.probabilities[:8, -1].mean() > result.probabilities[-8:, -1].mean()

    napari_emmil.predict(run, unseen.slides, tmp_path / "results", table=unseen.labels)
    slides, cases = (rows_of(tmp_path / f"results/{name}.csv") for name in ("slides", "cases"))
    own = {"ordinal": [f"p_{name}" for name in GRADES], "number": ["low", "high"], "survival": ["risk"]}[kind]
    assert list(slides[0])[1 : len(own) + 3] == ["prediction", *own, "uncertain"]
    for case in cases:
        its = [row for row in slides if row["patient"] == case["patient"]]
        if kind == "ordinal":
            assert case["prediction"] == max((row["prediction"] for row in its), key=GRADES.index)
        else:
            assert float(case[own[0]]) == pytest.approx(column(its, own[0]).mean())

    tested = napari_emmil.evaluate(
        unseen.labels,
        unseen.slides,
        tmp_path / "test",
        run=run,
        label_column=TARGETS[kind].get("label_column"),
    )
    measure, least = {
        "ordinal": ("quadratic_kappa", 0.8),
        "number": ("r", 0.9),
        "survival": ("c_index", 0.7),
    }[kind]
    assert tested.shown[0].groups[0].figures[measure].value > least
    again = napari_emmil.retrain(napari_emmil.Run(run.folder), tmp_path / "again")
    assert again.model.scale.cuts == pytest.approx(run.model.scale.cuts)


def evaluate(outcomes, out, kind, labels=None, **options):
    return napari_emmil.evaluate(
        labels or outcomes.labels, outcomes.slides, out, folds=3, **QUICK | TARGETS[kind] | options
    )


def test_grades_and_numbers_are_scored_as_their_tables_say(outcomes, tmp_path):
    evaluate(outcomes, tmp_path / "grades", "ordinal")
    rows = rows_of(tmp_path / "grades/slides.csv")
    grades = ([GRADES.index(row[name]) for row in rows] for name in ("label", "prediction"))
    assert figure(tmp_path / "grades", "quadratic_kappa") == pytest.approx(
        cohen_kappa_score(*grades, weights="quadratic")
    )

    evaluate(outcomes, tmp_path / "numbers", "number")
    for level, table in (("slide", "slides"), ("patient", "cases")):
        rows = rows_of(tmp_path / f"numbers/{table}.csv")
        truth, said, low, high = (column(rows, name) for name in ("label", "prediction", "low", "high"))
        assert figure(tmp_path / "numbers", "r", level=level) == pytest.approx(np.corrcoef(truth, said)[0, 1])
        covered = np.mean((low <= truth) & (truth <= high))
        assert figure(tmp_path / "numbers", "interval_coverage", level=level) == pytest.approx(covered)
        assert covered > 0.8
    assert (tmp_path / "numbers/scatter.svg").exists()


def test_survival_has_curves_and_hazard_ratios_beside_the_covariates(outcomes, tmp_path):
    evaluation = evaluate(outcomes, tmp_path, "survival", covariates="age,clinic", test_folds=1)
    (scoring,), cases = evaluation.values, rows_of(tmp_path / "cases.csv")
    times, events, risks = (column(cases, name) for name in ("label", "event", "risk"))
    assert figure(tmp_path, "c_index", level="patient") == pytest.approx(
        concordance_index(times, -risks, events)
    )
    assert len(scoring.curves) == 2
    for curve in scoring.curves:
        own = np.array([case["prediction"] == curve.name for case in cases])
        expected = KaplanMeierFitter().fit(times[own], events[own])
        assert [share for _, share in curve.points] == pytest.approx(
            [expected.predict(t) for t, _ in curve.points]
        )
    assert scoring.hazard_ratios["Image beside the covariates, per standard deviation"].value > 1.5
    assert "clinic = b against a" in "".join(summary_lines(evaluation))
    assert "age, per unit" in (tmp_path / "evaluation.html").read_text()


@pytest.mark.parametrize("kind", ["number", "survival"])
def test_a_tested_patients_outcome_does_not_reach_their_model(outcomes, tmp_path, kind):
    answers = []
    for name, change in (("as it is", {}), ("changed", {"ki67": "500", "OS months": "1", "status": "Dead"})):
        rows = [row | (change if row["clinic"] == "a" else {}) for row in outcomes.rows]
        options = QUICK | TARGETS[kind] | {"fold_column": "clinic", "test_folds": 1}
        found = napari_emmil.evaluate(
            write_rows(tmp_path / f"{name}.csv", rows), outcomes.slides, tmp_path / name, **options
        )
        answers.append([(item.value, item.interval, item.group) for item in found.values[0].items])
    assert answers[0] == answers[1]


@pytest.mark.parametrize(
    ("kind", "measure", "chance"),
    [("ordinal", "quadratic_kappa", 0), ("number", "r", 0), ("survival", "c_index", 0.5)],
)
def test_shuffled_targets_score_at_chance_and_say_so(outcomes, unseen, tmp_path, kind, measure, chance):
    rows = [other | {"slide": row["slide"]} for row, other in zip(outcomes.rows, unseen.rows, strict=True)]
    evaluation = evaluate(outcomes, tmp_path / "out", kind, write_rows(tmp_path / "labels.csv", rows))
    found = evaluation.shown[0].groups[0].figures[measure]
    assert found.low < chance + 0.05
    assert np.mean([NO_SKILL in row["note"] for row in rows_of(tmp_path / "out/slides.csv")]) > 0.6
