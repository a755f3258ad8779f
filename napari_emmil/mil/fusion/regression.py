"""The fitted slide regression, as plain numbers that can be stored and read term by term."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp

from napari_emmil.arrays import Floats


@dataclass(frozen=True)
class Feature:
    block: str
    """The kind of evidence: histogram, tails, focus, pooled, attention or covariates."""
    name: str
    """What it measures, for people."""

    @property
    def subject(self) -> str | None:
        """The class that it speaks for, with which its name begins."""
        return None if self.block == "covariates" else self.name.rpartition(": ")[0]


@dataclass(frozen=True)
class Floor:
    """One sure focus decides: its term is raised until its class has these log-odds against its rivals."""

    feature: int
    label: int
    rivals: tuple[int, ...]
    even_at: float
    slope: float
    ceiling: float

    def lift(self, features: Floats, logits: Floats) -> Floats:
        value = features[..., self.feature]
        wanted = self.slope * (value - self.even_at)
        wanted = np.minimum(wanted, self.ceiling * np.tanh(wanted / self.ceiling))
        lead = logits[..., self.label] - logsumexp(logits[..., list(self.rivals)], axis=-1)
        return np.asarray(np.where(value > 0, np.maximum(wanted - lead, 0), 0))


@dataclass(frozen=True)
class Regression:
    """Multinomial logistic regression: logits = intercept + (features - centre) @ coefficients.

    Scaling and calibration are folded into the coefficients. A missing feature counts as its centre.
    The logits are for classes that are equally common.
    """

    centre: tuple[float, ...]
    coefficients: tuple[tuple[float, ...], ...]
    """(features, classes)"""
    intercept: tuple[float, ...]
    floors: tuple[Floor, ...] = ()

    def terms(self, features: Floats) -> Floats:
        """What each feature adds to each class's logit: (..., features, classes)."""
        terms = self.linear_terms(features)
        logits = terms.sum(axis=-2) + self.intercept
        for floor in self.floors:
            terms[..., floor.feature, floor.label] += floor.lift(features, logits)
        return terms

    def linear_terms(self, features: Floats) -> Floats:
        terms: Floats = np.nan_to_num(features - self.centre)[..., None] * np.array(self.coefficients)
        return terms

    def logits(self, features: Floats) -> Floats:
        logits: Floats = self.terms(features).sum(axis=-2) + self.intercept
        return logits

    def cooled(self, temperature: float) -> "Regression":
        """The same regression with every logit divided by `temperature`."""
        return replace(
            self,
            coefficients=tuple(tuple(value / temperature for value in row) for row in self.coefficients),
            intercept=tuple(value / temperature for value in self.intercept),
        )
