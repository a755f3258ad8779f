"""How good a set of answers is. Every measure is taken for all the bootstrap's resamples at once.

`weights` is (n, resamples): how often each of the n answers counts. A measure that is undefined is NaN.
"""

from collections.abc import Sequence

import numpy as np

from napari_emmil.arrays import Floats, Ints, Mask

RESAMPLES = 1000
BINS = 10
"""Equal ranges of confidence, for the calibration error and the reliability plot."""


def resample_patients(patients: Sequence[str], seed: int) -> Floats:
    """Weights whose first column is the data as they are. A patient's slides are drawn together."""
    names, patient = np.unique(patients, return_inverse=True)
    drawn = np.random.default_rng(seed).integers(len(names), size=(len(names), RESAMPLES))
    counts = np.bincount((drawn * RESAMPLES + np.arange(RESAMPLES)).ravel(), minlength=drawn.size)
    return np.insert(counts.reshape(drawn.shape), 0, 1, axis=1)[patient].astype(np.float64)


def interval(values: Floats) -> tuple[float, float, float]:
    """A measure's value, and its 95% percentile interval over the resamples that define it."""
    low, high = np.nanpercentile(values[1:], [2.5, 97.5])
    return float(values[0]), float(low), float(high)


def measure(
    labels: Ints, probabilities: Floats, weights: Floats, grades: Ints | None = None
) -> tuple[dict[str, Floats], dict[str, Floats]]:
    """The overall measures (resamples,), and those of each class against the rest (classes, resamples).

    Means over classes take those that have a label. Ordered classes give the predicted `grades`.
    """
    classes = np.arange(probabilities.shape[1])[:, None]
    likeliest = probabilities.argmax(axis=1)
    truth, said = labels == classes, (likeliest if grades is None else grades) == classes
    labelled, predicted, right = truth @ weights, said @ weights, (truth & said) @ weights
    total, varied = labelled.sum(axis=0), np.count_nonzero(labelled, axis=0) > 1
    ranked = [_ranking(own, scores, weights) for own, scores in zip(truth, probabilities.T, strict=True)]
    by_class = decisions(truth, said, weights) | {
        "auroc": np.stack([auroc for auroc, _ in ranked]),
        "average_precision": np.stack([precision for _, precision in ranked]),
    }
    accuracy, by_luck = right.sum(axis=0) / total, (labelled * predicted).sum(axis=0) / total**2
    in_bin, gaps = _bins(probabilities), (likeliest == labels) - probabilities.max(axis=1)
    overall = {
        "accuracy": accuracy,
        "balanced_accuracy": mean_of_known(by_class["sensitivity"]),
        "auroc": mean_of_known(by_class["auroc"]),
        "map": mean_of_known(by_class["average_precision"]),
        "reciprocal_rank": share(1 / _ranks(labels, probabilities), weights),
        "kappa": ratio(accuracy - by_luck, (1 - by_luck) * varied),
        "calibration_error": np.abs((in_bin * gaps) @ weights).sum(axis=0) / total,
    }
    if grades is not None:
        expected = (labelled * (np.square(classes - classes.T) @ predicted)).sum(axis=0) / total**2
        overall["quadratic_kappa"] = 1 - ratio(
            share(np.square(labels - grades, dtype=float), weights), expected * varied
        )
    return overall, by_class


def decisions(truth: Mask, said: Mask, weights: Floats) -> dict[str, Floats]:
    """(classes, resamples), from (classes, n) yes or no."""
    labelled, predicted, right = truth @ weights, said @ weights, (truth & said) @ weights
    total = weights.sum(axis=0)
    return {
        "sensitivity": ratio(right, labelled),
        "specificity": 1 - ratio(predicted - right, total - labelled),
        "ppv": ratio(right, predicted),
        "npv": 1 - ratio(labelled - right, total - predicted),
    }


def share(values: Floats | Mask, weights: Floats) -> Floats:
    """The mean of (n,) values."""
    return ratio(values @ weights, weights.sum(axis=0))


def coverage(labels: Ints, plausible: Mask, weights: Floats) -> Floats:
    """(classes, resamples): how often a class is in the conformal sets (n, classes) of its own slides."""
    truth = labels == np.arange(plausible.shape[1])[:, None]
    return ratio((truth & plausible.T) @ weights, truth @ weights)


def reliability(labels: Ints, probabilities: Floats) -> list[tuple[float, float, int]]:
    """The mean confidence, the accuracy and the count in each bin that has answers."""
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    return [
        (float(confidence[rows].mean()), float(right[rows].mean()), int(rows.sum()))
        for rows in _bins(probabilities)
        if rows.any()
    ]


def _ranking(positive: Mask, scores: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """AUROC and average precision, from the weight that lies above each positive and level with it."""
    own = weights[positive]
    positives_above, positives_from, positives = _weight_above(scores[positive], scores[positive], own)
    above, from_here, total = _weight_above(scores[positive], scores, weights)
    outranked = (own * (above - positives_above + from_here - positives_from)).sum(axis=0) / 2
    precision = positives_from / np.maximum(from_here, 1)
    auroc = 1 - ratio(outranked, positives * (total - positives))
    return auroc, ratio((own * precision).sum(axis=0), positives * (total > positives))


def _weight_above(levels: Floats, scores: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """The weight of the scores over each level, of those at or over it, and of all."""
    order = np.argsort(-scores)
    running = np.zeros((len(scores) + 1, weights.shape[1]))
    for place, row in enumerate(order):  # several times faster than cumsum down the columns
        np.add(running[place], weights[row], out=running[place + 1])
    over, at = (np.searchsorted(-scores[order], -levels, side) for side in ("left", "right"))
    return running[over], running[at], running[-1]


def _ranks(labels: Ints, probabilities: Floats) -> Ints:
    """The label's place among the classes, from 1. A tie goes as it does for the prediction."""
    places: Ints = (np.argsort(-probabilities, axis=1, kind="stable") == labels[:, None]).argmax(axis=1)
    return places + 1


def _bins(probabilities: Floats) -> Mask:
    """(BINS, n)"""
    place = np.minimum(probabilities.max(axis=1) * BINS, BINS - 1).astype(int)
    bins: Mask = place == np.arange(BINS)[:, None]
    return bins


def mean_of_known(by_class: Floats) -> Floats:
    return ratio(np.nansum(by_class, axis=0), np.isfinite(by_class).sum(axis=0, dtype=float))


def ratio(part: Floats, whole: Floats) -> Floats:
    return np.asarray(part / np.where(whole > 0, whole, np.nan))
