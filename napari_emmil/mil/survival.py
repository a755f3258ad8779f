"""Censored times. Ties are handled as by Breslow, and every row has a weight."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_emmil.arrays import Floats, Ints, Mask

_MOST_STEPS = 30


@dataclass(frozen=True, eq=False)
class FollowUp:
    times: Floats
    events: Mask
    """False where the time is censored."""
    weights: Floats

    def hazard(self, risks: Floats) -> Floats:
        """The cumulative hazard of a risk of 0, up to each row's time."""
        steps = self.weights * self.events / self._at_risk(self.weights * np.exp(risks))
        order, _, last = self._ranks
        return np.asarray(steps[order].cumsum()[last])

    @property
    def residuals(self) -> Floats:
        """Martingale residuals of a model with no features: positive for an event that came early."""
        return np.asarray(self.events - self.hazard(np.zeros(len(self.times))))

    def loss(self, risks: Floats) -> float:
        """Minus Cox's log partial likelihood."""
        risks = risks - risks.max()
        totals = self._at_risk(self.weights * np.exp(risks)).clip(1e-300)
        return float((self.weights * self.events) @ (np.log(totals) - risks))

    def fit(self, features: Floats, penalty: float) -> Floats:
        """Cox's coefficients under an L2 penalty, by Newton's method. The features must be centred."""

        def objective(coefficients: Floats) -> float:
            return self.loss(features @ coefficients) + penalty * float(coefficients @ coefficients) / 2

        found, ridge = np.zeros(features.shape[1]), penalty * np.eye(features.shape[1])
        least, counted = objective(found), self.weights * self.events
        for _ in range(_MOST_STEPS):
            risks = features @ found
            relative = self.weights * np.exp(risks)
            expected = relative * self.hazard(risks)
            means = self._at_risk(relative[:, None] * features) / self._at_risk(relative)[:, None]
            curvature = (features.T * expected) @ features - (means.T * counted) @ means + ridge
            step = np.linalg.solve(curvature, features.T @ (counted - expected) - penalty * found)
            while (reached := objective(found + step)) > least + 1e-9:
                step /= 2
            found, gain, least = found + step, least - reached, reached
            if gain < 1e-7:
                break
        return found

    @cached_property
    def _ranks(self) -> tuple[Ints, Ints, Ints]:
        """The rows by time, and the first and the last place there of each row's time."""
        order = np.argsort(self.times)
        first, after = (np.searchsorted(self.times[order], self.times, side) for side in ("left", "right"))
        return order, first, after - 1

    def _at_risk(self, values: Floats) -> Floats:
        """For each row, the sum over those who were followed at least as long."""
        order, first, _ = self._ranks
        return np.asarray(values[order[::-1]].cumsum(axis=0)[::-1][first])
