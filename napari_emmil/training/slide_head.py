"""Fitting what turns a slide's maps into its answer: the choice of evidence, and the regression over it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from napari_emmil.arrays import Floats
from napari_emmil.cohort.covariates import Covariate
from napari_emmil.mil.fusion.foci import SURE
from napari_emmil.mil.fusion.regression import Feature, Floor, Regression
from napari_emmil.mil.fusion.regression_fit import INVERSE_PENALTIES, Validation, final_regression, validate
from napari_emmil.model.scale import Scale
from napari_emmil.training.background import PATIENTS_TO_CHOOSE
from napari_emmil.training.data import TrainingData
from napari_emmil.training.score_head import fit_score_head

_FOCUS_SLOPE = 1.5
_PATIENTS_SQUARED = 300  # C may reach 0.3 with 10 patients a class, and 3 with 30


@dataclass(frozen=True, eq=False)
class SlideModel:
    evidence: tuple[str, ...]
    covariates: tuple[Covariate, ...]
    features: tuple[Feature, ...]
    regression: Regression
    validation: Validation
    scale: Scale | None = None


def evidence_choices(data: TrainingData) -> tuple[tuple[str, ...], ...]:
    if data.settings.evidence:
        return (data.settings.evidence,)
    choices = tuple(data.with_focus(choice) for choice in data.method.evidence_choices)
    if data.cohort.outcome:  # every patient teaches the one score, however rare their grade
        return choices if sum(data.patients_by_class) >= 2 * PATIENTS_TO_CHOOSE else choices[-1:]
    return choices if min(data.patients_by_class) >= PATIENTS_TO_CHOOSE else choices[-1:]


def fit_slide_model(
    data: TrainingData,
    held_out: Sequence[Floats],
    choices: Sequence[tuple[str, ...]],
    covariate_names: Sequence[str],
) -> SlideModel:
    """The regression on the held-out slides, over the best of `choices` and the covariates."""
    vectors = []
    features: tuple[Feature, ...] = ()
    for evidence in data.evidence({block for choice in choices for block in choice}, held_out):
        vectors.append(evidence.vector)
        features = evidence.features
    cohort = data.cohort
    covariates = tuple(Covariate.from_cells(name, cohort.column(name)) for name in covariate_names)
    features += tuple(Feature("covariates", term) for each in covariates for term in each.terms)
    encoded = [each.encode(cohort.column(each.name))[data.ensemble.held] for each in covariates]
    table = np.hstack([np.stack(vectors), *encoded])

    read = {c: [i for i, each in enumerate(features) if each.block in (*c, "covariates")] for c in choices}
    if cohort.outcome:
        head = fit_score_head(data, {choice: table[:, columns] for choice, columns in read.items()})
        features = tuple(features[i] for i in read[head.choice])
        return SlideModel(head.choice, covariates, features, head.regression, head.validation, head.scale)
    tried = {
        choice: validate_evidence(data, table[:, columns], [features[i] for i in columns])
        for choice, columns in read.items()
    }
    choice, validation = min(tried.items(), key=lambda each: each[1].log_loss)
    table, features = table[:, read[choice]], tuple(features[i] for i in read[choice])
    floors = _floors(data, features)
    regression = replace(final_regression(table, validation), floors=floors)
    return SlideModel(choice, covariates, features, regression, validation.with_floors(table, floors))


def validate_evidence(data: TrainingData, table: Floats, features: Sequence[Feature]) -> Validation:
    """The fewer the patients, the closer the regression stays to an equal vote for each feature."""
    if all(each.block in ("histogram", "covariates") for each in features):  # the paper's regression
        return validate(table, data.examples)
    votes = np.array([[each.subject == name for name in data.target.classes] for each in features], float)
    weakest = max(min(data.patients_by_class) ** 2 / _PATIENTS_SQUARED, INVERSE_PENALTIES[0])
    return validate(table, data.examples, [each for each in INVERSE_PENALTIES if each <= weakest], votes)


def _floors(data: TrainingData, features: Sequence[Feature]) -> tuple[Floor, ...]:
    """A regression fitted on large lesions would let a slide's many normal locations outvote a small one."""
    target = data.target
    columns = [column for column, feature in enumerate(features) if feature.block == "focus"]
    floors = []
    for column, label in zip(columns, target.lesions, strict=False):
        rivals = target.rivals(label)
        ceiling = float(np.log(1 + sum(data.patients_by_class[rival] for rival in rivals)))
        floors.append(Floor(column, label, rivals, SURE, _FOCUS_SLOPE, ceiling))
    return tuple(floors)
