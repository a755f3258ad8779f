"""Why the regression prefers its answer to the runner-up, term by term and place by place."""

import math
from dataclasses import dataclass

import numpy as np

from napari_emmil.arrays import Floats, Ints
from napari_emmil.model.answer import Answer
from napari_emmil.model.record import Model
from napari_emmil.model.result import SlideResult
from napari_emmil.slides.geometry import BLOCK_SPAN, Box
from napari_emmil.slides.patches import split_blocks

BLOCK_TITLES = {
    "histogram": "Each class's share of tissue",
    "tails": "The strongest areas",
    "focus": "The strongest focus",
    "pooled": "Overall appearance",
    "attention": "Patches that stand out",
}
BASELINE = "Start: an average slide"
_COVARIATES = "covariates"


@dataclass(frozen=True)
class Term:
    name: str
    log_odds: float
    """Positive favours the winner. For an ordered target, it is in the units of the score."""
    parts: tuple["Term", ...] = ()


@dataclass(frozen=True)
class Explanation:
    winner: int
    runner_up: int
    terms: tuple[Term, ...]
    """The baseline, each block of image evidence, then each covariate."""
    unit: float = 1.0
    """The log-odds in one unit of the terms."""
    digits: int = 2
    """The decimals worth showing."""

    @property
    def log_odds(self) -> float:
        return sum(term.log_odds for term in self.terms)

    def share(self, term: Term) -> float:
        """Its part of all the weight on either side."""
        return abs(term.log_odds) / (sum(abs(each.log_odds) for each in self.terms) or 1)


@dataclass(frozen=True)
class Region:
    box: Box
    cell: tuple[int, int]
    """Its strongest patch."""
    log_odds: float


def explain(model: Model, answer: Answer) -> Explanation:
    winner = model.classes.index(answer.prediction)
    others = (index for index in range(len(model.classes)) if index != winner)
    runner_up = max(others, key=answer.probabilities.__getitem__)
    start, unit, digits = answer.intercept[winner] - answer.intercept[runner_up], 1.0, 2
    if scale := model.scale:
        winner, runner_up, unit = len(model.classes) - 1, 0, scale.slope
        start = scale.value(np.array(answer.intercept) - model.prior)
        digits = max(0, 2 - math.floor(math.log10(float(np.ptp(scale.reach)) or 1)))
    groups: dict[str, list[Term]] = {}
    for feature, terms in zip(model.features, answer.terms, strict=True):
        title = BLOCK_TITLES.get(feature.block, feature.block)
        if feature.block == _COVARIATES:
            names = (each.name for each in model.covariates if feature.name.startswith(each.name))
            title = max(names, key=len, default=feature.name)
        groups.setdefault(title, []).append(Term(feature.name, (terms[winner] - terms[runner_up]) / unit))
    baseline = Term(BASELINE, start)
    blocks = (Term(title, sum(p.log_odds for p in parts), tuple(parts)) for title, parts in groups.items())
    return Explanation(winner, runner_up, (baseline, *blocks), unit, digits)


def cell_log_odds(result: SlideResult, explanation: Explanation) -> Floats:
    """(n,) what each location adds for the winner. They sum to the terms of the image evidence."""
    lead = result.influence[:, explanation.winner] - result.influence[:, explanation.runner_up]
    return lead / explanation.unit


def telling_regions(result: SlideResult, log_odds: Floats, count: int) -> tuple[list[Region], list[Region]]:
    """The blocks of tissue that count most for the winner, and those that count most against it."""
    blocks = split_blocks(result.cells)
    starts = np.cumsum([0, *map(len, blocks[:-1])])
    totals = np.add.reduceat(log_odds[np.concatenate(blocks)].astype(np.float64), starts)

    def strongest(sign: int) -> list[Region]:
        chosen = [index for index in np.argsort(-sign * totals)[:count] if sign * totals[index] > 0]
        return [region(blocks[index], sign, totals[index]) for index in chosen]

    def region(members: Ints, sign: int, total: float) -> Region:
        row, column = result.cells[members[np.argmax(sign * log_odds[members])]].tolist()
        width, height = BLOCK_SPAN * result.grid.cell_width, BLOCK_SPAN * result.grid.cell_height
        box = Box(column // BLOCK_SPAN * width, row // BLOCK_SPAN * height, width, height)
        return Region(box, (row, column), float(total))

    return strongest(1), strongest(-1)
