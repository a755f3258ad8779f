"""What tissue area, colour, scanner and site alone tell of the label, and whether the model adds to it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import logit

from napari_emmil.arrays import Floats, Ints
from napari_emmil.cohort.cohort import Cohort
from napari_emmil.cohort.splits import patient_folds, patients_per_class
from napari_emmil.mil.fusion.regression_fit import USUAL_INVERSE_PENALTY, LabelledBags, validate
from napari_emmil.mil.measures.ranking import auroc, by_group, gain, gain_over_chance
from napari_emmil.model.record import Confound
from napari_emmil.text import column_key, text_key

_SITE_COLUMNS = ("site", "hospital", "centre", "center", "institution", "laboratory", "lab")
_FOLDS = 5
_ALIKE_IN_AREA = 1.25
_TELLS, _GIVES_AWAY, _ADDS = 0.2, 0.45, 0.1  # AUROC above chance
_TELLS_Z, _ADDS_Z = 2.3, 2.0


def site_cells(cohort: Cohort, column: str | None) -> list[str] | None:
    """Each slide's site: from that column, or else from one with a usual name."""
    headings = set(map(column_key, cohort.entries[0].columns))
    column = column or next((name for name in _SITE_COLUMNS if name in headings), None)
    return cohort.column(column) if column else None


def find_confounds(
    cohort: Cohort,
    site_column: str | None,
    areas: Sequence[float],
    colours: Sequence[tuple[float, float, float] | None],
    probabilities: Floats,
) -> tuple[Confound, ...]:
    """`probabilities` are the model's held-out ones, as (slides, the cohort's classes).

    The model adds to area, scanner or site if it tells the classes apart among slides that are alike in it.
    """
    counts = patients_per_class(cohort.labels, cohort.patients)
    classes = [name for name in cohort.classes if counts[name] > 1]
    if len(classes) < 2:
        return ()
    rows = [row for row, label in enumerate(cohort.labels) if label in classes]
    scores = logit(probabilities.clip(1e-12, 1 - 1e-12))[
        np.ix_(rows, list(map(cohort.classes.index, classes)))
    ]
    cohort, size = cohort.subset(rows), np.log(areas)[rows]
    labels, patients = np.array([classes.index(label) for label in cohort.labels]), cohort.patients
    folds = patient_folds(labels.tolist(), patients, min(_FOLDS, *(counts[name] for name in classes)), 0)
    bags = LabelledBags(labels, patients, folds)

    centred = size - np.median(size)
    tests: dict[Any, tuple[Floats, Ints | None]] = {
        "tissue area": (
            np.column_stack([centred, centred**2]),
            np.rint(centred / np.log(_ALIKE_IN_AREA)).astype(int),
        )
    }
    if all(colours):
        tests["mean colour"] = (np.array(colours)[rows], None)
    # Scanners of one make differ in their exact scale.
    pairs = zip(cohort.column("scanner"), cohort.entries, strict=True)
    scanners = [f"{name} {entry.file_mpp or 0:.2g}" for name, entry in pairs]
    for name, cells in (("scanner", scanners), ("site", site_cells(cohort, site_column))):
        if cells:
            codes = np.unique(list(map(text_key, cells)), return_inverse=True)[1]
            shared = np.flatnonzero(np.bincount(codes) > 1)
            tests[name] = ((codes[:, None] == shared).astype(float), codes)
    return tuple(_test(name, *test, bags, scores, classes) for name, test in tests.items())


def _test(
    name: Any, features: Floats, strata: Ints | None, bags: LabelledBags, scores: Floats, classes: list[str]
) -> Confound:
    alone = np.zeros_like(scores)
    if features.size and np.ptp(features, axis=0).any():
        alone = logit(validate(features, bags, [USUAL_INVERSE_PENALTY]).probabilities.clip(1e-12, 1 - 1e-12))
    cases = zip(bags.patients, bags.labels.tolist(), bags.labels if strata is None else strata, strict=True)
    first, means = by_group(list(cases), np.hstack([alone, scores]))
    by_class = zip(np.eye(len(classes), dtype=bool)[bags.labels[first]].T, *np.split(means.T, 2), strict=True)
    told, own, adds = [], [], []
    for positive, without, model in by_class:
        told.append(gain_over_chance(positive, without))
        own.append(auroc(positive, model))
        more = (
            gain(positive, model, without)
            if strata is None
            else gain_over_chance(positive, model, strata[first])
        )
        adds.append(more.z >= _ADDS_Z and (strata is None or more.size >= _ADDS))
    # Beside classes that the model does tell apart, only one that is given away outright is in doubt.
    least = _GIVES_AWAY if any(adds) else _TELLS
    explains = (
        label
        for label, tells, added in zip(classes, told, adds, strict=True)
        if tells.size >= least and tells.z >= _TELLS_Z and not added
    )
    # Cross-validation scores what tells nothing below chance, which would read as a finding.
    mean = 0.5 + max(float(np.mean([each.size for each in told])), 0)
    return Confound(name=name, auroc=mean, model_auroc=np.mean(own), explains=tuple(explains))
