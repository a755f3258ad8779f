"""The statistics of ordered targets, against statsmodels, lifelines, SciPy and scikit-learn."""

import numpy as np
import pytest
from lifelines.utils import concordance_index
from scipy.stats import pearsonr
from sklearn import metrics as sk
from statsmodels.duration.hazard_regression import PHReg

from napari_emmil.mil.fusion.score_fit import Outcomes, fit_line, validate_score
from napari_emmil.mil.measures import metrics, value_metrics
from napari_emmil.mil.survival import FollowUp

COUNT = 80


@pytest.fixture
def drawn():
    """Features, times with many ties, events, and weights: the data as they are, then two resamples."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(COUNT, 3)) * [1, 10, 0.1]
    times = np.ceil(rng.exponential(8 * np.exp(-features[:, 0])))
    weights = metrics.resample_patients([str(row // 2) for row in range(COUNT)], 0)[:, :3]
    return features, times, rng.random(COUNT) < 0.7, weights


def resamples(weights):
    return [np.repeat(np.arange(COUNT), counts.astype(int)) for counts in weights.T]


def test_hazard_ratios_are_those_of_statsmodels(drawn):
    features, times, events, weights = drawn
    found = value_metrics.hazard_ratios(times, events, features, weights)
    for column, rows in enumerate(resamples(weights)):
        expected = PHReg(times[rows], features[rows], events[rows], ties="breslow").fit().params
        assert np.log(found[:, column]) == pytest.approx(expected, rel=2e-3)


def test_the_partial_likelihood_and_the_residuals_follow_their_definitions(drawn):
    features, times, events, _ = drawn
    follow_up, coefficients = FollowUp(times, events, np.ones(COUNT)), np.array([0.5, 0.01, -1])
    expected = -PHReg(times, features, events, ties="breslow").loglike(coefficients)
    assert follow_up.loss(features @ coefficients) == pytest.approx(expected)
    nelson_aalen = [sum(1 / (times >= t).sum() for t in times[events] if t <= time) for time in times]
    assert follow_up.residuals == pytest.approx(events - np.array(nelson_aalen))


def test_the_c_index_is_that_of_lifelines_and_compares_only_within_a_fold(drawn):
    features, times, events, weights = drawn
    risks = features[:, 0].round(1)
    found = value_metrics.concordance(times, events, risks, np.zeros(COUNT, int), weights)
    assert found == pytest.approx(
        [concordance_index(times[r], -risks[r], events[r]) for r in resamples(weights)]
    )
    folds = np.arange(COUNT) % 2
    apart = [
        value_metrics.concordance(times, events, risks + shift * folds, folds, weights) for shift in (0, 64)
    ]
    assert apart[0] == pytest.approx(apart[1])


def test_the_measures_of_numbers_and_grades_are_those_of_scikit_learn(drawn):
    features, times, _, weights = drawn
    said = 9 - 5 * features[:, 0]
    found = value_metrics.agreement(times, said, weights)
    labels, grades = np.digitize(times, [2, 5, 12]), np.digitize(said, [5, 9, 13])
    kappa = metrics.measure(labels, np.full((COUNT, 4), 0.25), weights, grades)[0]["quadratic_kappa"]
    for column, rows in enumerate(resamples(weights)):
        pair = times[rows], said[rows]
        expected = (sk.r2_score(*pair), sk.mean_absolute_error(*pair), sk.root_mean_squared_error(*pair))
        assert [each[column] for each in found.values()] == pytest.approx([pearsonr(*pair)[0], *expected])
        assert kappa[column] == pytest.approx(
            sk.cohen_kappa_score(labels[rows], grades[rows], weights="quadratic")
        )


def test_intervals_cover_nine_in_ten_new_patients_and_need_nine_to_learn_from():
    rng, covered = np.random.default_rng(0), []
    for _ in range(30):
        features = rng.normal(size=(540, 3))
        values = features[:, 0] + rng.exponential(size=540)
        outcomes = Outcomes(values[:40], None, list(map(str, range(40))))
        tested = validate_score(features[:40], outcomes, np.arange(40) % 5)
        errors = fit_line(features[:40], outcomes, tested.penalty)(features[40:]) - values[40:]
        covered.append(np.mean(np.abs(errors) <= outcomes.margin(tested.scores)))
    assert 0.88 < np.mean(covered) < 0.94
    assert outcomes.subset(np.arange(8)).margin(tested.scores[:8]) is None
    assert outcomes.subset(np.arange(9)).margin(values[:9] + np.arange(9)) == pytest.approx(8)
