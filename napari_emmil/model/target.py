"""What a model predicts, and all that follows from it: labels for EM, strata, weights and the case rule."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import softmax

from napari_emmil.arrays import Floats, Ints
from napari_emmil.errors import CohortError
from napari_emmil.mil.weights import balanced_shares
from napari_emmil.model.answer import Answer
from napari_emmil.text import listing, spellings, text_key

_USUAL_BACKGROUNDS = ("normal", "benign", "negative")


class AnsweredSlide(Protocol):
    @property
    def answer(self) -> Answer: ...

    @property
    def locations(self) -> int: ...


@dataclass(frozen=True)
class Case:
    """One answer for a patient's slides."""

    prediction: str
    probabilities: tuple[float, ...]
    deciding: int | None
    """Which slide decided, or None where all were pooled."""
    disagree: bool
    """Whether the slides' own predictions differ."""
    uncertain: bool
    unfamiliar: bool
    note: str
    """Why it is uncertain, where no slide's own flag says so."""


@dataclass(frozen=True)
class Classification:
    """Each slide has one of `classes`."""

    classes: tuple[str, ...]
    background: str | None = None
    """The class that means "nothing there"."""

    @property
    def background_index(self) -> int | None:
        return None if self.background is None else self.classes.index(self.background)

    def bag_labels(self, labels: Sequence[str]) -> Ints:
        """The class that EM learns from each slide."""
        return np.array([self.classes.index(label) for label in labels])

    def strata(self, labels: Sequence[str]) -> list[int]:
        """The groups that every fold must have its share of."""
        return [self.classes.index(label) for label in labels]

    def shares(self, labels: Sequence[str], patients: Sequence[str]) -> Floats:
        """Each slide's weight in training."""
        return balanced_shares(self.strata(labels), patients)

    def case(self, slides: Sequence[AnsweredSlide], missing: int = 0) -> Case:
        """From the answered slides of a patient, of whom `missing` more are absent or have no answer.

        With a background class, the most suspicious slide decides. Otherwise the locations are pooled:
        the regression is linear in means over locations, so that weighs each slide's log-odds by area.
        """
        answers = [slide.answer for slide in slides]
        background, deciding = self.background_index, None
        if background is None:
            logits = [np.sum(answer.terms, axis=0) + answer.intercept for answer in answers]
            probabilities = softmax(np.average(logits, axis=0, weights=[each.locations for each in slides]))
        else:
            ranks = [(each.prediction == self.background, each.probabilities[background]) for each in answers]
            deciding = ranks.index(min(ranks))
            probabilities = np.array(answers[deciding].probabilities)
        prediction = self.classes[probabilities.argmax()]
        disagree = len({answer.prediction for answer in answers}) > 1
        positive = deciding is not None and prediction != self.background
        basis = [answers[deciding]] if deciding is not None and positive else answers
        note = f"{missing} of its slides had no answer." if missing else ""
        return Case(
            prediction,
            tuple(probabilities.tolist()),
            deciding,
            disagree,
            uncertain=any(each.uncertain for each in basis) or (not positive and bool(missing or disagree)),
            unfamiliar=any(each.unfamiliar for each in basis),
            note=note,
        )


Target = Classification


def background_class(classes: Sequence[str], choice: str) -> str | None:
    """The class that `choice` names. `auto` takes the first of normal, benign and negative that there is."""
    named = {text_key(name): name for name in classes}
    if choice in classes:
        return choice
    if text_key(choice) == "auto":
        return next((named[usual] for usual in _USUAL_BACKGROUNDS if usual in named), None)
    if text_key(choice) in ("none", ""):
        return None
    if text_key(choice) not in named:
        raise CohortError(
            f"The background class '{choice}' is not one of the table's classes ({listing(classes)}). "
            "Name one of them, or none."
        )
    return named[text_key(choice)]


def with_patch_classes(classes: tuple[str, ...], marked: Iterable[str]) -> tuple[str, ...]:
    """`classes`, then the names in reviewers' marks that are no slide's class."""
    known = set(map(text_key, classes))
    return classes + tuple(name for key, name in sorted(spellings(marked).items()) if key not in known)
