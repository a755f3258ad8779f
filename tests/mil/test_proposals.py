import numpy as np
import pytest

from napari_emmil.mil.bags import Bag, InstanceMark
from napari_emmil.mil.em import lessons
from napari_emmil.mil.proposals import doubts, review_order


def test_all_kinds_of_doubt_come_before_all_that_is_settled():
    normal = np.array([0.01, 0.9, 0.02])
    tumour, neighbours = np.array([0.99, 0.5, 0.5, 0.7, 0.01]), np.array([0.9, 0.9, 0.1, 0.2, 0.1])
    kinds = np.hstack([doubts(normal, normal, background=True), doubts(tumour, neighbours, background=False)])
    order = review_order(kinds)
    assert sorted(order[:3]) == [1, 4, 6]
    assert sorted(order) == list(range(8))


def test_a_mislabelled_bag_does_not_crowd_out_other_false_alarms():
    wrong, usual = np.full(500, 0.99), np.array([0.9, 0.01])
    order = review_order(np.hstack([doubts(each, each, background=True) for each in (wrong, usual)]))
    assert 500 in order[:20]


@pytest.mark.parametrize(
    ("ordinary", "corrected", "counts_for"), [(300, 10, 3), (50_000, 10, 50), (300, 200, 1.5), (300, 900, 1)]
)
def test_corrections_are_heard_but_do_not_drown_their_class(ordinary, corrected, counts_for):
    marked = np.repeat([InstanceMark.FREE, InstanceMark.KEEP], [ordinary, corrected])
    bag = Bag("a", np.arange(len(marked))[:, None], 0, "a", marked)
    (lesson,) = lessons([bag], [bag.typical])
    assert lesson.weights[-1] / lesson.weights[0] == pytest.approx(counts_for)
