import shutil
from collections import Counter

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics as reference

from napari_emmil import embed, forget, predict, train
from napari_emmil.cli.main import main
from napari_emmil.errors import EmmilError, StoppedError, StoreError
from napari_emmil.evaluation.record import Estimate, read_evaluation
from napari_emmil.evaluation.scoring import _with_room
from napari_emmil.progress import Progress
from tests.browser import browse
from tests.cohorts import rows_of
from tests.evaluation.cohorts import QUICK, figure, write_rows
from tests.slide_files import write_slide

CLASSES = ("mixed", "round-cell", "spindle-cell")


def probabilities(rows, classes=CLASSES):
    return np.array([[float(row[f"p_{name}"]) for name in classes] for row in rows])


def test_a_perfect_score_keeps_an_interval():
    figures = {"accuracy": Estimate(1, 1, 1), "auroc": Estimate(1, 1, 1), "map": Estimate(0.9, 0.8, 1)}
    found = _with_room(figures, 10, accuracy=40)
    assert found["accuracy"].low == pytest.approx(binomtest(40, 40).proportion_ci().low)
    assert found["auroc"].low == pytest.approx(binomtest(10, 10).proportion_ci().low)
    assert found["map"] == figures["map"]


def test_a_fold_answers_as_train_and_predict_do(cohort, evaluated, tmp_path):
    evaluated(fold_column="site", test_folds=1, locations=16)
    south = write_rows(tmp_path / "south.csv", cohort.rows[6:])
    run = train(south, cohort.slides, tmp_path / "run", locations=16, **cohort.settings, **QUICK)
    predict(run, [cohort.slides / row["slide"] for row in cohort.rows[:6]], tmp_path / "said", device="cpu")
    tested, said = (rows_of(tmp_path / name / "slides.csv") for name in ("out", "said"))
    assert probabilities(tested) == pytest.approx(probabilities(said), abs=1e-5)
    assert set(tested[0]) == {*said[0], "label", "patient", "fold"}
    assert [row["analysed_mm2"] for row in tested] == [row["analysed_mm2"] for row in said]


def test_the_commands_figures_follow_from_its_predictions(cohort, tmp_path, capsys):
    options = "--folds 2 --p1 30 --p2 30 --rounds 1 --evidence histogram --patch-size 64 --mpp 1,4 --by Site"
    merged = ["--score-as", 'pure=round-cell, "Spindle-cell"', "--encoder", cohort.settings["encoder"]]
    where = [str(cohort.labels), "--slides", str(cohort.slides), "--out", str(tmp_path)]
    assert main(["evaluate", *where, *options.split(), *merged]) == 0

    rows = rows_of(tmp_path / "slides.csv")
    labels, said, scores = [r["label"] for r in rows], [r["prediction"] for r in rows], probabilities(rows)
    assert set(Counter((row["fold"], row["label"]) for row in rows).values()) == {2}
    assert figure(tmp_path, "auroc") == pytest.approx(
        reference.roc_auc_score(labels, scores, multi_class="ovr")
    )
    assert figure(tmp_path, "kappa") == pytest.approx(reference.cohen_kappa_score(labels, said))
    assert figure(tmp_path, "accuracy", group="south") == reference.accuracy_score(labels[6:], said[6:])
    pure = reference.roc_auc_score([label != "mixed" for label in labels], scores[:, 1:].sum(axis=1))
    assert figure(tmp_path, "auroc", classes="merged") == pytest.approx(pure)
    counts = [int(row["count"]) for row in rows_of(tmp_path / "confusion.csv")[:9]]
    assert counts == reference.confusion_matrix(labels, said).ravel().tolist()
    assert f"{figure(tmp_path, 'auroc'):.3f}" in capsys.readouterr().out
    assert {path.stem for path in tmp_path.glob("*.svg")} >= {"confusion", "roc", "reliability-merged"}


def test_patients_blank_slides_and_odd_names_on_the_page(cohort, evaluated, tmp_path):
    slides = shutil.copytree(cohort.slides, tmp_path / "slides")
    write_slide(slides / "blank.tiff", np.full((512, 512, 3), 245, np.uint8), mpp=1.0)
    for path in cohort.unseen:
        shutil.copy(path, slides)
    odd = "<b>$x^$</b>"
    more = [  # the patients 01, 02 and 03 are mixed, round-cell and spindle-cell
        ("blank.tiff", "nobody", "round-cell"),
        ("synthetic-round-cell.tiff", "synthetic-01", "round-cell"),
        ("synthetic-spindle-cell.tiff", "synthetic-02", "spindle-cell"),
    ]
    rows = cohort.rows + [cohort.rows[0] | {"slide": s, "patient": p, "label": label} for s, p, label in more]
    merge = {"mixed": "normal", "spindle-cell": odd}
    evaluation = evaluated(rows, slides, merge=merge, fold_column="site")

    by_slide, by_patient = evaluation.scorings
    assert (by_slide.groups[0].count, by_slide.groups[0].unanswered) == (15, 1)
    assert [item.name for item in by_slide.confusion[2][-1]] == ["blank.tiff"]
    patients = {item.name: item for item in by_patient.items}
    assert "synthetic-02" not in patients
    two = patients["synthetic-01"]
    assert by_patient.classes[two.label] == "round-cell"
    assert two.probabilities[1] == min(by_slide.items[row].probabilities[1] for row in two.slides)
    cases = {row["patient"]: row for row in rows_of(tmp_path / "out" / "cases.csv")}
    assert (cases["synthetic-01"]["label"], cases["nobody"]["prediction"]) == ("round-cell", "")
    assert float(cases["synthetic-01"]["p_normal"]) == two.probabilities[1]

    page = browse(tmp_path / "out" / "evaluation.html", tmp_path / "profile")
    for words in (
        odd,
        "No answer for 1 of the 15 slides",
        "different diagnoses (1): synthetic-02",
        "By patient",
    ):
        assert words in page.text
    assert "b" not in page.tags
    assert all(link.startswith("data:") for link in page.links)


def test_a_blank_slide_that_leaves_a_fold_short_is_found_before_any_fit(cohort, evaluated, tmp_path):
    slides = shutil.copytree(cohort.slides, tmp_path / "slides")
    write_slide(slides / cohort.rows[0]["slide"], np.full((512, 512, 3), 245, np.uint8), mpp=1.0)
    with pytest.raises(EmmilError, match="fold south and the slides with no usable tissue, 'mixed' has 1"):
        evaluated(slides=slides, fold_column="site")
    assert not list(tmp_path.glob("out/*/*.json"))


def test_a_stopped_evaluation_goes_on_from_its_finished_folds(evaluated, tmp_path):
    stages = set()

    def watch(event, stop="never"):
        stages.add(event.stage.split(":")[0] if isinstance(event, Progress) else "")
        if stop in stages:
            raise StoppedError

    with pytest.raises(StoppedError):
        evaluated(report=lambda event: watch(event, "Fold 2 of 2"))
    with pytest.raises(StoreError, match="repeat its command"):
        read_evaluation(tmp_path / "out")
    stages.clear()
    resumed = evaluated(report=watch)
    assert "Fold 1 of 2" not in stages
    assert resumed == evaluated(out=tmp_path / "whole") == read_evaluation(tmp_path / "out")
    assert (tmp_path / "out/slides.csv").read_text() == (tmp_path / "whole/slides.csv").read_text()


def test_only_an_evaluations_own_files_are_replaced_and_only_when_asked(evaluated, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (out / "slides.csv").write_text("mine")
    with pytest.raises(StoreError, match=r"would replace slides\.csv"):
        evaluated()
    (out / "slides.csv").rename(out / "notes.csv")
    evaluated(test_folds=1, score_as={"pure": ["round-cell", "spindle-cell"]})
    with pytest.raises(StoreError, match="--overwrite"):
        evaluated(seed=1)
    evaluated(test_folds=1, seed=1, overwrite=True)
    assert (out / "notes.csv").read_text() == "mine"
    assert not list(out.glob("*merged*"))
    assert len(list(out.glob("*/*.json"))) == 1


def test_a_forgotten_patient_is_in_no_file_of_an_evaluation(evaluated, tmp_path, fresh_folders):
    evaluated()
    assert forget("synthetic-05", yes=True).results == [tmp_path / "out"]
    assert len(rows_of(tmp_path / "out" / "slides.csv")) == 11
    assert not [p for p in (tmp_path / "out").rglob("*.*") if b"synthetic-05" in p.read_bytes()]


def test_a_folder_of_embeddings_gives_the_slides_answers(cohort, evaluated, tmp_path):
    embed(cohort.slides, tmp_path / "embedded", **cohort.settings)
    evaluated(test_folds=1)
    evaluated(slides=tmp_path / "embedded", out=tmp_path / "again", test_folds=1)
    direct, stored = (probabilities(rows_of(tmp_path / name / "slides.csv")) for name in ("out", "again"))
    assert stored == pytest.approx(direct, abs=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 5}, "'mixed' has 4"),
        ({"fold_column": "label"}, "without fold mixed, 'mixed' has 0"),
        ({"fold_column": "site", "folds": 3}, "leave out --folds"),
        ({"test_folds": 3}, "only 2 folds"),
        ({"by": ["ward"]}, "no column 'ward'"),
        ({"score_as": {"pure": ["round"]}}, "names 'round'"),
        ({"score_as": {"a": ["mixed"], "b": ["mixed"]}}, "two names"),
        ({"score_as": {"all": CLASSES}}, "nothing to score"),
    ],
)
def test_what_cannot_work_is_refused_before_any_work(evaluated, tmp_path, options, message):
    with pytest.raises(EmmilError, match=message):
        evaluated(encoder="never loaded", **options)
    assert not (tmp_path / "out").exists()
