import errno
import shutil
from pathlib import Path

import numpy as np
import pytest

import napari_emmil
from napari_emmil.errors import CohortError, EmmilError, StoppedError, StoreError
from napari_emmil.mil import em
from napari_emmil.mil.smoothing import Smoother
from napari_emmil.model.run_folder import writing_run
from napari_emmil.progress import Notice, Progress
from napari_emmil.review.compare_runs import compare_runs
from napari_emmil.slides.files import slide_id
from napari_emmil.slides.synthetic.cohort import draw_demo_slide
from napari_emmil.study.marks import patch_shape
from napari_emmil.study.reviews import Kind, Note
from napari_emmil.training import slide_head as slide_model
from napari_emmil.training import threshold_search as search
from napari_emmil.training.data import TrainingData
from napari_emmil.training.events import RoundFinished
from napari_emmil.training.method import Pretrained
from napari_emmil.viewer.session.retraining import News, news_for
from tests.cohorts import PAPER, PRETRAINED, contents
from tests.slide_files import write_slide


def table_of(tiny, folder, change):
    header, *rows = tiny.labels.read_text().splitlines()
    (folder / "labels.csv").write_text("\n".join([header, *change(rows)]))
    return folder / "labels.csv"


def test_a_run_learns_the_three_classes(tiny, pretrained_run):
    answers = [napari_emmil.analyse(pretrained_run, slide).answer for slide in tiny.unseen]
    assert [answer.prediction for answer in answers] == ["mixed", "round-cell", "spindle-cell"]


def test_a_run_records_every_round(any_run):
    slide = next(
        each for each in any_run.training.slides if each.held_out_by is None or any_run.model.members > 1
    )
    replay = any_run.rounds(slide.slide_id)
    assert replay.maps.shape == replay.kept.shape == (len(any_run.model.history), len(replay.cells))
    assert replay.kept[0].all()
    assert any_run.model.history[-1].kept_share < 1


def test_paper_uses_the_papers_percentiles_and_the_histogram_of_held_out_patients(paper_run):
    model = paper_run.model
    assert (model.selection.p1, model.selection.p2, model.evidence) == (30, 5, ("histogram",))
    held_out = [slide for slide in paper_run.training.slides if slide.held_out_by is not None]
    assert sorted(slide.label for slide in held_out) == sorted(model.classes * 3)
    assert all(len(paper_run.rounds(slide.slide_id).maps) == 0 for slide in held_out)


@pytest.mark.parametrize("sigma", [0, 1.5])
def test_the_class_threshold_is_that_percentile_of_held_out_scores(pretrained_run, sigma):
    run = pretrained_run
    replays = [run.rounds(slide.slide_id) for slide in run.training.slides if slide.label == "round-cell"]
    scores = [Smoother(each.cells, sigma)(each.probabilities[:, 1]) for each in replays]
    below = np.mean([(each < run.class_threshold(1, 35, sigma)).mean() for each in scores])
    assert below == pytest.approx(0.35, abs=0.01)


def test_the_search_varies_only_what_the_user_left_open_on_few_locations(tiny, tmp_path, monkeypatch):
    sizes, thinned = [], search._thinned
    monkeypatch.setattr(search, "MOST_LOCATIONS", 300)

    def watch(study):
        ensemble = thinned(study)
        sizes.append([sum(len(bag.coords) for bag in bags) for bags in (ensemble.bags, study.bags)])
        return ensemble

    monkeypatch.setattr(search, "_thinned", watch)
    model = tiny.train(tmp_path / "run", p1=60, rounds=1, inner_folds=2, evidence=["histogram"]).model
    assert sizes[0][0] <= 300 < sizes[0][1]
    assert {trial.p1 for trial in model.search} == {60}
    best = min(model.search, key=lambda trial: trial.log_loss)
    assert len(model.search) > 4
    assert model.selection.p2 >= best.p2


def test_more_evidence_is_taken_where_validation_favours_it_and_can_tell(
    tiny, pretrained_run, tmp_path, monkeypatch
):
    assert pretrained_run.model.evidence == ("histogram", "tails", "pooled", "attention")  # too few to choose
    monkeypatch.setattr(slide_model, "PATIENTS_TO_CHOOSE", 6)
    monkeypatch.setattr(Pretrained, "evidence_choices", ((), ("pooled",)))
    header, *rows = tiny.labels.read_text().splitlines()
    (tmp_path / "labels.csv").write_text(
        "\n".join([f"{header},noise", *(f"{r},{i // 3}" for i, r in enumerate(rows))])
    )
    run = tiny.train(tmp_path / "run", tmp_path / "labels.csv", covariates=["noise"], **PRETRAINED)
    assert run.model.evidence == ("pooled",)


def test_row_order_does_not_matter_and_the_seed_does(tiny, pretrained_run, tmp_path):
    reordered = tiny.train(tmp_path / "a", table_of(tiny, tmp_path, reversed), **PRETRAINED)
    assert reordered.model == pretrained_run.model
    assert (
        tiny.train(tmp_path / "b", seed=1, **PRETRAINED).model.regression != pretrained_run.model.regression
    )


@pytest.mark.parametrize("preset", ["paper", "pretrained"])
def test_two_patients_of_each_class_and_one_scale_are_enough_but_never_certain(tiny, tmp_path, preset):
    run = tiny.train(
        tmp_path / "run", table_of(tiny, tmp_path, lambda rows: rows[:6]), preset=preset, mpp=[1], rounds=0
    )
    result = napari_emmil.analyse(run, tiny.unseen[0])
    assert len(result.by_scale) == len(run.model.history) == 1
    assert result.answer.uncertain
    assert (run.model.history[0].validation_accuracy is None) == (preset == "paper")  # one is held out


def test_a_class_of_one_patient_is_named_before_any_slide_is_read(tiny, tmp_path):
    labels, events = table_of(tiny, tmp_path, lambda rows: rows[:5]), []
    with pytest.raises(CohortError, match="spindle-cell"):
        tiny.train(tmp_path / "run", labels, report=events.append)
    stages = {event.stage for event in events if isinstance(event, Progress)}
    assert stages == {"Checking slides", "Looking for copies"}
    assert not (tmp_path / "run").exists()


def test_a_blank_training_slide_is_left_out_by_name(tiny, pretrained_run, tmp_path):
    slides, events = shutil.copytree(tiny.slides, tmp_path / "slides"), []
    write_slide(slides / "blank.tiff", np.full((512, 512, 3), 244, np.uint8), 1.0)
    labels = table_of(tiny, tmp_path, lambda rows: [*rows, "blank.tiff,p,mixed"])
    run = napari_emmil.train(
        labels, slides, tmp_path / "run", report=events.append, **tiny.options(**PRETRAINED)
    )
    assert run.model == pretrained_run.model
    assert any("Left out: blank.tiff" in event.text for event in events if isinstance(event, Notice))


def test_a_correction_outside_the_sample_is_trained_on(tiny, tmp_path, study):
    slides = shutil.copytree(tiny.slides, tmp_path / "slides")
    large = draw_demo_slide(slides / "synthetic-02.tiff", "round-cell", side=16)
    options = tiny.options(locations=32, evidence=["histogram"], **PRETRAINED)
    before = napari_emmil.train(tiny.labels, slides, tmp_path / "before", **options)
    result, sampled = napari_emmil.analyse(before, large), before.rounds(slide_id(large)).cells.tolist()
    cell = next(cell for cell in result.cells.tolist() if cell not in sampled)
    study.reviews.add([Note(slide_id(large), Kind.CLASS, "cortex", patch_shape(result.grid, cell))], "reader")

    after = napari_emmil.retrain(before, tmp_path / "after", study=study)
    replay = after.rounds(slide_id(large))
    assert replay.kept[:, replay.cells.tolist().index(cell)].all()
    assert after.model.patch_classes == (*before.model.classes, "cortex")
    assert len(napari_emmil.analyse(after, large).answer.probabilities) == 3
    ignoring = napari_emmil.train(
        tiny.labels, slides, tmp_path / "ignoring", study=study, corrections=False, **options
    )
    assert ignoring.model.regression == before.model.regression
    # The fold that holds the slide out learns the class too, so that mark is no test of it.
    assert replay.probabilities[replay.cells.tolist().index(cell)].argmax() == 3
    assert not napari_emmil.analyse(after, large).answer.out_of_fold
    comparison = compare_runs(before, after, study)
    assert (comparison.marked, comparison.agreeing, comparison.corrected) == (0, (0, 0), (0, 1))


def test_a_marked_region_does_not_look_larger_to_the_slide_model(tiny, tmp_path, study, monkeypatch):
    slides = shutil.copytree(tiny.slides, tmp_path / "slides")
    large = draw_demo_slide(slides / "synthetic-02.tiff", "round-cell", side=16)
    evidence = ["histogram", "tails", "pooled", "attention"]
    options = tiny.options(locations=32, evidence=evidence, **PRETRAINED)
    monkeypatch.setattr(TrainingData, "with_rules", lambda data: data)
    lessons = em.lessons  # with the marks' teaching taken out, they must change nothing at all
    monkeypatch.setattr(
        em,
        "lessons",
        lambda bags, kept: lessons(bags, [k & b.typical for b, k in zip(bags, kept, strict=True)]),
    )
    before = napari_emmil.train(tiny.labels, slides, tmp_path / "before", **options)
    result, sampled = napari_emmil.analyse(before, large), before.rounds(slide_id(large)).cells.tolist()
    cells = [cell for cell in result.cells.tolist() if cell not in sampled][:20]
    shapes = [patch_shape(result.grid, cell) for cell in cells]
    study.reviews.add(
        [Note(slide_id(large), Kind.DISCRIMINATIVE, "round-cell", each) for each in shapes], "reader"
    )

    after = napari_emmil.retrain(before, tmp_path / "after", study=study)
    rounds = after.rounds(slide_id(large))
    assert rounds.cells[rounds.typical].tolist() == sampled
    assert rounds.kept[:, ~rounds.typical].sum(axis=1).max() == 20
    assert compare_runs(before, after, study).marked == 20
    np.testing.assert_allclose(after.model.regression.centre, before.model.regression.centre, atol=1e-3)
    for name in ("class_scores", "novelty", "0/heads", "1/heads"):
        np.testing.assert_allclose(after.weights()[name], before.weights()[name], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    "rule", [{"merge": {"round-cell": "pure", "spindle-cell": "pure"}}, {"contains": {"-cell": "pure"}}]
)
def test_marks_follow_their_label_into_a_merged_class(tiny, pretrained_run, tmp_path, study, rule):
    slide = next(each for each in pretrained_run.training.slides if each.label == "round-cell")
    shapes = [patch_shape(slide.grid, cell) for cell in pretrained_run.rounds(slide.slide_id).cells[:2]]
    kinds = Kind.NOT_DISCRIMINATIVE, Kind.CLASS
    study.reviews.add(
        [Note(slide.slide_id, k, "Round-cell", s) for k, s in zip(kinds, shapes, strict=True)], "reader"
    )
    run = tiny.train(tmp_path / "run", study=study, **rule, **PRETRAINED)
    assert run.model.patch_classes == ("mixed", "pure")
    assert (run.rounds(slide.slide_id).kept[:, :2] == [False, True]).all()
    assert compare_runs(pretrained_run, run, study).marked == 2
    assert news_for(run, study, None) == News()


def test_a_stopped_training_goes_on_from_its_last_round_to_the_same_run(tiny, paper_run, tmp_path):
    def stop(event):
        if isinstance(event, RoundFinished) and event.summary.index == 1:
            raise StoppedError

    with pytest.raises(StoppedError):
        tiny.train(tmp_path / "run", report=stop, **PAPER)
    with pytest.raises(StoreError, match="repeat its command"):
        napari_emmil.Run(tmp_path / "run")
    events = []
    assert tiny.train(tmp_path / "run", report=events.append, **PAPER).model == paper_run.model
    trained = {event.stage for event in events if isinstance(event, Progress) and "training" in event.stage}
    assert trained == {"Round 2: training"}
    assert contents(tmp_path / "run").keys() == contents(paper_run.folder).keys()


def test_a_run_is_never_overwritten_unasked(tiny, pretrained_run, tmp_path):
    out = shutil.copytree(pretrained_run.folder, tmp_path / "run")
    (out / "notes.txt").write_text("mine")
    before = contents(out)
    tiny.train(out, **PRETRAINED)
    with pytest.raises(StoreError, match="already holds another run"):
        tiny.train(out, seed=5, **PRETRAINED)
    assert contents(out) == before
    assert tiny.train(out, seed=5, overwrite=True, **PRETRAINED).model.settings.seed == 5
    assert (out / "notes.txt").read_text() == "mine"


def test_a_folder_of_other_files_is_refused_even_when_asked_to_overwrite(tiny, tmp_path):
    (tmp_path / "model.json").write_text("mine")
    with pytest.raises(StoreError, match="holds other files"):
        tiny.train(tmp_path, overwrite=True, **PRETRAINED)


def test_two_trainings_cannot_write_one_run(tiny, tmp_path):
    with writing_run(tmp_path / "run", False), pytest.raises(StoreError, match="Another training"):
        tiny.train(tmp_path / "run", **PRETRAINED)


def test_a_full_disk_while_overwriting_leaves_the_earlier_run_whole(
    tiny, pretrained_run, tmp_path, monkeypatch
):
    out, write = shutil.copytree(pretrained_run.folder, tmp_path / "run"), Path.write_bytes

    def fill(path, content):
        if out in path.parents and len(content) > 20_000:
            write(path, content[:100])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill)
        with pytest.raises(StoreError, match="No space left"):
            tiny.train(out, seed=5, overwrite=True, **PRETRAINED)
    assert napari_emmil.Run(out).model == pretrained_run.model
    assert tiny.train(out, seed=5, overwrite=True, **PRETRAINED).model.settings.seed == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [({"p1": 120}, "p1 = 120"), ({"mpp": (2, 0.5)}, "finer scale first"), ({"sigm": 1}, "no option sigm")],
)
def test_a_bad_option_is_named(tiny, tmp_path, options, message):
    with pytest.raises(EmmilError, match=message):
        tiny.train(tmp_path / "run", **options)
