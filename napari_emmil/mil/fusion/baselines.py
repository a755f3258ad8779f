"""Other ways to a bag's label, against which the regression is compared. Vote and SMI are the paper's."""

from collections.abc import Callable
from itertools import product

import numpy as np
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from napari_emmil.arrays import Floats
from napari_emmil.mil.fusion.regression_fit import (
    USUAL_INVERSE_PENALTY,
    LabelledBags,
    final_regression,
    validate,
)

Classifier = Callable[[Floats], Floats]
"""From (n, features) to (n, classes) probabilities."""

_SVM_SETTINGS = tuple(product((1.0, 10.0, 100.0), (0.1, 1.0)))
"""C, and gamma times the number of features."""
_TREES = 200
_TIE_BREAK = 1e-9


def vote(probabilities: Floats) -> Floats:
    """Each class's share of the votes of the instances (n, classes). Mean probability breaks a tie."""
    count, classes = probabilities.shape
    shares = np.bincount(probabilities.argmax(axis=1), minlength=classes) / count
    scores: Floats = (1 - _TIE_BREAK) * shares + _TIE_BREAK * probabilities.mean(axis=0, dtype=np.float64)
    return scores


def smi(probabilities: Floats) -> Floats:
    """Standard multiple instance: each class's highest probability in (n, classes), scaled to sum to 1."""
    highest = probabilities.max(axis=0).astype(np.float64)
    scores: Floats = highest / highest.sum()
    return scores


def fit_logistic(features: Floats, examples: LabelledBags) -> Classifier:
    regression = final_regression(features, validate(features, examples))
    return lambda rows: softmax(regression.logits(rows), axis=1)


def fit_forest(features: Floats, examples: LabelledBags, seed: int) -> Classifier:
    forest = RandomForestClassifier(_TREES, random_state=seed)
    forest.fit(features, examples.labels, sample_weight=examples.shares * len(features))
    return lambda rows: forest.predict_proba(rows)


def fit_svm(features: Floats, examples: LabelledBags) -> Classifier:
    """An RBF SVM. Cross-validation chooses C and gamma, and turns its margins into probabilities."""
    if not examples.can_validate:
        uncalibrated = _fit_margins(features, examples, 1.0, 1.0)
        return lambda rows: softmax(uncalibrated(rows), axis=1)
    tried = []
    for setting in _SVM_SETTINGS:
        held_out = np.empty((len(features), len(set(examples.labels))))
        for fold in np.unique(examples.folds):
            (trained, rest), held = examples.without(int(fold)), examples.folds == fold
            held_out[held] = _fit_margins(features[trained], rest, *setting)(features[held])
        tried.append((validate(held_out, examples, [USUAL_INVERSE_PENALTY]), held_out, setting))
    validation, held_out, setting = min(tried, key=lambda each: each[0].log_loss)
    margins, platt = _fit_margins(features, examples, *setting), final_regression(held_out, validation)
    return lambda rows: softmax(platt.logits(margins(rows)), axis=1)


def _fit_margins(
    features: Floats, examples: LabelledBags, c: float, gamma: float
) -> Callable[[Floats], Floats]:
    scaler = StandardScaler().fit(features)
    machine = SVC(C=c, gamma=gamma / features.shape[1])
    machine.fit(scaler.transform(features), examples.labels, sample_weight=examples.shares * len(features))

    def margins(rows: Floats) -> Floats:
        found: Floats = machine.decision_function(scaler.transform(rows))
        return found if found.ndim == 2 else np.column_stack([-found, found]) / 2

    return margins
