"""How well blinded readers agree with the label, the model and each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from napari_emmil.mil.measures.metrics import interval, measure, resample_patients
from napari_emmil.text import text_key

LABEL, MODEL = "the label", "the model"


@dataclass(frozen=True)
class Reading:
    """What was said of one slide. An empty text says nothing."""

    patient: str
    label: str
    answer: str
    verdicts: Mapping[str, str]
    """By reader."""


@dataclass(frozen=True)
class Agreement:
    reader: str
    other: str
    slides: int
    same: int
    kappa: tuple[float, float, float] | None
    """Cohen's, unweighted, and its 95% interval. None while the other side names only one class."""


def agreements(readings: Sequence[Reading]) -> list[Agreement]:
    """Each pair, over the slides on which both spoke."""
    readers = sorted({reader for each in readings for reader in each.verdicts})
    said = {reader: [each.verdicts.get(reader, "") for each in readings] for reader in readers}
    references = {LABEL: [each.label for each in readings], MODEL: [each.answer for each in readings]}
    pairs = [(reader, *reference) for reader in readers for reference in references.items()]
    pairs += [(reader, other, said[other]) for reader, other in combinations(readers, 2)]
    patients = [each.patient for each in readings]
    found = []
    for reader, other, theirs in pairs:
        if shared := [row for row in zip(patients, said[reader], theirs, strict=True) if all(row[1:])]:
            found.append(_agreement(reader, other, shared))
    return found


def _agreement(reader: str, other: str, rows: Sequence[tuple[str, str, str]]) -> Agreement:
    keys = np.array([list(map(text_key, row)) for row in rows])
    classes, codes = np.unique(keys[:, 1:], return_inverse=True)
    own, theirs = codes.reshape(-1, 2).T
    same, patients, kappa = int((own == theirs).sum()), keys[:, 0].tolist(), None
    if len(set(theirs)) > 1:
        values = measure(theirs, np.eye(len(classes))[own], resample_patients(patients, 0))[0]["kappa"]
        value, low, high = interval(values)
        if same == len(rows):  # every resample agrees too, so take the exact binomial bound
            by_luck = float(((np.bincount(own) / len(rows)) ** 2).sum())
            low = max(-1.0, (0.025 ** (1 / len(set(patients))) - by_luck) / (1 - by_luck))
        kappa = value, low, high
    return Agreement(reader, other, len(rows), same, kappa)
