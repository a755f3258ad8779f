"""The evidence that does not depend on EM: each member's pooled head and attention module."""

from collections.abc import Collection
from contextlib import closing
from functools import partial

import numpy as np
from sklearn.linear_model import Ridge

from napari_emmil.arrays import Arrays, Floats, Ints
from napari_emmil.mil.fusion.score_fit import positions
from napari_emmil.nets.attention import fit_attention
from napari_emmil.nets.device import choose_device
from napari_emmil.nets.streams import run_streams
from napari_emmil.progress import Progress
from napari_emmil.store.files import prefixed
from napari_emmil.training.data import TrainingData
from napari_emmil.training.score_head import outcomes_of

_POOLED_PENALTY = 1.0  # of the features' total variance
_STAGE = "Learning to judge whole slides"


def fit_slide_scorers(data: TrainingData, blocks: Collection[str]) -> Arrays:
    if {"pooled", "attention"}.isdisjoint(blocks):
        return {}
    members, found = data.ensemble.members, {}
    data.report(Progress(_STAGE, 0, len(members)))
    with closing(run_streams(partial(_fit_member, data, blocks), members, choose_device("cpu"))) as fitted:
        for done, weights in enumerate(fitted, start=1):
            found.update(weights)
            data.report(Progress(_STAGE, done, len(members)))
    return found


def _fit_member(data: TrainingData, blocks: Collection[str], member: int) -> Arrays:
    """Both give logits. An ordered target has one score, which its classes share out."""
    bags, classes, weights = data.ensemble.trained_by(member), len(data.target.classes), {}
    typical = [data.typical_features(bag) for bag in bags]
    cohort = data.cohort.subset(np.flatnonzero(data.ensemble.folds != member))
    targets: Floats | Ints
    if cohort.outcome:
        outcomes = outcomes_of(cohort)
        targets, shares = outcomes.response, outcomes.weights / outcomes.weights.sum()
        wanted, to_logits = targets[:, None], positions(classes)[:, None]
    else:
        # Numbered as they first occur, so that the random start does not depend on the classes' names.
        labels = [bag.label for bag in bags]
        number = np.argsort(list(dict.fromkeys(labels)))
        targets, shares = number[labels], data.target.shares(cohort.labels, cohort.patients)
        wanted, to_logits = np.eye(classes)[number[labels]], np.eye(classes)[number]
    if "pooled" in blocks:
        means = np.stack([each.mean(axis=1) for each in typical], axis=1)
        heads = [_ridge(rows, wanted, shares * len(set(cohort.patients))) for rows in means]
        weights["pooled"] = (np.stack(heads) @ to_logits.T).astype(np.float32)
    if "attention" in blocks:
        rng = np.random.default_rng([data.settings.seed, member])
        module = fit_attention([each[0] for each in typical], targets, shares, rng)
        module |= {
            name: to_logits.astype(np.float32) @ module[name] for name in ("classify", "classify.bias")
        }
        weights |= prefixed("attention/", module)
    return prefixed(f"{member}/", weights)


def _ridge(means: Floats, wanted: Floats, weights: Floats) -> Floats:
    """(width + 1, outputs). For classes too it beats a softmax, which a few odd slides can lead."""
    fitted = Ridge(_POOLED_PENALTY * float(means.var(axis=0).sum()) + 1e-6)
    fitted.fit(means.astype(np.float64), wanted, weights)
    return np.vstack([np.atleast_2d(fitted.coef_).T, fitted.intercept_])
