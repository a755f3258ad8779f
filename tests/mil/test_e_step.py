import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_emmil.mil.bags import Bag, InstanceMark
from napari_emmil.mil.em import class_percentiles, expect, lessons
from napari_emmil.mil.smoothing import Smoother
from napari_emmil.mil.thresholds import Selection
from napari_emmil.mil.weights import balanced_shares
from napari_emmil.slides.sampling import sample_cells

seeds = st.integers(0, 2**32 - 1)


def row_of(count):
    return np.arange(count)[:, None]


def lowest_reaching(values, weights, percent):
    """The definition, by counting."""
    total = sum(weights)
    at_or_below = {v: sum(w for u, w in zip(values, weights, strict=True) if u <= v) for v in values}
    return min(v for v, mass in at_or_below.items() if mass >= total * percent / 100 - 1e-12)


@given(seeds, st.integers(1, 2), st.sampled_from([0.25, 1.0, 2.5]))
def test_smoothing_is_the_gaussian_weighted_mean_over_tissue(seed, dimensions, sigma):
    rng = np.random.default_rng(seed)
    coords = np.unique(rng.integers(0, 9, (40, dimensions)) + 50 * rng.integers(0, 2, (40, 1)), axis=0)
    values = rng.uniform(size=(len(coords), 2))
    kernel = np.exp(-np.square(coords[:, None] - coords).sum(axis=2) / (2 * sigma**2))
    expected = kernel @ values / kernel.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(Smoother(coords, sigma)(values), expected, atol=2e-3)


def test_glass_does_not_pull_edges_down():
    ragged = np.argwhere(np.random.default_rng(0).uniform(size=(20, 20)) < 0.3)
    assert (Smoother(ragged, 2)(np.full(len(ragged), 0.75)) == 0.75).all()


def test_smoothing_still_acts_when_a_tenth_of_the_cells_is_sampled():
    cells = np.argwhere(np.ones((100, 100)))
    sample = cells[sample_cells(cells, 1000)]
    noise = np.random.default_rng(0).normal(size=len(sample))
    assert len(sample) < 1100
    assert Smoother(sample, 1)(noise).std() < 0.45 * noise.std()


@given(seeds, st.floats(0, 100), st.floats(0, 100))
def test_the_kept_set_equals_a_direct_calculation(seed, p1, p2):
    rng = np.random.default_rng(seed)
    # Patient "a" has two of class 0's three slides, so each of those weighs half as much as b's.
    layout = [(0, "a", 0.25), (0, "a", 0.25), (0, "b", 0.5), (1, "c", 1.0)]
    scores = [rng.integers(0, 20, rng.integers(1, 14)) / 20 for _ in layout]
    bags = [Bag(str(i), row_of(len(scores[i])), label, who) for i, (label, who, _) in enumerate(layout)]
    kept = expect(bags, scores, Selection(p1, p2, 0), background=None)
    for bag, own, keep in zip(bags, scores, kept, strict=True):
        mates = [i for i, each in enumerate(layout) if each[0] == bag.label]
        pooled = [value for i in mates for value in scores[i]]
        weights = [layout[i][2] / len(scores[i]) for i in mates for _ in scores[i]]
        threshold = min(lowest_reaching(own, [1] * len(own), p1), lowest_reaching(pooled, weights, p2))
        np.testing.assert_array_equal(keep, own >= threshold)
        assert keep.mean() >= 1 - p1 / 100 - 1e-9


def test_p1_is_the_slide_level_and_p2_the_class_level():
    scores = [np.linspace(0, 0.49, 100), np.linspace(0.5, 1, 100)]
    bags = [Bag(name, row_of(100), 0, name) for name in ("weak", "strong")]
    weak, strong = expect(bags, scores, Selection(p1=80.5, p2=49.9, sigma=0), None)
    assert (weak.sum(), strong.sum()) == (20, 100)


def test_the_background_class_keeps_everything():
    bags = [Bag(str(label), row_of(50), label, str(label)) for label in (0, 1)]
    normal, tumour = expect(bags, [np.linspace(0, 1, 50)] * 2, Selection(91, 91, 0), background=0)
    assert (normal.sum(), tumour.sum()) == (50, 5)


def test_a_large_slide_does_not_dominate_its_class_percentile():
    bags = [Bag("large", row_of(1000), 0, "a"), Bag("small", row_of(10), 0, "b")]
    assert class_percentiles(bags, [np.zeros(1000), np.ones(10)], 60)[0] == 1


def test_classes_weigh_equally_then_patients_then_slides():
    labels, patients = [0, 0, 0, 1], ["a", "a", "b", "a"]
    np.testing.assert_allclose(balanced_shares(labels, patients), [1 / 8, 1 / 8, 1 / 4, 1 / 2])
    bags = [Bag(str(i), row_of(3 + 7 * i), labels[i], patients[i]) for i in range(4)]
    taught = lessons(bags, [np.ones(len(bag.coords), bool) for bag in bags])
    sums = np.array([lesson.weights.sum() for lesson in taught])
    np.testing.assert_allclose(sums / sums.sum(), [1 / 8, 1 / 8, 1 / 4, 1 / 2], rtol=1e-5)
    assert np.concatenate([lesson.weights for lesson in taught]).mean() == pytest.approx(1)


def test_corrections_overrule_the_thresholds():
    marked = np.full(10, InstanceMark.FREE)
    marked[[0, 1, 8, 9]] = InstanceMark.KEEP, 2, InstanceMark.DROP, InstanceMark.EXCLUDE
    bag = Bag("a", row_of(10), 0, "a", marked)
    kept = expect([bag], [np.arange(9) / 9], Selection(75, 75, 0), None)
    (lesson,) = lessons([bag], kept)
    assert dict(zip(lesson.instances, lesson.labels, strict=True)) == {0: 0, 1: 2, 6: 0, 7: 0}
