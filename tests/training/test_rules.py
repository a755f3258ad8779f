"""Marks that reach their look-alikes, from training to the answer on a new slide."""

import shutil

import numpy as np
import pytest
from scipy.special import softmax

import napari_emmil
from napari_emmil.export.tables import slide_row
from napari_emmil.progress import Notice
from napari_emmil.review.compare_runs import compare_runs
from napari_emmil.slides.files import slide_id
from napari_emmil.slides.tissue.quality import Quality
from napari_emmil.study.reviews import Kind
from napari_emmil.study.study import Study
from tests.strips import FOCUS, SIDE, draw


def in_strip(cells):
    return cells[:, 0] > SIDE


@pytest.fixture(scope="module", params=[(Kind.NOT_DISCRIMINATIVE, "Tumour"), (Kind.ARTEFACT, "")])
def ruled(request, strips, tmp_path_factory):
    study = Study.create(tmp_path_factory.mktemp("ruled") / "study")
    strips.mark(study, (1, 3, 5), *request.param)
    return strips.train(study)


def test_three_outlines_end_a_shortcut_on_new_slides(strips, ruled):
    assert napari_emmil.analyse(strips.run, strips.unseen[0, 1]).answer.probabilities[1] > 0.5
    for (tumour, strip), path in strips.unseen.items():
        result = napari_emmil.analyse(ruled, path)
        assert result.answer.prediction == ("normal", "tumour")[tumour]
        assert not in_strip(result.cells).any()
        assert np.count_nonzero(result.quality == Quality.RULED_OUT) == 2 * SIDE * strip


def test_what_is_ruled_out_reaches_no_term_at_either_scale(strips, ruled, tmp_path):
    other = draw(tmp_path / "other.tiff", 1, 1, 101, strip_colour=(204, 76, 116))
    first, second = (napari_emmil.analyse(ruled, path) for path in (strips.unseen[1, 1], other))
    np.testing.assert_allclose(first.answer.terms, second.answer.terms, atol=1e-6)
    terms = np.array(first.answer.terms)
    np.testing.assert_allclose(
        softmax(terms.sum(axis=0) + first.answer.intercept), first.answer.probabilities
    )
    np.testing.assert_allclose(first.influence.sum(axis=0), terms.sum(axis=0), atol=1e-4)
    before = [napari_emmil.analyse(strips.run, path).by_scale[1] for path in (strips.unseen[1, 1], other)]
    assert np.abs(before[0] - before[1]).max() > 1e-5


def test_what_changed_counts_a_ruled_out_mark_as_right(strips, ruled, study):
    strips.mark(study)
    comparison = compare_runs(strips.run, ruled, study)
    assert comparison.marked == comparison.agreeing[1] == 3 * 2 * SIDE
    assert comparison.agreeing[0] == 0


def test_a_shared_copy_keeps_the_rules(strips, ruled, tmp_path):
    copy = napari_emmil.share(ruled, tmp_path / "copy")
    shutil.copytree(ruled.encoder_folder, copy.folder / "encoder")
    assert len(napari_emmil.analyse(copy, strips.unseen[0, 1]).ruled_cells) == 2 * SIDE


def test_a_fold_learns_no_rule_from_the_patients_that_it_answers_for(strips, study):
    strips.mark(study, [1])
    run = strips.train(study)
    fold = run.training_slide(slide_id(strips.slide(1))).held_out_by
    unmarked, marked = strips.run.weights(), run.weights()
    for name in (name for name in unmarked if name.startswith(f"{fold}/") and "nulls" not in name):
        np.testing.assert_array_equal(marked[name], unmarked[name])
    for slide in run.training.slides:
        result = napari_emmil.analyse(run, slide.path)
        assert result.answer.out_of_fold
        assert in_strip(result.cells).any() == (slide.label == "tumour" and slide.held_out_by == fold)


def test_a_rule_that_hides_the_tumour_says_so_in_the_row(strips, study):
    strips.mark(study, shape=FOCUS)
    run = strips.train(study)
    row = slide_row("new", run.model, napari_emmil.analyse(run, strips.unseen[1, 0]))
    assert "Ruled out 16 of 64 locations, as they look like tissue marked 'not tumour'." in row["note"]
    assert row["left_out_ruled_out_mm2"] == pytest.approx(16 * 0.032**2)
    assert row["prediction"] == "tumour" or row["uncertain"]
    assert ("the answer would be tumour" in row["note"]) == (row["prediction"] == "normal")


def test_a_new_class_takes_its_look_alikes_on_every_slide(strips, study):
    strips.mark(study, kind=Kind.CLASS, text="muscle")
    notices = []
    run = strips.train(study, report=lambda e: isinstance(e, Notice) and notices.append(e.text))
    assert "Tissue that looks like the marks 'muscle' is trained on as that class, on every slide." in notices
    rounds = run.rounds(slide_id(strips.slide(7)))
    assert rounds.kept[:, in_strip(rounds.cells)].all()
    assert rounds.maps[-1, in_strip(rounds.cells)].max() < 0.2
    assert run.model.rules == ()
