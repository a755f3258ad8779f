import shutil

import pytest
import shapely

from napari_emmil import evaluate, predict, share, train
from napari_emmil.errors import EmmilError
from napari_emmil.slides.files import slide_id
from napari_emmil.study.reviews import Kind, Note
from tests.cohorts import rows_of
from tests.evaluation.cohorts import QUICK, figure, write_rows


@pytest.fixture(scope="module")
def run(cohort, tmp_path_factory):
    """Trained on the north."""
    folder = tmp_path_factory.mktemp("frozen")
    north = write_rows(folder / "north.csv", cohort.rows[:6])
    return train(north, cohort.slides, folder / "run", **cohort.settings, **QUICK)


@pytest.fixture
def tested(cohort, run, tmp_path):
    def call(rows, slides=cohort.slides, run=run, **options):
        table = write_rows(tmp_path / "table.csv", rows)
        return evaluate(table, slides, tmp_path / "out", run=run, device="cpu", **options)

    return call


def test_a_run_answers_as_predict_does_and_its_overlap_is_named(cohort, run, tested, tmp_path):
    slides = shutil.copytree(cohort.slides, tmp_path / "slides")
    (slides / cohort.rows[0]["slide"]).rename(slides / "renamed.tiff")
    rows = [
        cohort.rows[0] | {"slide": "renamed.tiff", "patient": "another id"},
        cohort.rows[6] | {"patient": "another id"},
        cohort.rows[7] | {"patient": "SYNTHETIC-02"},
        *cohort.rows[8:],
    ]
    by_content, by_patient = tested(rows, slides, patch_size=64).warnings[:2]
    assert "(1): renamed.tiff." in by_content
    assert "(2): SYNTHETIC-02, another id." in by_patient
    found = rows_of(tmp_path / "out" / "slides.csv")
    assert [row["overlap"] for row in found] == ["same slide", *["same patient id"] * 2, *["none"] * 4]
    said = predict(run, [slides / row["slide"] for row in found], tmp_path / "said", device="cpu")
    assert [float(row["p_mixed"]) for row in found] == [each.row["p_mixed"] for each in said]
    right = sum(row["label"] == row["prediction"] for row in found[3:])
    assert figure(tmp_path / "out", "accuracy", column="overlap", group="none") == right / 4


def test_a_table_may_know_one_class_and_only_by_a_merged_name(cohort, run, tested, tmp_path):
    rows = [row | {"label": "Pure"} for row in cohort.rows[6:] if row["label"] != "mixed"]
    with pytest.raises(EmmilError, match="no class 'Pure'"):
        tested(rows)
    shared = share(run.folder, tmp_path / "shared")
    pure = {"pure": ["round-cell", "spindle-cell"]}
    evaluation = tested(rows, run=shared, score_as=pure, encoder=cohort.settings["encoder"])
    assert "overlap cannot be checked" in evaluation.warnings[0]
    assert all(scoring.merged for scoring in evaluation.scorings)
    figures = evaluation.scorings[0].groups[0].figures
    assert "accuracy" in figures
    assert "auroc" not in figures


def test_a_run_can_be_tested_without_the_reviewers_exclusions(cohort, tested, tmp_path, study):
    def probabilities(**options):
        tested(cohort.rows[6:], overwrite=True, study=study, **options)
        return [row["p_mixed"] for row in rows_of(tmp_path / "out" / "slides.csv")]

    unmarked = probabilities()
    marked = slide_id(cohort.slides / cohort.rows[6]["slide"])
    study.reviews.add([Note(marked, Kind.ARTEFACT, "", shapely.box(0, 0, 10_000, 250))], "reader")
    assert probabilities() != unmarked
    assert probabilities(corrections=False) == unmarked


def test_options_of_training_are_refused(cohort, tested):
    with pytest.raises(EmmilError, match="leave out --compare, --sigma"):
        tested(cohort.rows, compare=True, sigma=2)
