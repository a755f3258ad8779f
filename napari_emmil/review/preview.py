"""One slide's map as its own marks and the look-alikes of all marks would change it. No answer reads this."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from napari_emmil.arrays import Floats, Ints, Mask
from napari_emmil.mil.look_alikes import Pool
from napari_emmil.model.result import SlideResult
from napari_emmil.review.reach import MarkedCohort, Tissue
from napari_emmil.review.training_tissue import Source
from napari_emmil.slides.geometry import Grid
from napari_emmil.slides.tissue.quality import Quality
from napari_emmil.study.reviews import Kind
from napari_emmil.training.rules import Effect, Learnt, Statement


@dataclass(frozen=True, eq=False)
class Preview:
    grid: Grid
    cells: Ints
    probabilities: Floats
    """(n, patch classes). They add up to less than 1 in a class that the run does not know yet."""
    ruled_out: Mask
    """The look-alikes that would give no evidence."""


def preview_of(cohort: MarkedCohort, learnt: Learnt, source: Source, result: SlideResult) -> Preview | None:
    """None if no new mark bears on the slide."""
    if cohort.is_as_trained(source.slide_id):
        return None
    classes, tissue = cohort.run.model.patch_classes, Tissue.of(result)
    slide = cohort.marked(source, tissue, cohort.marks(source))
    probabilities, ruled = tissue.probabilities.copy(), np.zeros(len(tissue.cells), bool)
    if learnt.rules:
        pool = Pool.of([tissue.cells], [tissue.descriptors], [slide.label])
    for rule in learnt.rules:
        scores = np.max([pool.scores(each) for each in rule.detectors], axis=0)
        where = (scores > 0) & ~slide.denies(rule.statement)
        if rule.effect is Effect.RULES_OUT:
            ruled |= where
        elif rule.effect is not Effect.TEACHES or source.label in (None, rule.statement.name):
            probabilities[where] = _moved(probabilities[where], rule.statement, classes, expit(scores[where]))
    for statement, where in slide.said.items():
        probabilities[where] = _moved(probabilities[where], statement, classes, np.ones(where.sum()))
    was_ruled = result.quality[*tissue.cells.T] == Quality.RULED_OUT
    if not (cohort.run.training and cohort.study.folder):  # the marks behind its rules are not here
        ruled |= was_ruled
    probabilities[ruled] = 0
    if (
        not slide.said
        and (ruled == was_ruled).all()
        and (probabilities == tissue.probabilities)[~ruled].all()
    ):
        return None
    return Preview(result.grid, tissue.cells, probabilities, ruled)


def _moved(probabilities: Floats, statement: Statement, classes: tuple[str, ...], how_far: Floats) -> Floats:
    """Part of the way to what the statement says."""
    named = np.array([name == statement.name for name in classes])
    goal: Floats = np.broadcast_to(named, probabilities.shape).astype(np.float32)
    if statement.kind is Kind.NOT_DISCRIMINATIVE:
        goal = (probabilities + 1e-9) * ~named
        goal /= goal.sum(axis=1, keepdims=True)
    return np.asarray(probabilities + how_far[:, None] * (goal - probabilities))
