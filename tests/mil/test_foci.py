from itertools import combinations

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from napari_emmil.mil.fusion import evidence, foci
from napari_emmil.mil.measures import ranking
from napari_emmil.mil.thresholds import percentile


def tissue(rng, side, clustering, offset=0):
    noise = gaussian_filter(rng.normal(size=(side, side)), clustering, mode="wrap")
    return foci.ClassMap(
        np.argwhere(np.ones((side, side))), expit(noise.ravel() / noise.std() - 2 + offset), True
    )


@pytest.mark.parametrize("clustering", [0, 1.5])
@pytest.mark.parametrize("side", [20, 80])
def test_false_alarms_stay_rare_at_any_size_even_where_they_cluster(side, clustering):
    rng = np.random.default_rng(0)
    (null,) = foci.fit_nulls([tissue(rng, 20, clustering) for _ in range(40)], [np.ones(40, bool)], 1, 1)
    for offset in (0, 0.8):  # as a darker stain might give
        peaks = [foci.surprise(null, tissue(rng, side, clustering, offset), 1).max() for _ in range(100)]
        assert np.mean(np.array(peaks) >= 3) <= 0.1
        assert np.median(peaks) > -2


def test_a_slide_far_larger_than_the_training_slides_is_doubted_sooner():
    """Gaussian noise, for which the bar of one slide in 20 is found by drawing slides."""
    rng = np.random.default_rng(0)
    nulls = foci.fit_nulls([tissue(rng, 11, 0) for _ in range(300)], [np.ones(300, bool)], 1, 1)
    peaks = [foci.surprise(nulls[0], tissue(rng, 40, 0), 1).max() for _ in range(300)]
    assert np.mean(np.array(peaks) >= 3) < 0.03
    assert 0.03 < np.mean(peaks >= np.float64(foci.suspicious_from(nulls, 40**2))) < 0.1
    assert foci.suspicious_from(nulls, 11**2) > 2.5


def test_a_null_from_sampled_blocks_does_not_make_whole_slides_alarming():
    rng, maps = np.random.default_rng(0), []
    for whole in (tissue(rng, 48, 1.5) for _ in range(20)):
        sampled = (whole.coords % 12 < 4).all(axis=1)
        maps.append(foci.ClassMap(whole.coords[sampled], whole.probabilities[sampled], False))
    (null,) = foci.fit_nulls(maps, [np.ones(20, bool)], 1, 1)
    assert np.mean([foci.surprise(null, tissue(rng, 48, 1.5), 1).max() >= 3 for _ in range(60)]) <= 0.1


def test_the_strongest_of_some_draws_is_their_mean_maximum_whatever_the_size():
    values = np.random.default_rng(0).uniform(size=(9, 1))
    expected = [np.mean([max(drawn) for drawn in combinations(values[:, 0], count)]) for count in (2, 5, 9)]
    assert evidence.strongest("a", values, [2, 5, 20]).vector == pytest.approx(expected, rel=1e-6)
    rng = np.random.default_rng(1)
    for size in (10, 1000):
        found = [evidence.strongest("a", rng.uniform(size=(size, 1)), [9]).vector for _ in range(300)]
        assert np.mean(found) == pytest.approx(0.9, abs=0.015)


def test_aurocs_are_scikit_learns_and_their_z_is_standard_under_chance():
    rng, positive = np.random.default_rng(0), np.arange(80) % 4 == 0
    scores = rng.integers(5, size=80) + positive
    assert ranking.auroc(positive, scores) == pytest.approx(roc_auc_score(positive, scores))
    strata = np.arange(80) // 20
    within = [ranking.gain_over_chance(positive, rng.normal(size=80) + strata, strata).z for _ in range(300)]
    paired = [ranking.gain(positive, *(rng.normal(size=(2, 80)) + positive)).z for _ in range(300)]
    for z in (within, paired):
        assert (np.mean(z), np.std(z)) == pytest.approx((0, 1), abs=0.17)


@pytest.mark.parametrize("size", [1, 7, 10, 100, 121])
def test_the_quick_percentile_is_numpys(size):
    scores = np.random.default_rng(size).uniform(size=size).astype(np.float32)
    for percent in np.arange(0, 100.5, 0.5).tolist():
        assert percentile(scores, percent) == np.percentile(scores, percent, method="inverted_cdf")
