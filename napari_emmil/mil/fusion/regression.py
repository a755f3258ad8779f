"""The fitted slide regression, as plain numbers that can be stored and read term by term."""

from dataclasses import dataclass

import numpy as np

from napari_emmil.arrays import Floats


@dataclass(frozen=True)
class Feature:
    block: str
    """The kind of evidence: histogram, tails, pooled, attention or covariates."""
    name: str
    """What it measures, for people."""


@dataclass(frozen=True)
class Regression:
    """Multinomial logistic regression: logits = intercept + (features - centre) @ coefficients.

    Scaling and calibration are folded into the coefficients. A missing feature counts as its centre.
    """

    centre: tuple[float, ...]
    coefficients: tuple[tuple[float, ...], ...]
    """(features, classes)"""
    intercept: tuple[float, ...]

    def terms(self, features: Floats) -> Floats:
        """What each feature adds to each class's logit: (..., features, classes)."""
        terms: Floats = np.nan_to_num(features - self.centre)[..., None] * np.array(self.coefficients)
        return terms

    def logits(self, features: Floats) -> Floats:
        logits: Floats = self.terms(features).sum(axis=-2) + self.intercept
        return logits

    def cooled(self, temperature: float) -> "Regression":
        """The same regression with every logit divided by `temperature`."""
        return Regression(
            self.centre,
            tuple(tuple(value / temperature for value in row) for row in self.coefficients),
            tuple(value / temperature for value in self.intercept),
        )
