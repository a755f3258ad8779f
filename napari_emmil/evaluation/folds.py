"""Which patients each fold tests, and its answers. What cannot work is refused before any slide is read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import GroupKFold

from napari_emmil.arrays import Ints
from napari_emmil.cohort.cohort import Cohort
from napari_emmil.cohort.splits import (
    column_folds,
    patient_folds,
    patients_per_class,
    require_enough_patients,
)
from napari_emmil.errors import CohortError
from napari_emmil.model.record import Model, TrainingSlide
from napari_emmil.prediction.batch import Prediction
from napari_emmil.settings import EvaluateOptions
from napari_emmil.store.records import Record
from napari_emmil.text import listing, text_key
from napari_emmil.training.preparation.check import LEAST_PATIENTS

Scores = dict[str, tuple[float, ...]]
"""One slide's probabilities, by the name of the variant that gave them."""


class TrainingAnswer(NamedTuple):
    """A training slide's out-of-fold answer. The patient is only numbered."""

    patient: int
    label: str
    probabilities: tuple[float, ...]


def training_answers(slides: Sequence[TrainingSlide]) -> tuple[TrainingAnswer, ...]:
    numbers = {name: number for number, name in enumerate({each.patient: None for each in slides})}
    return tuple(
        TrainingAnswer(numbers[s.patient], s.label, s.probabilities) for s in slides if s.probabilities
    )


class FoldResult(Record):
    """One model, and what it said of the slides that tested it. The keys are slide ids."""

    name: str
    model: Model
    predictions: dict[str, Prediction]
    variants: dict[str, Scores]
    training: tuple[TrainingAnswer, ...] = ()


def plan_folds(cohort: Cohort, options: EvaluateOptions, seed: int) -> tuple[dict[str, set[str]], str]:
    """The ids of the slides that each fold tests, by its name; and the protocol in a sentence."""
    if options.fold_column:
        if "folds" in options.model_fields_set:
            raise CohortError("--fold-column gives the folds, so leave out --folds.")
        numbers, names = column_folds(cohort, options.fold_column)
        protocol = f"Cross-validation over the {len(names)} values of the column '{options.fold_column}'"
    else:
        require_enough_patients(cohort.labels, cohort.patients, options.folds)
        numbers = patient_folds(cohort.labels, cohort.patients, options.folds, seed)
        names = [str(number + 1) for number in range(options.folds)]
        protocol = f"{options.folds}-fold cross-validation, grouped by patient and stratified by class"
    if (options.test_folds or 0) > len(names):
        raise CohortError(f"--test-folds is {options.test_folds}, but there are only {len(names)} folds.")
    return _plan(cohort, numbers, names, options.test_folds or len(names), protocol)


def plan_site_folds(cohort: Cohort, column: str, options: EvaluateOptions) -> tuple[dict[str, set[str]], str]:
    """As `plan_folds`, with whole sites in each fold. Sites that share a patient stay together."""
    sites = np.unique(list(map(text_key, cohort.column(column))), return_inverse=True)[1]
    patients = np.unique(cohort.patients, return_inverse=True)[1]
    seen_at = coo_array((np.ones(len(sites)), (sites, patients)))
    count, groups = connected_components(seen_at @ seen_at.T)
    if count < 2:
        raise CohortError(f"'{column}' has no two sites without a patient in common.")
    numbers, count = np.zeros(len(sites), int), min(count, options.folds)
    for number, (_, tested) in enumerate(GroupKFold(count).split(sites, groups=groups[sites])):
        numbers[tested] = number
    protocol = f"{count}-fold cross-validation with whole sites ('{column}') held out"
    names = [str(number + 1) for number in range(count)]
    return _plan(cohort, numbers, names, options.test_folds or count, protocol)


def _plan(
    cohort: Cohort, numbers: Ints, names: Sequence[str], count: int, protocol: str
) -> tuple[dict[str, set[str]], str]:
    plan = {}
    for number, name in enumerate(names[:count]):
        require_trainable(cohort.subset((numbers != number).nonzero()[0]), name)
        plan[name] = {entry.slide_id for entry in cohort.subset((numbers == number).nonzero()[0]).entries}
    partly = f". Folds tested: {listing(plan)}" if count < len(names) else ""
    return plan, f"{protocol}{partly}."


def require_trainable(rest: Cohort, fold: str, also_without: str = "") -> None:
    left = patients_per_class(rest.labels, rest.patients)
    if small := [f"'{name}' has {left[name]}" for name in rest.classes if left[name] < LEAST_PATIENTS]:
        raise CohortError(
            f"Training needs {LEAST_PATIENTS} patients of each class, but without fold {fold}{also_without}, "
            f"{', '.join(small)}. Add patients, use other folds, merge classes (--merge) or leave one out "
            "(--leave-out)."
        )
