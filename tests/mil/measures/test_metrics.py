import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn import metrics as reference
from sklearn.calibration import calibration_curve

from napari_emmil.mil.fusion.baselines import smi, vote
from napari_emmil.mil.measures import metrics


def answers(seed, classes, count, levels=4):
    """With many ties."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(count) % classes)
    scores = (
        rng.integers(1, levels, (count, classes)) + (rng.random((count, 1)) < 0.5) * np.eye(classes)[labels]
    )
    return labels, scores / scores.sum(axis=1, keepdims=True)


@given(st.integers(0, 1000), st.integers(2, 4), st.integers(8, 30))
def test_a_resample_scores_as_scikit_learn_scores_the_repeated_slides(seed, classes, count):
    labels, probabilities = answers(seed, classes, count)
    weights = metrics.resample_patients([str(row // 2) for row in range(count)], seed)[:, :2]
    overall, by_class = metrics.measure(labels, probabilities, weights)
    column = seed % 2
    rows = np.repeat(np.arange(count), weights[:, column].astype(int))
    truth, scores = labels[rows], probabilities[rows]
    assume(len(set(truth)) == classes)
    said, hot = scores.argmax(axis=1), np.eye(classes)[truth]
    (negatives, false_alarms), _ = reference.multilabel_confusion_matrix(truth, said).transpose(1, 2, 0)
    expected = {
        "sensitivity": reference.recall_score(truth, said, average=None),
        "specificity": negatives / (negatives + false_alarms),
        "auroc": reference.roc_auc_score(hot, scores, average=None),
        "average_precision": reference.average_precision_score(hot, scores, average=None),
    }
    for name, values in expected.items():
        assert by_class[name][:, column] == pytest.approx(values), name
    for name, value in {
        "accuracy": reference.accuracy_score(truth, said),
        "balanced_accuracy": expected["sensitivity"].mean(),
        "auroc": expected["auroc"].mean(),
        "map": expected["average_precision"].mean(),
        "kappa": reference.cohen_kappa_score(truth, said),
    }.items():
        assert overall[name][column] == pytest.approx(value), name


def test_calibration_and_reciprocal_rank_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    labels, probabilities = rng.integers(3, size=200), rng.dirichlet(np.ones(3), 200)
    overall, _ = metrics.measure(labels, probabilities, np.ones((200, 1)))
    accuracy, confidence = calibration_curve(
        probabilities.argmax(1) == labels, probabilities.max(1), n_bins=10, strategy="uniform"
    )
    counts = np.histogram(probabilities.max(1), 10, (0, 1))[0]
    counts = counts[counts > 0]
    assert metrics.reliability(labels, probabilities) == pytest.approx(np.c_[confidence, accuracy, counts])
    assert overall["calibration_error"] == pytest.approx(abs(accuracy - confidence) @ counts / 200)
    ranking = reference.label_ranking_average_precision_score(np.eye(3)[labels], probabilities)
    assert overall["reciprocal_rank"] == pytest.approx(ranking)


def test_chance_gives_the_papers_accuracy_and_its_map_as_reciprocal_rank():
    counts = np.array([217, 73, 71, 39, 15, 8])  # the rows of its Table 4
    labels = np.repeat(np.arange(6), counts)
    overall, _ = metrics.measure(labels, np.tile(counts / 423, (423, 1)), np.ones((423, 1)))
    assert [round(overall[name][0], 3) for name in ("accuracy", "reciprocal_rank")] == [0.513, 0.689]


def test_an_interval_has_the_binomial_width_and_copies_of_a_slide_do_not_narrow_it():
    right = np.arange(400) % 5 > 0

    def accuracy(copies):
        patients = np.repeat(np.arange(400), copies).astype(str)
        weights = metrics.resample_patients(patients, 0)
        return metrics.interval(metrics.share(right.repeat(copies), weights))

    reach = 1.96 * np.sqrt(0.8 * 0.2 / 400)
    assert accuracy(1) == pytest.approx((0.8, 0.8 - reach, 0.8 + reach), abs=0.006)
    assert accuracy(5) == pytest.approx(accuracy(1))


def test_a_resample_that_misses_a_rare_class_does_not_spoil_an_interval():
    labels, probabilities = answers(0, 2, 20)
    labels[1:], labels[0] = 0, 1
    overall, _ = metrics.measure(
        labels, probabilities, metrics.resample_patients(list(map(str, range(20))), 0)
    )
    assert np.isnan(overall["auroc"]).mean() == pytest.approx(0.95**20, abs=0.05)
    assert np.isfinite([metrics.interval(values) for values in overall.values()]).all()


def test_what_one_class_cannot_show_is_nan():
    labels, probabilities = np.zeros(3, int), np.array([[0.9, 0.1], [0.8, 0.2], [0.3, 0.7]])
    overall, by_class = metrics.measure(labels, probabilities, np.ones((3, 1)))
    assert overall["balanced_accuracy"] == pytest.approx(2 / 3)
    assert np.isnan(
        [overall["auroc"], overall["kappa"], by_class["specificity"][0], by_class["sensitivity"][1]]
    ).all()
    covered = metrics.coverage(labels, probabilities > 0.85, np.ones((3, 1)))
    assert covered[:, 0] == pytest.approx([1 / 3, np.nan], nan_ok=True)


def test_the_majority_wins_a_vote_and_the_surest_instance_wins_smi():
    probabilities = np.array([[0.6, 0.4], [0.6, 0.4], [0.1, 0.9]])
    assert vote(probabilities) == pytest.approx([2 / 3, 1 / 3])
    assert smi(probabilities) == pytest.approx([0.4, 0.6])
    assert vote(probabilities[1:]).argmax() == 1
