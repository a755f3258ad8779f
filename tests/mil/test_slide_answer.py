import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from napari_emmil.mil.fusion import evidence
from napari_emmil.mil.fusion.baselines import vote
from napari_emmil.mil.fusion.conformal import conformal_thresholds, plausible
from napari_emmil.mil.fusion.regression_fit import LabelledBags, final_regression, fit_regression, validate
from napari_emmil.mil.novelty import fit_novelty, novelty


def examples_of(labels, folds=5):
    return LabelledBags(labels, [str(i) for i in range(len(labels))], np.arange(len(labels)) % folds)


def test_the_regression_recognises_the_mixed_class_where_voting_cannot():
    rng = np.random.default_rng(0)

    def slide(label):
        """Patches look like class 0 or class 1. Class 2 is a mixture, and no patch looks like it."""
        is_first = rng.uniform(size=200) < (0.93, 0.07, rng.uniform(0.35, 0.65))[label]
        return np.where(is_first[:, None], [0.6, 0.1, 0.3], [0.1, 0.6, 0.3])

    labels = np.arange(120) % 3
    slides = [slide(label) for label in labels]
    histograms = np.array([evidence.mean_of("histogram", "abc", each).vector for each in slides])
    regression = final_regression(histograms[:60], validate(histograms[:60], examples_of(labels[:60])))
    assert (regression.logits(histograms[60:]).argmax(axis=1) == labels[60:]).all()
    assert 2 not in [vote(each).argmax() for each in slides]


@pytest.mark.parametrize("classes", [2, 4])
def test_the_stored_regression_is_scikit_learns_once_the_prevalence_is_put_in(classes):
    rng = np.random.default_rng(0)
    labels = np.minimum(rng.integers(classes + 3, size=90), classes - 1)
    features = rng.normal(size=(90, 3)) * [1, 30, 0.01] + labels[:, None] * [1, 0, 0.01]
    expected = make_pipeline(StandardScaler(), LogisticRegression(alpha=1 / 0.3, tol=1e-8))
    logits = fit_regression(features, examples_of(labels), 0.3).logits(features) + np.log(np.bincount(labels))
    np.testing.assert_allclose(
        softmax(logits, 1), expected.fit(features, labels).predict_proba(features), 1e-3
    )


def test_a_few_unlucky_patients_cannot_turn_a_vote_round_but_many_can():
    def slopes(count):
        labels = np.arange(count) % 2
        features = np.random.default_rng(0).normal(size=(count, 2)) - 2 * labels[:, None]
        regression = fit_regression(features, examples_of(labels), 0.03, votes=np.array([[0, 1], [0, 0]]))
        return np.diff(regression.coefficients)[:, 0]

    voter, covariate = slopes(10)
    assert voter > 0 > covariate
    assert (slopes(2000) < 0).all()


def test_a_missing_value_counts_as_the_training_mean():
    labels = np.arange(20) % 2
    features = np.column_stack([labels, labels + 10.0, np.full(20, np.nan)])
    features[:4, 1] = np.nan
    regression = fit_regression(features, examples_of(labels), 1)
    np.testing.assert_allclose(
        regression.logits(np.array([1, np.nan, np.nan])), regression.logits(np.array([1, 10.5, 99]))
    )


def test_probabilities_are_calibrated_even_under_a_strong_penalty():
    rng = np.random.default_rng(0)
    labels = np.arange(600) % 2
    features = rng.normal(size=(600, 1)) + (2 * labels[:, None] - 1)  # the true log-odds are 2x
    regression = final_regression(features, validate(features, examples_of(labels), [0.01]))
    grid = np.linspace(-2, 2, 9)
    np.testing.assert_allclose(softmax(regression.logits(grid[:, None]), 1)[:, 1], expit(2 * grid), atol=0.06)


def test_ten_separable_patients_do_not_justify_certainty():
    labels = np.arange(10) % 2
    features = labels[:, None] + np.linspace(0, 0.01, 10)[:, None]
    assert validate(features, examples_of(labels)).probabilities.max() < 0.9


@given(st.integers(0, 2**32 - 1), st.integers(1, 300))
def test_no_feature_depends_on_how_densely_a_slide_is_sampled(seed, count):
    values = np.random.default_rng(seed).uniform(size=(count, 2))

    def vector(rows):
        return evidence.joined([evidence.mean_of("histogram", "ab", rows), evidence.tails("ab", rows)]).vector

    np.testing.assert_allclose(vector(values), vector(np.tile(values, (7, 1))))


def test_a_tail_is_the_mean_of_the_highest_share():
    assert evidence.tails("a", np.arange(200.0)[:, None]).vector.tolist() == pytest.approx([189.5, 198.5])


def test_conformal_sets_cover_a_rare_and_badly_predicted_class():
    rng = np.random.default_rng(0)

    def draw(count):
        labels = (rng.uniform(size=count) < 0.15).astype(int)
        rare = expit(rng.normal(size=count) + 2 * labels - 3)
        return np.column_stack([1 - rare, rare]), labels

    thresholds = conformal_thresholds(*draw(3000), [str(i) for i in range(3000)])
    probabilities, labels = draw(6000)
    assert plausible(probabilities, thresholds)[labels == 1, 1].mean() == pytest.approx(0.9, abs=0.04)


def test_many_slides_of_few_patients_rule_no_class_out():
    sure = np.tile([[0.99, 0.01], [0.01, 0.99]], (20, 1))
    assert conformal_thresholds(sure, np.arange(40) % 2, [str(i % 16) for i in range(40)]) == (0, 0)


@given(st.floats(0, 1), st.floats(0, 1))
def test_a_fifty_fifty_slide_is_always_uncertain(first, second):
    assert plausible(np.array([0.5, 0.5]), [first, second]).all()


def test_novelty_flags_other_tissue_and_not_more_of_the_same():
    rng = np.random.default_rng(0)
    spread = np.linspace(2, 0.1, 20)
    weights, limit = fit_novelty(list(rng.normal(size=(30, 100, 20)) * spread))
    same = rng.normal(size=(50, 100, 20)) * spread
    assert (novelty(weights, same) > 1).mean() == pytest.approx(0.05, abs=0.02)
    assert (novelty(weights, same).mean(axis=1) > limit).mean() <= 0.04
    assert (novelty(weights, same + np.eye(20)[-1]).mean(axis=1) > limit).all()
