"""Fitting what turns a slide's maps into its answer: the extra evidence, and the regression over it."""

from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from napari_emmil.arrays import Arrays, Floats
from napari_emmil.cohort.covariates import Covariate
from napari_emmil.mil.fusion.foci import SURE
from napari_emmil.mil.fusion.regression import Feature, Floor, Regression
from napari_emmil.mil.fusion.regression_fit import Validation, final_regression, validate
from napari_emmil.mil.heads import fit_softmax
from napari_emmil.model.scale import Scale
from napari_emmil.nets.attention import fit_attention
from napari_emmil.nets.device import choose_device
from napari_emmil.nets.streams import run_streams
from napari_emmil.progress import Progress
from napari_emmil.store.files import prefixed
from napari_emmil.training.background import PATIENTS_TO_CHOOSE
from napari_emmil.training.data import TrainingData
from napari_emmil.training.score_head import fit_score_head, pooled_heads

_FOCUS_SLOPE = 1.5
_POOLED_PENALTY = 5.0
_POOLED_STEPS = 50
_STAGE = "Fitting attention"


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
        return choices if sum(data.patients_by_class) >= 2 * PATIENTS_TO_CHOOSE else choices[:1]
    return choices if min(data.patients_by_class) >= PATIENTS_TO_CHOOSE else choices[:1]


def fit_slide_scorers(data: TrainingData, blocks: Collection[str]) -> Arrays:
    """Each member's pooled head and attention module. Neither depends on EM."""
    if {"pooled", "attention"}.isdisjoint(blocks):
        return {}

    def fit_member(member: int) -> Arrays:
        bags, weights = data.ensemble.trained_by(member), {}
        typical = {bag.key: data.typical_features(bag) for bag in bags}
        labels = np.array([bag.label for bag in bags])
        cohort = data.cohort.subset(np.flatnonzero(data.ensemble.folds != member))
        shares = data.target.shares(cohort.labels, cohort.patients)
        means = np.stack([typical[bag.key].mean(axis=1) for bag in bags], axis=1)
        if "pooled" in blocks and cohort.outcome:
            weights["pooled"] = pooled_heads(means, cohort)
        elif "pooled" in blocks:
            start = np.zeros((means.shape[2] + 1, len(data.target.classes)))
            penalties = _POOLED_PENALTY / len(bags) * (means.var(axis=1).mean(axis=1) + 1e-6)
            weights["pooled"] = np.stack(
                [
                    fit_softmax(rows, labels, shares, penalty, start, _POOLED_STEPS)[0]
                    for rows, penalty in zip(means, penalties, strict=True)
                ]
            )
        if "attention" in blocks:
            rng = np.random.default_rng([data.settings.seed, member])
            # Numbered as they first occur, so that the random start does not depend on the classes' names.
            number = np.argsort(list(dict.fromkeys(labels.tolist())))
            module = fit_attention([typical[bag.key][0] for bag in bags], number[labels], shares, rng)
            module |= {name: module[name][number] for name in ("classify", "classify.bias")}
            weights |= prefixed("attention/", module)
        return prefixed(f"{member}/", weights)

    members, found = data.ensemble.members, {}
    data.report(Progress(_STAGE, 0, len(members)))
    with closing(run_streams(fit_member, members, choose_device("cpu"))) as fitted:
        for done, weights in enumerate(fitted, start=1):
            found.update(weights)
            data.report(Progress(_STAGE, done, len(members)))
    return found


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
    tried = [
        (choice, columns, validate(table[:, columns], data.examples)) for choice, columns in read.items()
    ]
    choice, columns, validation = min(tried, key=lambda each: each[2].log_loss)
    table, features = table[:, columns], tuple(features[i] for i in columns)
    floors = _floors(data, features)
    regression = replace(final_regression(table, validation), floors=floors)
    return SlideModel(choice, covariates, features, regression, validation.with_floors(table, floors))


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
