"""Proposals, similar patches, explanations and comparisons, on a real run. No window is needed."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from napari_emmil.cohort.covariates import Covariate
from napari_emmil.mil.fusion.regression import Feature
from napari_emmil.model.explanation import cell_log_odds, explain, telling_regions
from napari_emmil.model.result import read_result
from napari_emmil.model.run import Run, write_run
from napari_emmil.prediction.kept_results import find_result
from napari_emmil.review.compare_runs import compare_runs
from napari_emmil.review.patch_lists import proposed_in_cohort, similar_in_cohort
from napari_emmil.slides.files import slide_id
from napari_emmil.slides.ref import SlideRef
from napari_emmil.study.reviews import Kind


@pytest.fixture
def result(trained, study):
    path = trained.unseen[0]
    return read_result(
        find_result(trained.run, SlideRef(name=path.name, path=path, slide_id=slide_id(path)), study)[1]
    )


def test_terms_sum_to_the_log_odds_and_places_to_the_image_terms(trained, result):
    why, ranked = explain(trained.run.model, result.answer), np.sort(result.answer.probabilities)
    assert why.log_odds == pytest.approx(np.log(ranked[-1] / ranked[-2]), abs=1e-9)
    by_cell = cell_log_odds(result, why)
    assert by_cell.sum() == pytest.approx(why.log_odds - why.terms[0].log_odds, abs=1e-4)
    supporting, opposing = telling_regions(result, by_cell, 1000)
    assert sum(region.log_odds for region in supporting + opposing) == pytest.approx(by_cell.sum(), abs=1e-5)
    x, y, width, height = supporting[0].box
    inside = (
        np.abs(result.grid.centres_from_cells(result.cells) - (x + width / 2, y + height / 2)) < width / 2
    ).all(1)
    assert by_cell[inside].sum() == pytest.approx(max(region.log_odds for region in supporting), abs=1e-5)


def test_each_covariate_is_one_term_with_its_share(trained, result):
    covariates = Covariate("site", ("A", "B")), Covariate("site size", None)
    features = (Feature("histogram", "h"), *(Feature("covariates", t) for c in covariates for t in c.terms))
    model = trained.run.model.model_copy(update={"covariates": covariates, "features": features})
    values = [4.0, *[1 / len(covariates[0].terms)] * len(covariates[0].terms), -3.0]
    answer = result.answer.model_copy(
        update={
            "prediction": model.classes[2],
            "probabilities": (0.1, 0.2, 0.7),
            "terms": tuple((9.0, 0.0, value) for value in values),
            "intercept": (0.0, 0.0, 0.0),
        }
    )
    why = explain(model, answer)
    assert [(t.name, t.log_odds, why.share(t)) for t in why.terms[2:]] == [
        ("site", 1, 1 / 8),
        ("site size", -3, 3 / 8),
    ]


def test_similar_patches_start_with_the_nearest_neighbours(trained, result):
    rounds = trained.run.all_rounds()
    places = [(key, tuple(cell)) for key, each in rounds.items() for cell in each.cells.tolist()]
    search = NearestNeighbors().fit(
        np.concatenate([each.descriptors for each in rounds.values()]).astype(float)
    )
    (nearest,) = search.kneighbors(result.descriptors[9:10].astype(float), 3, return_distance=False)
    found = similar_in_cohort(trained.run, result.descriptors[9], 3)
    assert [(patch.source.slide_id, patch.cell) for patch in found] == [places[row] for row in nearest]


def test_proposals_span_slides_and_never_repeat_a_marked_patch(trained, study):
    first = list(proposed_in_cohort(trained.run, study, 12))
    assert len({patch.source for patch in first}) >= 4
    study.reviews.add([patch.note(Kind.DISCRIMINATIVE, patch.about) for patch in first], "one")
    rest = list(proposed_in_cohort(trained.run, study, 10**6))
    assert not set(first) & set(rest)
    assert len(rest) == sum(len(each.cells) for each in trained.run.all_rounds().values()) - 12


def test_a_comparison_finds_exactly_the_planted_changes(trained, tmp_path, study):
    old, patch = trained.run, proposed_in_cohort(trained.run, study, 1)[0]
    slide, rounds = old.training_slide(patch.source.slide_id), old.all_rounds()
    own, classes = rounds[slide.slide_id], old.model.classes
    row = own.cells.tolist().index(list(patch.cell))
    other = (own.probabilities[row].argmax() + 1) % 3
    probabilities = own.probabilities.copy()
    probabilities[row] = np.eye(3)[other]
    rounds[slide.slide_id] = replace(own, probabilities=probabilities)
    turned = slide.model_copy(update={"probabilities": tuple(np.roll(slide.probabilities, 1))})
    slides = tuple(turned if each == slide else each for each in old.training.slides)
    write_run(
        tmp_path, old.model, old.weights(), (old.training.model_copy(update={"slides": slides}), rounds)
    )
    study.reviews.add([patch.note(Kind.CLASS, classes[other])], "one")

    comparison = compare_runs(old, Run(tmp_path), study)
    assert (comparison.settings, comparison.marked, comparison.agreeing) == ({}, 1, (0, 1))
    assert comparison.patches_changed == pytest.approx(1 / sum(len(each.cells) for each in rounds.values()))
    assert [len(set(each.predictions)) for each in comparison.slides] == [2] + [1] * 11
    assert comparison.slides[0].slide.slide_id == slide.slide_id
