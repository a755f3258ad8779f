"""Fitting the slide regression, by scikit-learn, and testing it on patients that it has not seen."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from napari_emmil.arrays import Floats, Ints
from napari_emmil.mil.fusion.regression import Floor, Regression
from napari_emmil.mil.weights import balanced_shares

INVERSE_PENALTIES = (0.03, 0.3, 3.0, 30.0)
USUAL_INVERSE_PENALTY = 3.0
_TEMPERATURES = (0.2, 20.0)


@dataclass(frozen=True, eq=False)
class LabelledBags:
    """The slides that a regression learns from. Every class is present, and no patient spans two folds."""

    labels: Ints
    patients: Sequence[str]
    folds: Ints

    @cached_property
    def shares(self) -> Floats:
        return balanced_shares(self.labels.tolist(), self.patients)

    @cached_property
    def patients_by_class(self) -> Ints:
        return np.bincount([label for label, _ in set(zip(self.labels.tolist(), self.patients, strict=True))])

    @cached_property
    def patient_shares(self) -> Floats:
        """As `shares`, but every patient weighs the same, so that classes weigh as they are common."""
        shares = self.shares * self.patients_by_class[self.labels]
        return np.asarray(shares / shares.sum())

    @property
    def prior(self) -> Floats:
        """What the classes' shares of the patients add to their logits."""
        logs = np.log(self.patients_by_class)
        return np.asarray(logs - logs.mean())

    @property
    def can_validate(self) -> bool:
        """Whether every class is left when any one fold is taken away."""
        return all(len(set(self.folds[self.labels == label])) > 1 for label in set(self.labels))

    def without(self, fold: int) -> tuple[Ints, Self]:
        rows = np.flatnonzero(self.folds != fold)
        return rows, type(self)(
            self.labels[rows], [self.patients[row] for row in rows.tolist()], self.folds[rows]
        )


@dataclass(frozen=True, eq=False)
class Validation:
    """A calibrated regression for each fold, and what each says of the fold that it has not seen."""

    examples: LabelledBags
    inverse_penalty: float
    temperature: float
    by_fold: tuple[Regression, ...]
    logits: Floats
    """For classes that are equally common, as are `probabilities`."""

    @property
    def probabilities(self) -> Floats:
        probabilities: Floats = softmax(self.logits, axis=1)
        return probabilities

    @property
    def losses(self) -> Floats:
        logs = log_softmax(self.logits + self.examples.prior, axis=1)
        return np.asarray(-logs[np.arange(len(logs)), self.examples.labels])

    @property
    def log_loss(self) -> float:
        return float(self.losses @ self.examples.patient_shares)

    @property
    def accuracy(self) -> float:
        """Balanced."""
        return float((self.logits.argmax(axis=1) == self.examples.labels) @ self.examples.shares)

    def with_floors(self, features: Floats, floors: tuple[Floor, ...]) -> Self:
        by_fold, logits = tuple(replace(each, floors=floors) for each in self.by_fold), self.logits.copy()
        for fold, regression in enumerate(by_fold):
            logits[self.examples.folds == fold] = regression.logits(features[self.examples.folds == fold])
        return replace(self, by_fold=by_fold, logits=logits)

    def standard_error(self, against: "Validation | None" = None) -> float:
        """Of the log loss, or of its difference from another's on the same slides."""
        losses, shares = self.losses - (against.losses if against else 0), self.examples.patient_shares
        _, patient = np.unique(self.examples.patients, return_inverse=True)
        return float(np.linalg.norm(np.bincount(patient, shares * (losses - losses @ shares))))


def fit_regression(features: Floats, examples: LabelledBags, inverse_penalty: float) -> Regression:
    """L2 multinomial regression on standardised features, in which patients weigh equally.

    The classes' shares are then taken out of the intercept, so that any prevalence can be put in.
    """
    known = np.ma.masked_invalid(features)
    centre, spread = known.mean(axis=0).filled(0), known.std(axis=0).filled(0)
    spread = np.where(spread > 1e-9, spread, np.inf)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # separable slides under a weak penalty
        fitted = LogisticRegression(C=inverse_penalty, tol=1e-6, max_iter=300).fit(
            np.nan_to_num(features - centre) / spread,
            examples.labels,
            sample_weight=examples.patient_shares * len(set(examples.patients)),
        )
    rows = np.column_stack([fitted.coef_ / spread, fitted.intercept_])
    if len(rows) == 1:  # scikit-learn gives two classes as one row of log-odds
        rows = np.vstack([-rows, rows]) / 2
    rows[:, -1] -= examples.prior
    *coefficients, intercept = map(tuple, rows.T.tolist())
    return Regression(tuple(centre.tolist()), tuple(coefficients), intercept)


def validate(
    features: Floats, examples: LabelledBags, inverse_penalties: Sequence[float] = INVERSE_PENALTIES
) -> Validation:
    """Cross-validate, and return the C with the least log loss.

    Too few patients to cross-validate get the usual C, and answers of equal odds in place of held-out ones.
    """
    if not examples.can_validate:
        even = np.zeros((len(features), len(set(examples.labels))))
        return Validation(examples, USUAL_INVERSE_PENALTY, 1.0, (), even)
    return min((_cross_validate(features, examples, c) for c in inverse_penalties), key=lambda v: v.log_loss)


def final_regression(features: Floats, validation: Validation) -> Regression:
    return fit_regression(features, validation.examples, validation.inverse_penalty).cooled(
        validation.temperature
    )


def _cross_validate(features: Floats, examples: LabelledBags, inverse_penalty: float) -> Validation:
    logits = np.empty((len(features), len(set(examples.labels))))
    by_fold = []
    for fold in range(examples.folds.max() + 1):
        rows, rest = examples.without(fold)
        by_fold.append(fit_regression(features[rows], rest, inverse_penalty))
        logits[examples.folds == fold] = by_fold[-1].logits(features[examples.folds == fold])
    temperature = _temperature(logits, examples)
    cooled = tuple(regression.cooled(temperature) for regression in by_fold)
    return Validation(examples, inverse_penalty, temperature, cooled, logits / temperature)


def _temperature(logits: Floats, examples: LabelledBags) -> float:
    """Temperature scaling with Platt's targets: n right answers justify (n + 1) / (n + 2), no more."""
    classes = logits.shape[1]
    doubt = (1 / (examples.patients_by_class + 2))[examples.labels, None]
    targets = np.where(np.eye(classes, dtype=bool)[examples.labels], 1 - doubt, doubt / (classes - 1))
    targets *= examples.patient_shares[:, None]
    found = minimize_scalar(
        lambda log: -(targets * log_softmax(logits / np.exp(log) + examples.prior, axis=1)).sum(),
        bounds=np.log(_TEMPERATURES),
        method="bounded",
    )
    return float(np.exp(found.x))
