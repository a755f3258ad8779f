"""Which instances a person should look at first."""

import numpy as np

from napari_emmil.arrays import Floats


def review_value(scores: Floats, *, background: bool) -> Floats:
    """How much a ruling on each instance of one bag is worth, from P(the class in question)."""
    value = scores if background else 1 - np.abs(scores - 0.65)
    return value - 0.02 * np.argsort(np.argsort(-value, kind="stable"))
