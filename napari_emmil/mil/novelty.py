"""How unlike the training tissue a location is."""

import numpy as np

from napari_emmil.arrays import Floats

USUAL_SHARE = 0.95
"""The share of held-out training locations whose novelty is at most 1."""


def fit_novelty(rows: Floats) -> Floats:
    return 1 / (rows.var(axis=0) + 1e-6)[None] / rows.shape[1]


def distance(model: Floats, rows: Floats) -> Floats:
    return np.sqrt(np.square(rows) @ model[0])


def unfamiliar_from(slide_means: Floats) -> float:
    return float(np.quantile(slide_means, 0.99))
