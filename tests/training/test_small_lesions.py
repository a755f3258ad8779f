"""One small focus among much normal tissue, and the choice of the background. The features are synthetic."""

import json

import numpy as np
import pytest
import shapely
from scipy.special import softmax

from napari_emmil.export.geojson import write_geojson
from napari_emmil.progress import Notice
from tests.training.planted import CELL_MM, MAPS, SIDE, Planter


@pytest.fixture(scope="module")
def planter(tmp_path_factory):
    """Small slides, a sixth to a half of which is tumour."""
    planter = Planter(tmp_path_factory.mktemp("lesions"))
    for index in range(20):
        planter.add("healthy", 12)
        planter.add("tumour", 12, (5 + index % 4, 5 + index % 5))
    return planter


@pytest.fixture(scope="module")
def run(planter):
    return planter.train()


def test_the_data_find_the_background_whatever_its_name(planter, run):
    assert (run.model.background, run.model.background_from) == ("healthy", "data")
    assert run.model.target.decisive is None
    swapped = planter.train("swapped", {"healthy": "x", "tumour": "normal"})
    assert swapped.model.background == "x"
    for before, after in zip(run.training.slides, swapped.training.slides, strict=True):
        assert after.probabilities[::-1] == pytest.approx(before.probabilities, abs=0.005)


def test_subtypes_get_no_background_even_if_one_is_called_negative(tmp_path):
    planter = Planter(tmp_path)
    for _ in range(15):
        planter.add("negative", 8, shift=planter.rng.normal(-0.5, 0.3))
        planter.add("positive", 8, shift=planter.rng.normal(0.5, 0.3))
    model = planter.train(evidence=["histogram", "tails"]).model
    assert (model.background, model.background_from) == (None, "data")
    named = planter.train("named", evidence=["histogram"], background_class="Negative").model
    assert (named.background, named.background_from, named.target.decisive) == (
        "negative",
        "user",
        ("positive",),
    )


def test_names_count_only_where_the_data_cannot_tell_and_the_run_says_so(tmp_path):
    planter, events = Planter(tmp_path), []
    for _ in range(3):
        planter.add("No metastasis", 6)
        planter.add("Metastasis", 6, (3, 3))
    model = planter.train(report=events.append).model
    assert (model.background, model.background_from) == ("No metastasis", "names")
    assert any("going by the classes' names" in each.text for each in events if isinstance(each, Notice))


def test_the_same_focus_decides_in_a_slide_of_any_size(planter, run):
    for side in (12, 30, 70):
        assert planter.analyse(run, side, (4, 4)).answer.prediction == "tumour"
    normal = [planter.analyse(run, 50).answer for _ in range(10)]
    assert sum(each.prediction == "healthy" and not each.uncertain for each in normal) >= 8


def test_a_deciding_focus_is_a_term_that_adds_up_and_traces_back(planter, run):
    result = planter.analyse(run, 70, (4, 4), at=(50, 10))
    answer, blocks = result.answer, [each.block for each in run.model.features]
    terms = np.array(answer.terms)
    assert softmax(terms.sum(axis=0) + answer.intercept) == pytest.approx(answer.probabilities)
    assert result.influence.sum(axis=0) == pytest.approx(terms.sum(axis=0), abs=1e-3)
    odds = terms[:, 1] - terms[:, 0]
    assert blocks[odds.argmax()] == "focus"
    near = (np.abs(result.cells - (51.5, 11.5)) < 4).all(axis=1)
    assert (result.influence[near] @ [-1, 1]).sum() > odds.max()


def test_a_model_that_reads_only_shares_is_not_sure_beside_a_focus(planter):
    answer = planter.analyse(planter.train("shares", evidence=["histogram"]), 70, (4, 4)).answer
    assert (answer.prediction, answer.uncertain) == ("healthy", True)
    assert "A focus resembles tumour" in answer.doubts[-1]


def test_a_focus_is_listed_and_exported_with_its_size(planter, run, tmp_path):
    result = planter.analyse(run, 40, (4, 9), at=(20, 5), strength=5)
    focus = result.summary.foci[0]
    assert focus.area_mm2 == pytest.approx(4 * 9 * CELL_MM**2, rel=0.15)
    assert focus.diameter_mm == pytest.approx(np.hypot(4, 9) * CELL_MM, rel=0.15)
    write_geojson(tmp_path / "foci.geojson", run, result)
    features = json.loads((tmp_path / "foci.geojson").read_text())["features"]
    (feature,) = (each for each in features if each["properties"]["name"] == "Focus A")
    shape, truth = shapely.geometry.shape(feature["geometry"]), shapely.box(*np.array([5, 20, 14, 24]) * SIDE)
    assert shape.intersection(truth).area / shape.union(truth).area > 0.8
    measurements = feature["properties"]["measurements"]
    assert measurements["Area mm²"] == pytest.approx(shape.area / SIDE**2 * CELL_MM**2)
    assert measurements["Longest diameter mm"] == pytest.approx(focus.diameter_mm, abs=1e-5)


def test_training_sees_lesions_that_its_samples_miss(tmp_path):
    planter = Planter(tmp_path)
    for _ in range(12):
        planter.add("a", 28)
        planter.add("b", 28, (4, 4), strength=4)
    run = planter.train(locations=48, p1=95, p2=95, **MAPS)
    assert run.model.background == "a"
    assert {len(each.cells) for each in run.all_rounds().values()} == {28 * 28}
    answers = [planter.analyse(run, 28, (4 * has,) * 2, strength=4).answer for has in (0, 1) * 3]
    assert [each.prediction for each in answers] == ["a", "b"] * 3


def test_slides_whose_samples_show_their_lesions_are_not_read_whole(planter):
    run = planter.train("sampled", locations=100, **MAPS)
    assert np.mean([len(each.cells) < 144 for each in run.all_rounds().values()]) > 0.7


def test_the_background_is_found_where_whole_slides_also_differ_a_little_on_average(tmp_path):
    planter = Planter(tmp_path)
    for _ in range(12):
        planter.add("a", 32)
        planter.add("b", 32, (4, 4), shift=0.08)
    run = planter.train(locations=32, p1=99, p2=99, **MAPS)
    assert (run.model.background, run.model.background_from) == ("a", "data")
