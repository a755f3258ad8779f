"""A model's answer for one slide, with the terms that add up to it."""

from typing import Literal

from napari_emmil.cohort.cohort import OrderedKind
from napari_emmil.store.records import Record

Role = Literal["trained on", "held out", "new"]


class Score(Record):
    """An ordered target's answer: a grade's place from 1, a number, or the log of a hazard ratio."""

    kind: OrderedKind
    value: float
    interval: tuple[float, float] | None
    """A number's 90% conformal interval."""
    confidence: float
    """The probability of the class that the value falls in, which need not be the highest."""

    @property
    def is_value(self) -> bool:
        """Whether the value is the answer, and the classes are only its groups, low and high."""
        return self.kind != "ordinal"


class Answer(Record):
    """The slide regression's answer. Sequences by class follow `Model.classes`."""

    prediction: str
    probabilities: tuple[float, ...]
    plausible: tuple[str, ...]
    """The conformal set."""
    unfamiliar: bool
    role: Role
    out_of_fold: bool
    """True when a training slide was predicted by models that never saw its patient."""
    features: tuple[float | None, ...]
    """The value of each of `Model.features`; None for a missing covariate."""
    terms: tuple[tuple[float, ...], ...]
    """(features, classes). With `intercept` they sum to the logits of `probabilities`."""
    intercept: tuple[float, ...]
    doubts: tuple[str, ...] = ()
    """Whatever else makes it uncertain, in sentences."""
    score: Score | None = None

    @property
    def uncertain(self) -> bool:
        return len(self.plausible) != 1 or bool(self.doubts)

    @property
    def confidence(self) -> float:
        return self.score.confidence if self.score else max(self.probabilities)
