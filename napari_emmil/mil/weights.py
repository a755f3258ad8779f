"""Classes weigh equally, then the patients within a class, then a patient's slides."""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from napari_emmil.arrays import Floats


def balanced_shares(labels: Sequence[Hashable], patients: Sequence[str]) -> Floats:
    """Each slide's share of the whole; the shares sum to 1."""
    pairs = list(zip(labels, patients, strict=True))
    slides_of = Counter(pairs)
    patients_in = Counter(label for label, _ in slides_of)
    return np.array([1 / (len(patients_in) * patients_in[pair[0]] * slides_of[pair]) for pair in pairs])


def patient_weights(patients: Sequence[str]) -> Floats:
    """Each slide's share of its patient."""
    slides_of = Counter(patients)
    return np.array([1 / slides_of[patient] for patient in patients])
