"""The slide regression of an ordered target: one score, by ridge or Cox regression, tested by patient."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.linear_model import Ridge

from napari_emmil.arrays import Floats, Ints, Mask
from napari_emmil.mil.fusion.conformal import MISS_RATE
from napari_emmil.mil.fusion.regression_fit import LabelledBags, standardised
from napari_emmil.mil.survival import FollowUp
from napari_emmil.mil.weights import patient_weights

_PENALTIES = (1.0, 10.0, 100.0, 1000.0)
_LEAST_SLOPE = 0.01
_SLOPE_VARIANCE = 100.0  # keeps the slope finite where the groups do not overlap
_BEYOND_CHANCE = 2.0  # standard errors


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Each slide's grade or number or, with `events`, its patient's time. Patients weigh equally."""

    values: Floats
    events: Mask | None
    patients: Sequence[str]

    @cached_property
    def weights(self) -> Floats:
        return patient_weights(self.patients)

    @cached_property
    def follow_up(self) -> FollowUp | None:
        return None if self.events is None else FollowUp(self.values, self.events, self.weights)

    @property
    def response(self) -> Floats:
        """What a good score rises with, in its standard deviations."""
        response = self.follow_up.residuals if self.follow_up else self.values
        return np.asarray((response - response.mean()) / (response.std() or 1))

    def subset(self, rows: Ints) -> Self:
        events = None if self.events is None else self.events[rows]
        return type(self)(self.values[rows], events, [self.patients[row] for row in rows.tolist()])

    def loss(self, scores: Floats) -> float:
        if self.follow_up:
            return self.follow_up.loss(scores)
        return float(self.weights @ np.square(scores - self.values))

    def is_foretold(self, scores: Floats) -> bool:
        """Whether held-out scores go with the outcomes more than chance would have it."""
        (own, shared), (_, other) = np.cov(scores, self.response, aweights=self.weights)
        return bool(shared * np.sqrt(self.weights.sum()) > _BEYOND_CHANCE * np.sqrt(own * other) > 0)

    def quantiles(self, scores: Floats, shares: Floats) -> Floats:
        order = np.argsort(scores)
        below = (self.weights[order].cumsum() - self.weights[order] / 2) / self.weights.sum()
        return np.asarray(np.interp(shares, below, scores[order]))

    def margin(self, scores: Floats) -> float | None:
        """Half the conformal interval, from held-out scores. Fewer than nine patients can give none."""
        count = len(set(self.patients))
        if (share := (1 - MISS_RATE) * (count + 1) / count) > 1 + 1e-9:
            return None
        errors = np.abs(scores - self.values)
        return float(np.quantile(errors, min(share, 1), weights=self.weights, method="inverted_cdf"))


class Line(NamedTuple):
    """score = intercept + (features - centre) @ coefficients. A missing feature counts as its centre."""

    centre: Floats
    coefficients: Floats
    intercept: float

    def __call__(self, features: Floats) -> Floats:
        return np.asarray(np.nan_to_num(features - self.centre) @ self.coefficients + self.intercept)


class ScoreFit(NamedTuple):
    penalty: float
    by_fold: tuple[Line, ...]
    scores: Floats
    """Held out, if there are folds."""
    loss: float


def fit_line(features: Floats, outcomes: Outcomes, penalty: float) -> Line:
    """On standardised features. A risk is the log of the hazard against an average slide's."""
    centre, spread, standard = standardised(features)
    if outcomes.follow_up:
        return Line(centre, outcomes.follow_up.fit(standard, penalty) / spread, 0.0)
    fitted = Ridge(penalty).fit(standard, outcomes.values, outcomes.weights)
    return Line(centre, fitted.coef_ / spread, float(fitted.intercept_))


def validate_score(features: Floats, outcomes: Outcomes, folds: Ints) -> ScoreFit:
    """With the penalty of least held-out loss."""
    if not folds.max():
        return ScoreFit(_PENALTIES[0], (), fit_line(features, outcomes, _PENALTIES[0])(features), 0.0)
    rests = [np.flatnonzero(folds != fold) for fold in range(folds.max() + 1)]
    tried = []
    for penalty in _PENALTIES:
        lines = tuple(fit_line(features[rows], outcomes.subset(rows), penalty) for rows in rests)
        scores = np.stack([line(features) for line in lines])[folds, np.arange(len(folds))]
        tried.append(ScoreFit(penalty, lines, scores, outcomes.loss(scores)))
    return min(tried, key=lambda each: each.loss)


def positions(classes: int) -> Floats:
    """How much of a score each of the ordered classes' logits takes."""
    return np.linspace(-0.5, 0.5, classes)


def fit_link(scores: Floats, examples: LabelledBags) -> tuple[float, Floats]:
    """An adjacent-category model of the classes: logits = offsets + positions × slope × score.

    It returns the slope, which is positive, and the offsets for classes that are equally common.
    """
    places, centre, spread = positions(len(examples.prior)), scores.mean(), scores.std() or 1.0
    along = np.outer((scores - centre) / spread, places)
    weights, rows = examples.patient_shares * len(set(examples.patients)), np.arange(len(scores))

    def loss(found: Floats) -> float:
        logs = log_softmax(found[0] * along + found[1:] + examples.prior, axis=1)
        return float(found[0] ** 2 / (2 * _SLOPE_VARIANCE) - weights @ logs[rows, examples.labels])

    bounds = [(_LEAST_SLOPE, None)] + [(None, None)] * len(places)
    slope, *offsets = minimize(loss, np.r_[1, 0 * places], bounds=bounds).x
    return float(slope / spread), np.array(offsets) - slope * centre / spread * places
