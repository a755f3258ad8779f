"""Finds what gives the label away without a look at the tissue: a scanner, a scale or a covariate."""

from collections.abc import Sequence

import numpy as np

from napari_emmil.arrays import Floats, Ints, Mask
from napari_emmil.cohort.cohort import Cohort
from napari_emmil.cohort.numbers import parse_number
from napari_emmil.text import text_key

_FEWEST_FOR_THRESHOLD = 3  # patients on each side; fewer often lie at one end by chance


def best_revealed_class(cohort: Cohort, cells: Sequence[str]) -> tuple[float, str]:
    """The best balanced accuracy with which the slides' cells tell one class from the rest, and that class.

    The cells are tried as categories and as numbers. A patient's like slides count once.
    """
    cases = sorted(set(zip(cohort.patients, cohort.labels, map(text_key, cells), strict=True)))
    if not cases:
        return 0.5, ""
    _, labels, values = (np.array(column) for column in zip(*cases, strict=True))
    distinct, levels = np.unique(values, return_inverse=True)
    numbers = np.array([parse_number(value) for value in distinct], dtype=np.float64)[levels]
    classes, codes = np.unique(labels, return_inverse=True)
    scores = [
        (max(_by_category(levels, codes == code), _by_threshold(numbers, codes == code)), str(classes[code]))
        for code in np.flatnonzero(np.bincount(codes) > 1)
    ]
    return max(scores, key=lambda score: score[0], default=(0.5, ""))


def _by_category(levels: Ints, inside: Mask) -> float:
    """Each case is judged by the other cases only, or else any column of ids would look perfect."""
    if min(inside.sum(), (~inside).sum()) < 2:
        return 0.5
    recalls = []
    for side in (inside, ~inside):
        own, other = (
            np.bincount(levels[mask], minlength=levels.max() + 1)[levels[side]] for mask in (side, ~side)
        )
        lead = (own - 1) / (side.sum() - 1) - other / (~side).sum()
        recalls.append((1 + np.sign(lead).mean()) / 2)
    return float(np.mean(recalls))


def _by_threshold(numbers: Floats, inside: Mask) -> float:
    """Of the best cut. A case with no number counts as a coin toss."""
    known = ~np.isnan(numbers)
    sides = [np.sort(numbers[known & side]) for side in (inside, ~inside)]
    if min(map(len, sides)) < _FEWEST_FOR_THRESHOLD:
        return 0.5
    own, other = (np.searchsorted(side, numbers[known], side="right") / len(side) for side in sides)
    return float(0.5 + known.mean() * np.abs(own - other).max() / 2)
