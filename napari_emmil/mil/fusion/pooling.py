"""The paper's two fixed rules for a bag's label, against which its regression is compared (Sec. 5.1.4)."""

import numpy as np

from napari_emmil.arrays import Floats

_TIE_BREAK = 1e-9


def vote(probabilities: Floats) -> Floats:
    """Each class's share of the votes of the instances (n, classes). Mean probability breaks a tie."""
    count, classes = probabilities.shape
    shares = np.bincount(probabilities.argmax(axis=1), minlength=classes) / count
    scores: Floats = (1 - _TIE_BREAK) * shares + _TIE_BREAK * probabilities.mean(axis=0, dtype=np.float64)
    return scores


def smi(probabilities: Floats) -> Floats:
    """Standard multiple instance: each class's highest probability in (n, classes), scaled to sum to 1."""
    highest = probabilities.max(axis=0).astype(np.float64)
    scores: Floats = highest / highest.sum()
    return scores
