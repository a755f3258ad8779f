"""A model's answer for one slide, with the terms that add up to it."""

from typing import Literal

from napari_emmil.store.records import Record

Role = Literal["trained on", "held out", "new"]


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

    @property
    def uncertain(self) -> bool:
        return len(self.plausible) != 1 or bool(self.doubts)

    @property
    def confidence(self) -> float:
        return max(self.probabilities)
