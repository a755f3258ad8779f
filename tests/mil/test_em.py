import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from napari_emmil.mil.bags import Bag
from napari_emmil.mil.em import run_em
from napari_emmil.mil.ensemble import Ensemble
from napari_emmil.mil.heads import HeadLearner, apply_heads, fit_softmax
from napari_emmil.mil.projection import fit_projection, project
from napari_emmil.mil.thresholds import Selection

CELLS = np.argwhere(np.ones((10, 10)))
IRRELEVANT = CELLS[:, 1] < 4


def planted(count=12, strength=1.5):
    """Bags whose left 40% looks the same in both classes."""
    rng = np.random.default_rng(0)
    bags = [Bag(str(i), CELLS, i % 2, str(i)) for i in range(count)]
    features = {bag.key: rng.normal(size=(2, len(CELLS), 8)).astype(np.float32) for bag in bags}
    for bag in bags:
        features[bag.key][:, ~IRRELEVANT, bag.label] += strength
    return bags, features


def last_round(bags, features, selection, rounds=4):
    return list(run_em(bags, HeadLearner(features, 2, epochs=2), selection, rounds=rounds))[-1]


def test_em_drops_planted_irrelevant_patches():
    kept = np.array(last_round(*planted(), Selection(40, 40, 1)).kept)
    assert kept[:, IRRELEVANT].mean() < 0.1
    assert kept[:, ~IRRELEVANT].mean() > 0.93


def test_smoothing_finds_the_region_better_than_single_patches():
    def agreement(sigma):
        return (
            np.array(last_round(*planted(strength=0.8), Selection(40, 40, sigma)).kept) != IRRELEVANT
        ).mean()

    assert agreement(1) > agreement(0) + 0.1


def test_no_rounds_is_one_m_step_on_everything():
    last = last_round(*planted(), Selection(90, 90, 1), rounds=0)
    assert (last.index, last.kept_share) == (0, 1)


def test_em_stops_when_the_kept_set_settles():
    assert 0 < last_round(*planted(), Selection(40, 40, 1), rounds=50).index < 10


def test_a_dropped_instance_may_return():
    class Fickle:
        def fit(self, lessons, round_index):
            self.round = round_index
            return 0.0

        def predict(self, bags):
            return [np.linspace(0, 1, 10)[:: (-1) ** self.round].reshape(1, 10, 1)]

    bag = Bag("a", np.arange(10)[:, None], 0, "a")
    _, second, third = run_em([bag], Fickle(), Selection(55, 55, 0), rounds=2)
    np.testing.assert_array_equal(third.kept[0], ~second.kept[0])


def test_going_on_from_a_stage_equals_an_unbroken_run():
    bags, features = planted(strength=0.6)
    ensemble = Ensemble(bags, np.arange(12) // 4, lambda: HeadLearner(features, 2, 2), None)
    first, *_, unbroken = ensemble.stages(Selection(40, 40, 1), 3)
    *_, resumed = ensemble.stages(Selection(40, 40, 1), 3, first)
    np.testing.assert_array_equal(ensemble.held_out(resumed), ensemble.held_out(unbroken))


def test_held_out_maps_come_from_a_member_that_never_saw_the_bag():
    rng = np.random.default_rng(0)
    bags = [Bag(str(i), CELLS, i % 2, str(i)) for i in range(40)]
    # Each bag has a look of its own and nothing else, so only memorising it gives its label.
    features = {bag.key: np.tile(rng.normal(size=200), (1, 100, 1)).astype(np.float32) for bag in bags}
    ensemble = Ensemble(bags, np.arange(40) // 10, lambda: HeadLearner(features, 2, 2), None)
    (stage,) = ensemble.stages(Selection(0, 0, 0), 0)
    assert min(each.min() for each in stage.rounds[0].probabilities) > 0.8
    assert roc_auc_score(np.arange(40) % 2, [each[0, 0, 1] for each in ensemble.held_out(stage)]) < 0.75


def test_the_head_is_scikit_learns_logistic_regression():
    rng = np.random.default_rng(0)
    labels, weights = rng.integers(3, size=300), rng.uniform(0.5, 2, 300)
    rows = (rng.normal(size=(300, 5)) * [5, 2, 1, 1, 0.2] + np.eye(5)[labels]).astype(np.float32)
    weights /= weights.sum()
    head, _ = fit_softmax(rows, labels, weights, 0.05, np.zeros((6, 3)), 100)
    expected = LogisticRegression(alpha=0.05, tol=1e-8).fit(rows, labels, weights).predict_proba(rows)
    np.testing.assert_allclose(apply_heads(head, rows), expected, atol=3e-3)


def test_the_projection_shrinks_what_restaining_moves():
    rng = np.random.default_rng(0)
    rows, shifts = rng.normal(5, 2, (2000, 6)), np.outer(rng.normal(0, 4, 200), np.eye(6)[0])
    projection = fit_projection(rows, shifts)
    assert project(projection, rows).var(axis=0).mean() == pytest.approx(1, abs=0.01)
    reach = np.linalg.norm(projection[:-1], axis=1)
    assert reach[0] < reach[1:].min() / 3
