"""Paired differences between evaluations, on the slides that they share."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from napari_emmil.arrays import Floats, PathLike
from napari_emmil.errors import EmmilError
from napari_emmil.evaluation.record import Comparison, Evaluation, Item, Scoring, ValueItem, read_evaluation
from napari_emmil.evaluation.report.wording import main_measures
from napari_emmil.evaluation.scoring import figures_of, measure_items
from napari_emmil.evaluation.value_scoring import measure_values
from napari_emmil.mil.measures import metrics
from napari_emmil.slides.files import distinct_names
from napari_emmil.text import counted, folded, text_key

_Answered = Item | ValueItem
WITHIN_FOLDS = "auroc_within_folds"


def compare(*evaluations: PathLike) -> list[Comparison]:
    """Each further evaluation's folder against the first."""
    folders = list(dict.fromkeys(Path(each).absolute() for each in evaluations))
    if len(folders) < 2:
        raise EmmilError("Give the folders of two different evaluations or more.")
    (first, reference), *others = zip(distinct_names(folders), map(read_evaluation, folders), strict=True)
    return [paired(reference, other, (first, name)) for name, other in others]


def paired(
    reference: Evaluation, other: Evaluation, names: tuple[str, str], *, within_folds: bool = False
) -> Comparison:
    """Both are scored on the same resampled patients. Survival counts by patient, and the rest by slide."""
    if (one := _target(reference)) != (two := _target(other)):
        raise EmmilError(
            f"{names[0]} is of {one}, and {names[1]} of {two}. Compare evaluations of the same target."
        )
    shared = list(_shared(reference, other))
    pairs = [(a, b) for a, b in shared if _truth(reference, a) == _truth(other, b)]
    if not pairs:
        raise EmmilError(
            f"{names[0]} and {names[1]} share no slide with an answer and the same label. Evaluate both on "
            "one table."
        )
    patient_of = _patients(reference)
    weights = metrics.resample_patients([patient_of[a.slides[0]] for a, _ in pairs], 0)
    sides = zip((reference, other), zip(*pairs, strict=True), strict=True)
    before, after = (_measures(*side, weights, within_folds) for side in sides)
    scoring = reference.shown[0]
    shown = [name for name in (*main_measures(scoring), WITHIN_FOLDS) if name in before and name in after]
    notes = []
    if relabelled := len(shared) - len(pairs):
        notes.append(f"Left out, as their labels differ: {counted(relabelled, scoring.level)}.")
    if apart := len(_answered(reference)) + len(_answered(other)) - 2 * len(shared):
        notes.append(f"Left out, as only one has an answer: {counted(apart, scoring.level)}.")
    return Comparison(
        names=names,
        level=scoring.level,
        count=len(pairs),
        reference=figures_of({name: before[name] for name in shown}),
        figures=figures_of({name: after[name] for name in shown}),
        differences=figures_of({name: after[name] - before[name] for name in shown}),
        note=" ".join(notes),
    )


def _target(evaluation: Evaluation) -> str:
    if not isinstance(scoring := evaluation.shown[0], Scoring):
        return {"number": "a number", "survival": "survival"}[scoring.kind]
    return f"the classes {', '.join(sorted(map(text_key, scoring.classes)))}"


def _answered(evaluation: Evaluation) -> Sequence[_Answered]:
    if isinstance(scoring := evaluation.shown[0], Scoring):
        return [item for item in scoring.items if item.probabilities]
    return scoring.answered


def _truth(evaluation: Evaluation, item: _Answered) -> object:
    if isinstance(item, ValueItem):
        return item.truth, item.event
    return text_key(evaluation.scorings[0].classes[item.label])


def _shared(reference: Evaluation, other: Evaluation) -> Iterator[tuple[_Answered, _Answered]]:
    """By content or else by name, since two encoders' files of one slide differ."""
    ids = {each.slide_id for each in reference.slides} & {each.slide_id for each in other.slides}

    def keyed(evaluation: Evaluation) -> dict[str, _Answered]:
        def key(item: _Answered) -> str:
            if evaluation.shown[0].level == "patient":
                return text_key(item.name)
            slide = evaluation.slides[item.slides[0]]
            return slide.slide_id if slide.slide_id in ids else folded(Path(slide.name).stem)

        items = _answered(evaluation)
        counts = Counter(keys := list(map(key, items)))
        return {name: item for name, item in zip(keys, items, strict=True) if counts[name] == 1}

    theirs = keyed(other)
    return ((item, theirs[name]) for name, item in keyed(reference).items() if name in theirs)


def _patients(evaluation: Evaluation) -> list[str]:
    """Of each slide. Where it was not recorded, the scoring by patient tells."""
    by_patient = [each for each in evaluation.scorings if each.level == "patient"]
    known = {row: item.name for each in by_patient for item in each.items for row in item.slides}
    return [slide.patient or known.get(row, slide.name) for row, slide in enumerate(evaluation.slides)]


def _measures(
    evaluation: Evaluation, answered: Sequence[_Answered], weights: Floats, within_folds: bool
) -> dict[str, Floats]:
    if not (items := [each for each in answered if isinstance(each, Item)]):
        return measure_values([each for each in answered if isinstance(each, ValueItem)], weights)
    found = measure_items(items, weights)[0]
    if within_folds:
        folds = np.array([evaluation.slides[item.slides[0]].fold for item in items])
        by_fold = []
        for rows in (np.flatnonzero(folds == fold) for fold in np.unique(folds)):
            with np.errstate(invalid="ignore"):  # a resample may hold none of a small fold
                by_fold.append(measure_items([items[row] for row in rows], weights[rows])[0]["auroc"])
        found[WITHIN_FOLDS] = metrics.mean_of_known(np.stack(by_fold))
    return found
