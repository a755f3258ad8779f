"""Which instances a person should mark first.

Asking only where the model is least sure does not help a model that EM has already fitted well: those
instances are mostly ambiguous, and leaning on them blurs the boundary. Four kinds of doubt take turns.
"""

import numpy as np

from napari_emmil.arrays import Floats, Ints

_SPREAD = 0.99
"""A false alarm counts for this much of its bag's previous one, or a mislabelled bag would fill the list."""


def doubts(scores: Floats, smoothed: Floats, *, background: bool) -> Floats:
    """(4, n) from one bag's P(the class in question); 0 where a kind of doubt does not apply.

    The kinds: a false alarm in a background bag; undecided, although its neighbours are positive; probably
    positive, but not surely; and those two at once.
    """
    undecided, none = scores * (1 - scores), np.zeros(len(scores))
    if background:
        return np.stack([scores * _SPREAD ** _ranks(scores), none, none, none])
    return np.stack([none, undecided * smoothed, undecided * scores, undecided * smoothed * scores])


def review_order(kinds: Floats) -> Ints:
    """Indices into the columns of `doubts`, of one bag or of several side by side."""
    turns = np.where(kinds > 0, _ranks(kinds), kinds.shape[1]).min(axis=0)
    return np.argsort(turns, kind="stable")


def _ranks(values: Floats) -> Ints:
    """0 for the highest, along the last axis."""
    return np.argsort(np.argsort(-values, kind="stable"))
