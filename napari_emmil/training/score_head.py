"""The slide regression of an ordered target, in the form that every other part reads."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from napari_emmil.arrays import Floats
from napari_emmil.cohort.cohort import Cohort
from napari_emmil.mil.fusion.regression import Regression
from napari_emmil.mil.fusion.regression_fit import Validation
from napari_emmil.mil.fusion.score_fit import (
    Line,
    Outcomes,
    fit_line,
    fit_link,
    positions,
    validate_score,
)
from napari_emmil.model.scale import Scale
from napari_emmil.training.data import TrainingData


@dataclass(frozen=True, eq=False)
class ScoreHead:
    choice: tuple[str, ...]
    regression: Regression
    validation: Validation
    scale: Scale


def fit_score_head(data: TrainingData, tables: Mapping[tuple[str, ...], Floats]) -> ScoreHead:
    """On the held-out slides, over the best of the `tables` of evidence."""
    examples, outcome = data.examples, data.cohort.outcome
    assert outcome
    outcomes = outcomes_of(data.cohort.subset(data.ensemble.held))
    tried = {choice: validate_score(table, outcomes, examples.folds) for choice, table in tables.items()}
    choice = min(tried, key=lambda each: tried[each].loss)
    penalty, lines, scores, _ = tried[choice]
    slope, offsets = fit_link(scores, examples)
    rises = slope * positions(len(offsets))

    def regression(line: Line) -> Regression:
        coefficients = tuple(map(tuple, np.outer(line.coefficients, rises).tolist()))
        return Regression(tuple(line.centre.tolist()), coefficients, tuple(offsets + line.intercept * rises))

    horizon = None
    shares = np.bincount(examples.labels, outcomes.weights).cumsum()[:-1] / outcomes.weights.sum()
    if follow_up := outcomes.follow_up:
        shares = np.array([0.5])
        row = np.argsort(follow_up.times)[len(scores) // 2]
        horizon = (follow_up.times[row], follow_up.hazard(scores)[row])
    spare = np.ptp(scores) / 2
    scale = Scale(
        kind=outcome.kind,
        columns=outcome.columns,
        slope=slope,
        offset=offsets[-1] - offsets[0],
        cuts=outcomes.quantiles(scores, shares).tolist(),
        reach=(scores.min() - spare, scores.max() + spare),
        has_skill=bool(lines) and outcomes.is_foretold(scores),
        margin=outcomes.margin(scores) if lines and outcome.kind == "number" else None,
        horizon=horizon,
    )
    logits = offsets + np.outer(scores, rises)
    validation = Validation(examples, 1 / penalty, 1.0, tuple(map(regression, lines)), logits)
    return ScoreHead(choice, regression(fit_line(tables[choice], outcomes, penalty)), validation, scale)


def outcomes_of(cohort: Cohort) -> Outcomes:
    known = [entry.outcome for entry in cohort.entries if entry.outcome]
    events = np.array([bool(each.event) for each in known]) if known[0].kind == "survival" else None
    return Outcomes(np.array([each.value for each in known], float), events, cohort.patients)
