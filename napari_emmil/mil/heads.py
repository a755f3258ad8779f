"""The learner for fixed feature vectors: a softmax head for each scale."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.optimize import minimize

from napari_emmil.arrays import Arrays, Floats, Ints
from napari_emmil.mil.bags import Bag, Lesson

PENALTY = 5.0
"""L2 strength times the number of bags: instances of one bag are far from independent."""
STEPS_PER_EPOCH = 5


class HeadLearner:
    """Fits by full-batch L-BFGS, which needs no seed and no learning rate.

    `features[key]` is float32 of shape (scales, instances, width), centred, with a mean variance near 1.
    """

    def __init__(self, features: Mapping[str, Floats], classes: int, epochs: int) -> None:
        scales, _, width = next(iter(features.values())).shape
        self._features = features
        self._steps = STEPS_PER_EPOCH * epochs
        self._heads: Floats = np.zeros((scales, width + 1, classes), np.float32)

    def fit(self, lessons: Sequence[Lesson], round_index: int) -> float:
        labels = np.concatenate([lesson.labels for lesson in lessons])
        weights = np.concatenate([lesson.weights for lesson in lessons]) / len(labels)
        # Filled in place: in a large cohort these rows are most of the memory, once for each fold.
        rows = np.empty((len(labels), self._heads.shape[1] - 1), np.float32)
        parts = np.split(rows, np.cumsum([len(lesson.labels) for lesson in lessons])[:-1])
        losses = []
        for scale, head in enumerate(self._heads):
            for part, lesson in zip(parts, lessons, strict=True):
                bag, rows_of_bag = lesson.bag, lesson.instances
                if scale and bag.context is not None:
                    rows_of_bag = bag.context[rows_of_bag]
                part[:] = self._features[bag.key][scale, rows_of_bag]
            head[:], loss = fit_softmax(rows, labels, weights, PENALTY / len(lessons), head, self._steps)
            losses.append(loss)
        return float(np.mean(losses))

    def predict(self, bags: Sequence[Bag]) -> list[Floats]:
        return [apply_heads(self._heads, bag.in_context(self._features[bag.key])) for bag in bags]

    def state(self) -> Arrays:
        return {"heads": self._heads.copy()}

    def restore(self, state: Arrays) -> None:
        self._heads = state["heads"].copy()


def apply_heads(heads: Floats, features: Floats) -> Floats:
    """Probabilities (..., n, classes) of features (..., n, width); a head's last row is its bias."""
    return np.swapaxes(_softmax_by_column(heads, features), -1, -2)


def fit_softmax(
    rows: Floats,
    labels: Ints,
    weights: Floats,
    penalty: float,
    start: Floats,
    steps: int,
    towards: Floats | float = 0.0,
) -> tuple[Floats, float]:
    """The head (width + 1, classes) that minimises weighted cross-entropy plus L2, and that loss.

    The penalty pulls it `towards` that head. scikit-learn's solver cannot do that, be preconditioned or be
    kept in float32, and takes several times as long.
    """
    weights = weights.astype(rows.dtype)
    truth = (labels, np.arange(len(labels)))
    penalties = np.r_[np.full(rows.shape[1], penalty), 0][:, None]
    spread = np.r_[np.square(rows[:: max(1, len(rows) // 2000)]).mean(axis=0), 1][:, None]
    step_size = (0.25 * spread + penalties) ** -0.5

    def objective(flat: Floats) -> tuple[float, Floats]:
        head = flat.reshape(start.shape) * step_size
        error = _softmax_by_column(head.astype(rows.dtype), rows)
        loss = -np.log(np.maximum(error[truth], 1e-30)).astype(np.float64) @ weights
        error[truth] -= 1
        error *= weights
        gradient = np.vstack([(error @ rows).T, error.sum(axis=1)]) + penalties * (head - towards)
        return float(loss + (penalties * (head - towards) ** 2).sum() / 2), (gradient * step_size).ravel()

    options = {"maxiter": steps, "ftol": 1e-6 if rows.dtype == np.float32 else 1e-9}
    found = minimize(objective, (start / step_size).ravel(), jac=True, method="L-BFGS-B", options=options)
    return (found.x.reshape(start.shape) * step_size).astype(rows.dtype), float(found.fun)


def _softmax_by_column(heads: Floats, features: Floats) -> Floats:
    # Classes come first, so that each reduction over them runs along contiguous memory.
    logits = np.ascontiguousarray(np.swapaxes(features @ heads[..., :-1, :] + heads[..., -1:, :], -1, -2))
    logits -= logits.max(axis=-2, keepdims=True)
    probabilities: Floats = np.exp(logits, out=logits)
    probabilities /= probabilities.sum(axis=-2, keepdims=True)
    return probabilities
