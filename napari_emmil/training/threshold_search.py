"""Choosing P1 and P2 by cross-validation over the training patients."""

import numpy as np

from napari_emmil.mil.ensemble import Ensemble
from napari_emmil.mil.fusion.regression_fit import USUAL_INVERSE_PENALTY, validate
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
_STAGE = "Choosing P1 and P2"


def choose_selection(data: TrainingData) -> tuple[Selection, tuple[Trial, ...]]:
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
        return candidates[0], ()

    ensemble = _thinned(data)
    data.report(Progress(_STAGE, 0, len(candidates)))
    first = next(ensemble.stages(candidates[0], 0))
    results = []
    for done, selection in enumerate(candidates):
        last = first
        for last in ensemble.stages(selection, settings.rounds, first):
            data.report(Progress(_STAGE, done + last.index / settings.rounds, len(candidates)))
        evidence = data.evidence(
            data.with_focus(data.method.map_evidence), ensemble.held_out(last), ensemble.bags
        )
        features = np.stack([each.vector for each in evidence])
        results.append(validate(features, data.examples, [USUAL_INVERSE_PENALTY]))
    best = min(results, key=lambda result: result.log_loss)
    pairs = list(zip(candidates, results, strict=True))
    tied = [each for each, result in pairs if result.log_loss <= best.log_loss + result.standard_error(best)]
    trials = (
        Trial(p1=each.p1, p2=each.p2, log_loss=result.log_loss, standard_error=result.standard_error())
        for each, result in pairs
    )
    return tied[-1], tuple(trials)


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
