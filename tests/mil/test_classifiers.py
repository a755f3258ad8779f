from functools import partial

import numpy as np
import pytest

from napari_emmil.mil.fusion.baselines import fit_forest, fit_logistic, fit_svm
from napari_emmil.mil.fusion.regression_fit import LabelledBags


@pytest.mark.parametrize(
    ("fit", "bends"), [(fit_svm, True), (partial(fit_forest, seed=0), True), (fit_logistic, False)]
)
def test_only_the_kernel_and_the_trees_learn_a_ring(fit, bends):
    points = np.random.default_rng(0).normal(size=(300, 2))
    labels = (np.hypot(*points.T) > 1.18).astype(int)
    examples = LabelledBags(labels[:100], list(map(str, range(100))), np.arange(100) % 2)
    probabilities = fit(points[:100] * [1, 1000], examples)(points[100:] * [1, 1000])
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert ((probabilities.argmax(axis=1) == labels[100:]).mean() > 0.85) == bends
