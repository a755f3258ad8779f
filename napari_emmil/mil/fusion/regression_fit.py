"""Fitting the slide regression, and testing it on patients that it has not seen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from napari_emmil.arrays import Floats, Ints
from napari_emmil.mil.fusion.regression import Floor, Regression
from napari_emmil.mil.heads import fit_softmax
from napari_emmil.mil.weights import balanced_shares

INVERSE_PENALTIES = (0.03, 0.3, 3.0, 30.0)
USUAL_INVERSE_PENALTY = 3.0
_MOST_STEPS = 300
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
    votes: Floats | None = None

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


def fit_regression(
    features: Floats, examples: LabelledBags, inverse_penalty: float, votes: Floats | None = None
) -> Regression:
    """L2 multinomial regression on standardised features, in which patients weigh equally.

    `votes` (features, classes) say for which class each feature speaks. The penalty then pulls towards an
    equal say for each, and not towards none, so a few unlucky patients cannot turn a feature round.
    The classes' shares are taken out of the intercept, so that any prevalence can be put in.
    """
    centre, spread, standard = standardised(features)
    classes, weights = len(examples.prior), examples.patient_shares
    if votes is not None:  # a feature with no vote, such as a covariate, has only the data to go by
        freedom = np.where(votes.any(axis=1), 1, max(1, inverse_penalty**-0.5))
        spread, standard = spread / freedom, standard * freedom
    axes = np.linalg.eigh(standard.T @ standard)[1]  # uncorrelated columns take a tenth of the steps
    start = np.vstack([np.zeros((len(centre), classes)), examples.prior])
    if votes is not None:
        votes = votes - votes.mean(axis=1, keepdims=True)
        start[:-1] = axes.T @ votes / ((standard @ votes).std() or 1)
    # As in scikit-learn, where two classes share one row of log-odds.
    penalty = (2 if classes == 2 else 1) / (inverse_penalty * len(set(examples.patients)))
    head, _ = fit_softmax(standard @ axes, examples.labels, weights, penalty, start, _MOST_STEPS, start)
    head -= head.mean(axis=1, keepdims=True)
    coefficients = tuple(map(tuple, (axes @ head[:-1] / spread[:, None]).tolist()))
    return Regression(tuple(centre.tolist()), coefficients, tuple((head[-1] - examples.prior).tolist()))


def standardised(features: Floats) -> tuple[Floats, Floats, Floats]:
    """Each column's centre and spread, and the rows in those units. A missing or constant value is 0."""
    counts = np.isfinite(features).sum(axis=0).clip(1)
    centre = np.nansum(features, axis=0) / counts
    centred = np.nan_to_num(features - centre)
    spread = np.sqrt(np.square(centred).sum(axis=0) / counts)
    spread = np.where(spread > 1e-9, spread, np.inf)
    return centre, spread, centred / spread


def validate(
    features: Floats,
    examples: LabelledBags,
    inverse_penalties: Sequence[float] = INVERSE_PENALTIES,
    votes: Floats | None = None,
) -> Validation:
    """Cross-validate, and return the C with the least log loss.

    Too few patients to cross-validate get the usual C, and answers of equal odds in place of held-out ones.
    """
    if not examples.can_validate:
        even = np.zeros((len(features), len(set(examples.labels))))
        return Validation(examples, min(USUAL_INVERSE_PENALTY, max(inverse_penalties)), 1.0, (), even, votes)
    tried = (_cross_validate(features, examples, each, votes) for each in inverse_penalties)
    return min(tried, key=lambda each: each.log_loss)


def final_regression(features: Floats, validation: Validation) -> Regression:
    regression = fit_regression(features, validation.examples, validation.inverse_penalty, validation.votes)
    return regression.cooled(validation.temperature)


def _cross_validate(
    features: Floats, examples: LabelledBags, inverse_penalty: float, votes: Floats | None
) -> Validation:
    logits = np.empty((len(features), len(set(examples.labels))))
    by_fold = []
    for fold in range(examples.folds.max() + 1):
        rows, rest = examples.without(fold)
        by_fold.append(fit_regression(features[rows], rest, inverse_penalty, votes))
        logits[examples.folds == fold] = by_fold[-1].logits(features[examples.folds == fold])
    temperature = _temperature(logits, examples)
    cooled = tuple(regression.cooled(temperature) for regression in by_fold)
    return Validation(examples, inverse_penalty, temperature, cooled, logits / temperature, votes)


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
