import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

from napari_emmil.review.agreement import LABEL, MODEL, Reading, agreements

CLASSES = np.array(["benign", "in situ", "invasive"])


def noisy(truth, right, random):
    return np.where(random.random(len(truth)) < right, truth, random.choice(CLASSES, len(truth)))


def test_kappa_is_scikit_learns_over_the_slides_that_both_read():
    random = np.random.default_rng(0)
    label = random.choice(CLASSES, 80, p=[0.6, 0.3, 0.1])
    said = {LABEL: label} | {who: noisy(label, 0.7, random) for who in (MODEL, "A", "B")}
    said["A"][:5], said["B"][60:], said[MODEL][10:20] = "other", "", ""
    found = agreements(
        [
            Reading(
                str(n), label[n], said[MODEL][n], {who: said[who][n].upper() for who in "AB" if said[who][n]}
            )
            for n in range(80)
        ]
    )
    assert [(each.reader, each.other) for each in found] == [
        ("A", LABEL),
        ("A", MODEL),
        ("B", LABEL),
        ("B", MODEL),
        ("A", "B"),
    ]
    for each in found:
        both = (said[each.reader] != "") & (said[each.other] != "")
        one, other = said[each.reader][both], said[each.other][both]
        assert (each.slides, each.same) == (both.sum(), (one == other).sum())
        assert each.kappa[0] == pytest.approx(cohen_kappa_score(one, other))


@pytest.mark.parametrize(("patients", "kappa"), [(60, 0.6), (12, 0.9)])
def test_the_interval_holds_the_true_kappa_though_a_patients_slides_repeat(patients, kappa):
    """With equally common classes, a reader who copies that share of the labels has that κ."""
    random, held = np.random.default_rng(1), []
    for _ in range(100):
        label = random.choice(CLASSES, patients)
        pairs = enumerate(zip(label, noisy(label, kappa, random), strict=True))
        (found,) = agreements([Reading(str(n), truth, "", {"A": said}) for n, (truth, said) in pairs] * 3)
        held.append(found.kappa[1] <= kappa <= found.kappa[2])
    assert np.mean(held) >= 0.88


def test_one_diagnosis_alone_gives_no_kappa():
    (found,) = agreements([Reading(str(n), "benign", "", {"A": "benign"}) for n in range(5)])
    assert (found.same, found.kappa) == (5, None)
