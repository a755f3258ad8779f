"""Which patients each fold tests, and its answers. What cannot work is refused before any slide is read."""

from napari_emmil.cohort.cohort import Cohort
from napari_emmil.cohort.splits import (
    column_folds,
    patient_folds,
    patients_per_class,
    require_enough_patients,
)
from napari_emmil.errors import CohortError
from napari_emmil.model.record import Model
from napari_emmil.prediction.batch import Prediction
from napari_emmil.settings import EvaluateOptions
from napari_emmil.store.records import Record
from napari_emmil.text import listing
from napari_emmil.training.check import LEAST_PATIENTS

Scores = dict[str, tuple[float, ...]]
"""One slide's probabilities, by the name of the variant that gave them."""


class FoldResult(Record):
    """One model, and what it said of the slides that tested it. The keys are slide ids."""

    name: str
    model: Model
    predictions: dict[str, Prediction]
    variants: dict[str, Scores]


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
    count = options.test_folds or len(names)
    if count > len(names):
        raise CohortError(f"--test-folds is {count}, but there are only {len(names)} folds.")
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
