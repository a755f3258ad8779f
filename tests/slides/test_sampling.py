import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

from napari_emmil.slides.sampling import sample_cells, spread_order


def disc(radius):
    y, x = np.mgrid[-radius:radius, -radius:radius]
    return np.argwhere(np.hypot(y, x) < radius)


@given(st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 9)), max_size=70))
def test_order_is_a_permutation(points):
    assert sorted(spread_order(np.array(points).reshape(-1, 2))) == list(range(len(points)))


@pytest.mark.parametrize(
    "points", [disc(80), np.argwhere(np.ones((64, 64))), np.argwhere(np.ones((25, 300)))]
)
@pytest.mark.parametrize("count", [16, 50, 200, 700])
def test_every_prefix_leaves_no_wide_gap(points, count):
    distance, _ = KDTree(points[spread_order(points)[:count]]).query(points)
    lattice_step = np.sqrt(len(points) / count)
    # A square lattice gives 0.41 and 0.71; random points give 0.56, and 1.5 or more.
    assert np.sqrt(np.mean(distance**2)) < 0.52 * lattice_step
    assert distance.max() < 1.5 * lattice_step


@given(st.integers(0, 99), st.integers(1, 900))
def test_sample_is_whole_blocks_of_about_the_size_asked(seed, about):
    cells = np.argwhere(np.random.default_rng(seed).uniform(size=(30, 40)) < 0.6)
    chosen = sample_cells(cells, about)
    blocks = {tuple(cell // 4) for cell in cells[chosen]}
    assert chosen.tolist() == [index for index, cell in enumerate(cells) if tuple(cell // 4) in blocks]
    assert min(about, len(cells)) <= len(chosen) < about + 16
    assert set(chosen) <= set(sample_cells(cells, 2 * about))


def test_each_fragment_is_sampled_in_proportion():
    large, small = disc(60), disc(20) + 400
    cells = np.vstack([large, small])
    share = np.mean(sample_cells(cells, 1000) >= len(large))
    assert share == pytest.approx(len(small) / len(cells), abs=0.03)
