"""How the one score of an ordered target is read: as a grade, a number or a risk."""

import math
from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.special import softmax

from napari_emmil.arrays import Floats
from napari_emmil.cohort.cohort import OrderedKind
from napari_emmil.model.answer import Score
from napari_emmil.store.records import Record

NO_SKILL = "On held-out training patients, this model was not shown to do better than chance."


class Scale(Record):
    """The slide regression gives every class's logit from one score, so the score's terms add up too."""

    kind: OrderedKind
    columns: tuple[str, ...] = Field(min_length=1)
    """The heading of the grade or the number; or those of the time and the event."""
    slope: Annotated[float, Field(gt=0)]
    offset: float
    """The log-odds of the last class against the first are offset + slope × score, at equal prevalence."""
    cuts: tuple[float, ...]
    """The scores at which one class gives way to the next. They keep the shares of the training patients."""
    reach: tuple[float, float]
    """The held-out scores' range, widened by half of it on each side."""
    has_skill: bool
    margin: float | None = None
    """Half a number's 90% conformal interval."""
    horizon: tuple[float, float] | None = None
    """A time, and the cumulative hazard by then at a risk of 0."""

    def value(self, logits: Floats) -> float:
        return float((logits[-1] - logits[0] - self.offset) / self.slope)

    def place(self, logits: Floats) -> int:
        return int(np.searchsorted(self.cuts, self.value(logits)))

    def read(self, logits: Floats, prior: Floats) -> Score:
        value, margin = self.value(logits), self.margin
        return Score(
            kind=self.kind,
            value=value,
            interval=None if margin is None else (value - margin, value + margin),
            confidence=softmax(logits + prior)[self.place(logits)],
        )

    def event_chance(self, risk: float) -> float:
        """By the horizon."""
        assert self.horizon
        return -math.expm1(-self.horizon[1] * math.exp(min(risk, 50)))

    def doubts(self, score: Score) -> Iterator[str]:
        if not self.has_skill:
            yield NO_SKILL
        if self.kind == "number" and score.interval is None:
            yield "Too few training patients were held out to give an interval."
        if not self.reach[0] <= score.value <= self.reach[1]:
            yield "The answer lies far outside those of the training slides."
