"""Folds that never part a patient's slides."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from napari_emmil.arrays import Ints
from napari_emmil.cohort.cohort import Cohort
from napari_emmil.errors import CohortError
from napari_emmil.text import listing, spellings, text_key


def patient_folds(
    labels: Sequence[Hashable],
    patients: Sequence[str],
    folds: int,
    seed: int,
    earlier: Mapping[str, int] | None = None,
) -> Ints:
    """The fold of each slide. Each class's patients are spread evenly, whatever the order of the rows.

    A patient stays in their `earlier` fold, unless another fold would then lack their class.
    scikit-learn's StratifiedGroupKFold balances slides, but classes are weighed and calibrated by patient.
    """
    classes_of = _classes_by_patient(labels, patients)
    size = patients_per_class(labels, patients)
    rarest_first = {
        patient: sorted(classes, key=lambda name: (size[name], name))
        for patient, classes in classes_of.items()
    }
    names = sorted(classes_of)
    shuffled = [names[index] for index in np.random.default_rng(seed).permutation(len(names))]
    # Rare classes and patients of several classes go first, while there is still room to place them well.
    shuffled.sort(key=lambda patient: (size[rarest_first[patient][0]], -len(rarest_first[patient])))

    fold_of = {name: earlier[name] for name in shuffled if earlier and earlier.get(name) in range(folds)}
    for name in sorted(size):
        staying = [patient for patient in fold_of if name in classes_of[patient]]
        first_in_fold = {fold_of[patient]: patient for patient in reversed(staying)}
        spare = [patient for patient in staying if first_in_fold[fold_of[patient]] != patient]
        lacking = folds - len(first_in_fold) - (size[name] - len(staying))
        for patient in spare[: max(lacking, 0)]:
            del fold_of[patient]
    placed = Counter((fold, name) for patient, fold in fold_of.items() for name in classes_of[patient])
    filled = [list(fold_of.values()).count(fold) for fold in range(folds)]
    for patient in [name for name in shuffled if name not in fold_of]:
        classes = rarest_first[patient]
        *_, fold = min(
            ([placed[fold, name] for name in classes], filled[fold], fold) for fold in range(folds)
        )
        placed.update((fold, name) for name in classes)
        filled[fold] += 1
        fold_of[patient] = fold
    return np.array([fold_of[patient] for patient in patients], dtype=np.int64)


def column_folds(cohort: Cohort, column: str) -> tuple[Ints, list[str]]:
    """The fold of each slide and the folds' names, from a column such as `fold` or `site`."""
    cells = cohort.column(column)
    keys = [text_key(cell) for cell in cells]
    if empty := sorted({entry.row for entry, key in zip(cohort.entries, keys, strict=True) if not key}):
        raise CohortError(f"The column '{column}' is empty in rows {listing(empty)}. Give each slide a fold.")
    spanning = [
        patient for patient, found in _classes_by_patient(keys, cohort.patients).items() if len(found) > 1
    ]
    if spanning:
        raise CohortError(
            f"The column '{column}' puts a patient in more than one fold ({listing(sorted(spanning))}), "
            "so they would be tested after being trained on. Keep each patient in one fold."
        )
    names = dict(sorted(spellings(cells).items()))
    if len(names) < 2:
        raise CohortError(f"The column '{column}' has only one value. Folds need at least two.")
    number = {key: index for index, key in enumerate(names)}
    return np.array([number[key] for key in keys], dtype=np.int64), list(names.values())


def patients_per_class(labels: Sequence[Hashable], patients: Sequence[str]) -> Counter[str]:
    return Counter(name for classes in _classes_by_patient(labels, patients).values() for name in classes)


def require_enough_patients(labels: Sequence[Hashable], patients: Sequence[str], folds: int) -> None:
    """Refuse, by name, any class that cannot have a patient in each fold."""
    counts = sorted(patients_per_class(labels, patients).items())
    if small := [f"'{name}' has {count}" for name, count in counts if count < folds]:
        raise CohortError(
            f"Each class needs at least {folds} patients, one for each fold, but {', '.join(small)}. "
            "Add patients, merge classes (--merge) or leave one out (--leave-out)."
        )


def _classes_by_patient(labels: Sequence[Hashable], patients: Sequence[str]) -> dict[str, set[str]]:
    classes = defaultdict(set)
    for label, patient in zip(labels, patients, strict=True):
        classes[patient].add(str(label))
    return classes
