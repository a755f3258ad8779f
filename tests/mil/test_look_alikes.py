import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_emmil.mil.bags import Bag
from napari_emmil.mil.look_alikes import Pool, neighbours
from napari_emmil.model.rules import clean_context
from napari_emmil.model.target import Classification
from napari_emmil.slides.geometry import Grid, PatchGeometry, Spacing
from napari_emmil.slides.patches import patch_box
from napari_emmil.study.reviews import Kind
from napari_emmil.training.rules import Effect, MarkedSlide, Statement, learn_rules

CELLS = np.argwhere(np.ones((12, 12)))
FOCUS, STRIP = (CELLS < 5).all(axis=1), CELLS[:, 0] >= 10
TARGET = Classification(("normal", "tumour"), "normal")
NO, YES = Statement(Kind.NOT_DISCRIMINATIVE, "tumour"), Statement(Kind.CLASS, "tumour")
some_cells = st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=2, max_size=60, unique=True)


def cohort(said, strip=True, classes=2):
    """A disease and the strip each shift a direction of their own. `said` is by slide."""
    rng, slides = np.random.default_rng(0), []
    for n in range(12 * classes):
        rows, label = rng.normal(size=(len(CELLS), 16)), n % classes
        rows[FOCUS, label] += 4 * bool(label)
        rows[STRIP, 5] += 5 * (label == 1) * strip
        slides.append(MarkedSlide(CELLS, rows, label, said.get(n, {}), np.zeros(len(CELLS), int)))
    return slides


def reach(rule, slide):
    return Pool.of([slide.cells], [slide.descriptors], [0]).matches(rule.detectors)


def few(where, count):
    return np.isin(np.arange(len(where)), np.flatnonzero(where)[::3][:count])


@pytest.mark.parametrize("said", [{1: {NO: STRIP}}, {n: {NO: few(STRIP, 2)} for n in (1, 3, 5)}])
def test_a_region_or_scattered_patches_find_their_tissue_and_no_other(said):
    slides = cohort(said)
    (rule,) = learn_rules(slides, TARGET).rules
    assert rule.effect is Effect.RULES_OUT
    assert np.mean([reach(rule, slide) == STRIP * slide.label for slide in slides]) > 0.995


def test_a_batch_of_marks_is_not_diluted_by_earlier_ones():
    plain = few(~FOCUS & ~STRIP & (CELLS[:, 0] % 2 == 0), 12)
    slides = cohort({n: {NO: few(STRIP, 4) | plain} for n in (1, 3, 5, 7)})
    for n, slide in enumerate(slides):
        slide.batches[:] = np.where(STRIP, 1, 1000 * n + np.arange(len(CELLS)))
    (rule,) = learn_rules(slides, TARGET).rules
    assert (reach(rule, slides[9]) == STRIP).all()


def test_a_slip_of_the_hand_makes_no_rule():
    learnt = learn_rules(cohort({1: {NO: few(FOCUS, 4)}}), TARGET)
    assert not learnt.rules
    assert "at least 5" in learnt.local[NO]


def test_false_alarms_that_look_like_the_tumour_do_not_rule_it_out():
    alarms = np.isin(np.arange(len(CELLS)), [8, 33, 85, 104])
    slides = cohort({n: {NO: alarms} for n in range(8)}, strip=False)
    for slide in slides[:8]:
        slide.descriptors[alarms, 1] += 4
    assert not learn_rules(slides, TARGET).rules


def test_one_wrong_outline_cannot_take_all_that_tells_the_class_but_three_can():
    learnt = learn_rules(cohort({1: {NO: FOCUS}}, strip=False), TARGET)
    assert not learnt.rules
    assert "may be the disease itself" in learnt.local[NO]
    insisted = learn_rules(cohort({n: {NO: FOCUS} for n in (1, 3, 5)}, strip=False), TARGET)
    assert [rule.effect for rule in insisted.rules] == [Effect.RULES_OUT]


def test_a_shortcut_that_is_ruled_out_does_not_excuse_a_wrong_outline():
    slides = cohort({n: {NO: STRIP} for n in (1, 3, 5)} | {7: {NO: FOCUS}})
    learnt = learn_rules(slides, TARGET)
    assert (reach(learnt.rules[0], slides[9]) == STRIP).all()
    assert "may be the disease itself" in learnt.local[NO]


def test_wrong_marks_are_outvoted_by_right_ones():
    said = {n: {NO: few(FOCUS, 4)} for n in (1, 3, 5)} | {n: {YES: FOCUS} for n in (7, 9)}
    assert [(rule.statement, rule.effect) for rule in learn_rules(cohort(said), TARGET).rules] == [
        (YES, Effect.TEACHES)
    ]


def test_ordinary_tissue_is_not_ruled_out():
    assert not learn_rules(cohort({1: {NO: ~FOCUS & ~STRIP}}), TARGET).rules


def test_not_one_disease_leaves_the_evidence_for_another():
    slides = cohort({2: {NO: FOCUS}}, classes=3)
    target = Classification(("normal", "tumour", "lymphoma"), "normal")
    assert [rule.effect for rule in learn_rules(slides, target).rules] == [Effect.UNTEACHES]


@given(some_cells)
def test_neighbours_touch_and_lie_in_the_same_bag(places):
    cells = np.array(places)
    bags = np.arange(len(cells)) % 2
    for row, found in enumerate(neighbours(cells, bags)):
        touching = (np.abs(cells - cells[row]).max(axis=1) == 1) & (bags == bags[row])
        assert sorted(found[found >= 0]) == np.flatnonzero(touching).tolist()


@given(some_cells, st.sampled_from([2.0, 3.0, 4.0, 8.0]))
def test_a_coarse_patch_is_kept_only_if_it_shows_least_of_what_is_ruled_out(places, zoom):
    geometry = PatchGeometry(10, (1.0, zoom))
    grid, (cells, ruled) = Grid.covering(100, 100, Spacing(1, 1), geometry), np.split(np.array(places), [-1])
    boxes = np.array([patch_box(grid, geometry, cell, 1) for cell in cells])
    corner = 10 * ruled[0, ::-1]
    shows = ((boxes[:, :2] < corner + 10) & (boxes[:, :2] + boxes[:, 2:] > corner)).all(axis=1)
    context = clean_context(cells, ruled, geometry)
    assert ((context == np.arange(len(cells))) == (shows == shows.min())).all()
    assert (shows[context] == shows.min()).all()


def test_a_thinned_bag_keeps_each_members_view_and_stand_ins():
    coords, features = np.arange(12).reshape(6, 2), np.arange(12.0).reshape(2, 6, 1)
    view = Bag("a", coords, 1, "p", added=np.arange(6) == 0, context=np.array([0, 5, 2, 3, 4, 5]))
    thinned, rows = Bag("a", coords, 1, "p", views={1: view}).thinned(np.array([0, 1, 2]))
    seen = thinned.views[1]
    assert rows[thinned.typical].tolist() == [0, 1, 2]
    assert seen.typical_part(seen.in_context(features[:, rows]), 1)[..., 0].tolist() == [[1, 2], [11, 8]]
