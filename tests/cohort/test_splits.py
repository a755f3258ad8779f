import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_emmil.cohort.splits import column_folds, patient_folds, require_enough_patients
from napari_emmil.errors import CohortError
from tests.cohort.tables import check

SLIDES = st.lists(st.tuples(st.sampled_from("xyz"), st.integers(0, 20).map(str)), min_size=1, max_size=60)


@given(SLIDES, st.integers(2, 5), st.randoms())
def test_a_patient_has_one_fold_whatever_the_row_order(slides, folds, rng):
    def assign(slides):
        labels, patients = zip(*slides, strict=True)
        return set(zip(patients, patient_folds(labels, patients, folds, seed=0), strict=True))

    assert len(assign(slides)) == len({patient for _, patient in slides})
    assert assign(slides) == assign(rng.sample(slides, len(slides)))


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(1, 9)), min_size=1, max_size=40), st.integers(2, 5))
def test_each_class_and_all_patients_are_spread_evenly(cases, folds):
    classes, sizes = np.array(cases).T
    patients = np.repeat(np.arange(len(cases)), sizes).astype(str).tolist()
    fold = patient_folds(np.repeat(classes, sizes).tolist(), patients, folds, seed=1)[np.cumsum(sizes) - 1]
    for label in set(classes):
        assert np.ptp(np.bincount(fold[classes == label], minlength=folds)) <= 1
    assert np.ptp(np.bincount(fold, minlength=folds)) <= 1


def test_the_seed_changes_the_folds():
    first, second = (patient_folds("xy" * 10, list("abcdefghijklmnopqrst"), 5, seed) for seed in (0, 1))
    assert (first != second).any()


def test_a_class_too_small_for_the_folds_is_named():
    require_enough_patients("xxyyy", "abccd", 2)
    with pytest.raises(CohortError, match=r"but 'y' has 1\."):
        require_enough_patients("xxyyy", "abccc", 2)


def test_folds_from_a_column(tmp_path):
    table = (
        "slide,patient,label,Site,mixed,gappy,same\na,p,x,South,1,1,1\nb,p,y,south,2,1,1\nc,q,y,North,2,,1\n"
    )
    cohort = check(tmp_path, table, ["a.svs", "b.svs", "c.svs"])
    folds, names = column_folds(cohort, "site")
    assert (folds.tolist(), names) == ([1, 1, 0], ["North", "South"])
    for column, cause in [("mixed", r"more than one fold \(p\)"), ("gappy", "rows 4"), ("same", "one value")]:
        with pytest.raises(CohortError, match=cause):
            column_folds(cohort, column)


def test_patients_keep_their_earlier_folds_while_every_fold_has_every_class():
    patients, labels = [f"p{number}" for number in range(20)], ["a"] * 15 + ["b"] * 5
    before = dict(zip(patients, patient_folds(labels, patients, 5, 0).tolist(), strict=True))
    grown = patient_folds([*labels, "a", "b"], [*patients, "new", "newer"], 5, 1, before)
    assert grown[:20].tolist() == list(before.values())

    swapped = next(row for row in range(15) if before[patients[row]] != before["p19"])
    labels[swapped], labels[19] = "b", "a"
    after = patient_folds(labels, patients, 5, 0, before)
    assert sorted(after[[label == "b" for label in labels]]) == [0, 1, 2, 3, 4]
    assert sum(after != list(before.values())) == 1
