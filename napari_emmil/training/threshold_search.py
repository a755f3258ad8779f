"""Choosing P1 and P2, or no EM at all, by cross-validation over the training patients."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from napari_emmil.mil.ensemble import Ensemble, Stage
from napari_emmil.mil.fusion.regression_fit import USUAL_INVERSE_PENALTY, Validation, validate
from napari_emmil.mil.outliers import FROM_PERCENTILE
from napari_emmil.mil.thresholds import Selection
from napari_emmil.model.record import Trial
from napari_emmil.progress import Progress
from napari_emmil.settings import PAPER_P1, PAPER_P2
from napari_emmil.slides.sampling import sample_cells
from napari_emmil.training.data import TrainingData

CANDIDATES = (
    (PAPER_P1, PAPER_P2), (30, 30), (50, 50), (70, 50), (70, 70), (80, 80), (90, 80), (90, 90), (95, 95),
)  # fmt: skip
"""(P1, P2), least selective first."""
MOST_LOCATIONS = 100_000
_PROBES = (50, 90)  # if one round at these gains nothing, more rounds and other settings do not either
_SOLVED = 0.95  # the balanced accuracy from which the labels can show no gain
_STAGE = "Choosing how much tissue to learn from"


class Choice(NamedTuple):
    selection: Selection
    rounds: int
    """0 where the search declines EM."""
    trials: tuple[Trial, ...] = ()


def choose_selection(data: TrainingData) -> Choice:
    """What the user set stays. Among the settings that tie with the best, the most selective wins."""
    settings = data.settings
    candidates = list(
        dict.fromkeys(
            Selection(
                p1 if settings.p1 is None else settings.p1,
                p2 if settings.p2 is None else settings.p2,
                settings.sigma,
            )
            for p1, p2 in CANDIDATES + ((FROM_PERCENTILE, FROM_PERCENTILE),) * data.has_large_slides
        )
    )
    if not data.method.searches or settings.rounds == 0 or len(candidates) == 1:
        return Choice(candidates[0], settings.rounds)

    ensemble, no_em = _thinned(data), Selection(0, 0, settings.sigma)

    def tried(selections: Sequence[Selection], rounds: int) -> dict[Selection, Validation]:
        results = {}
        for done, selection in enumerate(selections):
            data.report(Progress(_STAGE, done, len(selections)))
            for last in ensemble.stages(selection, rounds):
                data.report(Progress(_STAGE, done + last.index / (rounds or 1), len(selections)))
            results[selection] = validate_maps(data, ensemble, last)
        return results

    if settings.p1 is not None or settings.p2 is not None:
        results = tried(candidates, settings.rounds)
        return Choice(_most_selective(results), settings.rounds, _trials(results))

    without = tried([no_em], 0)[no_em]
    # A background anchors EM, which then sharpens the maps. Without one it feeds on its own errors.
    is_trusted = data.target.background is not None or without.accuracy >= _SOLVED

    def is_worth_it(result: Validation) -> bool:
        allowed = (2 if is_trusted else -1) * result.standard_error(without)
        return result.log_loss <= without.log_loss + allowed

    results = {} if is_trusted else tried([Selection(p, p, settings.sigma) for p in _PROBES], 1)
    if is_trusted or any(map(is_worth_it, results.values())):
        results = tried(candidates, settings.rounds)
    trials = _trials({no_em: without} | results)
    if worthy := {each: result for each, result in results.items() if is_worth_it(result)}:
        return Choice(_most_selective(worthy), settings.rounds, trials)
    return Choice(candidates[0], 0, trials)


def validate_maps(data: TrainingData, ensemble: Ensemble, stage: Stage) -> Validation:
    """How well the held-out maps of that stage tell their slides' labels."""
    evidence = data.evidence(
        data.with_focus(data.method.map_evidence), ensemble.held_out(stage), ensemble.bags
    )
    return validate(np.stack([each.vector for each in evidence]), data.examples, [USUAL_INVERSE_PENALTY])


def _most_selective(results: Mapping[Selection, Validation]) -> Selection:
    best = min(results.values(), key=lambda result: result.log_loss)
    return [
        each for each, own in results.items() if own.log_loss <= best.log_loss + own.standard_error(best)
    ][-1]


def _trials(results: Mapping[Selection, Validation]) -> tuple[Trial, ...]:
    return tuple(
        Trial(p1=each.p1, p2=each.p2, log_loss=result.log_loss, standard_error=result.standard_error())
        for each, result in results.items()
    )


def _thinned(data: TrainingData) -> Ensemble:
    if sum(len(bag.coords) for bag in data.bags) <= MOST_LOCATIONS:
        return data.ensemble
    each = max(1, MOST_LOCATIONS // len(data.bags))
    bags, features = [], {}
    for bag in data.bags:
        even = np.flatnonzero(bag.typical)[sample_cells(bag.coords[bag.typical], each)[:each]]
        thinned, rows = bag.thinned(even)
        bags.append(thinned)
        features[bag.key] = data.features[bag.key][:, rows]
    return data.ensemble_of(bags, data.ensemble.folds, features)
