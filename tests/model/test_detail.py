"""From parts to a detail map, against a direct sum."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, softmax

from napari_emmil.features.parts import Parts, bare_parts
from napari_emmil.model import detail
from napari_emmil.model.detail import Detail

WEIGHTS = (0.8, 0.2)


def made_up(seed, shape=(11, 3)):
    rng = np.random.default_rng(seed)
    cells = np.argwhere(rng.random(shape) < 0.7) + np.array([5, 2])
    by_scale = rng.dirichlet(np.ones(3), (2, len(cells))).astype(np.float32)
    shifts = rng.normal(0, 3, (len(cells), 8 * 8 * 3))
    return cells, by_scale, Parts.of(cells, shifts, np.zeros((len(cells), 8, 8), bool))


def test_strips_give_the_weighted_mean_of_the_parts_around(monkeypatch):
    monkeypatch.setattr(detail, "_STRIP_CELLS", 1)
    cells, by_scale, parts = made_up(0)
    places = (8 * cells[:, None] + np.argwhere(np.ones((8, 8)))).reshape(-1, 2)
    apart = np.abs(places[:, None] - places)
    weights = np.exp(-np.square(apart).sum(axis=2) / (2 * detail.SIGMA**2)) * (apart.max(axis=2) <= 8)
    expected = 0
    for own, shifts, share in zip(by_scale, (parts.shifts.reshape(-1, 3), 0), WEIGHTS, strict=True):
        logs = log_softmax(np.log(own).repeat(64, axis=0) + shifts, axis=1).clip(-6)
        expected += share * softmax(weights @ logs / weights.sum(axis=1, keepdims=True), axis=1)
    found = Detail.of(cells, by_scale, WEIGHTS, parts).probabilities
    np.testing.assert_allclose(found.reshape(-1, 3), expected, atol=1e-5)


@given(st.integers(0, 1000))
def test_a_class_that_a_cell_rules_out_stays_out_and_unread_cells_stay_whole(seed):
    cells, by_scale, parts = made_up(seed)
    by_scale[:, ::2, 1] = 0
    by_scale /= by_scale.sum(axis=2, keepdims=True)
    read = np.arange(len(cells)) % 3 > 0
    found = Detail.of(cells, by_scale, WEIGHTS, parts.only(read))
    assert not found.probabilities[::2, ..., 1].any()
    np.testing.assert_allclose(found.probabilities.sum(axis=3), 1, atol=1e-5)
    np.testing.assert_array_equal(found.known, read)
    own = (0.8 * by_scale[0] + 0.2 * by_scale[1])[~read, None, None]
    assert np.abs(found.probabilities[~read] - own).max() < 1e-6


def test_glass_is_bare_but_a_fat_cell_and_pale_stroma_are_not():
    patch = np.full((400, 400, 3), (200, 120, 180), np.uint8)
    patch[:, 250:] = patch[50:150, 50:150] = 243
    patch[200:, :200] = 235
    patch[200::3, :200, 1] = 210
    cells = np.zeros((1, 2), int)
    parts = Parts.of(cells, np.zeros((1, 128)), bare_parts(patch[None]))
    (bare,) = Detail.of(cells, np.full((1, 1, 2), 0.5), (1.0,), parts).bare
    np.testing.assert_array_equal(bare, np.indices((8, 8))[1] >= 5)
