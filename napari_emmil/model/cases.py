"""One answer for a patient who has several slides."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from napari_emmil.model.record import Model
from napari_emmil.model.result import Summary


@dataclass(frozen=True)
class Case:
    prediction: str
    probabilities: tuple[float, ...]
    deciding: int | None
    """Which slide decided, or None where all were pooled."""
    disagree: bool
    """Whether the slides' own predictions differ."""


def judge_case(model: Model, slides: Sequence[Summary]) -> Case:
    """With a background class, the most suspicious slide decides. Otherwise the locations are pooled.

    The regression is linear in means over locations, so pooling weighs each slide's log-odds by area.
    """
    answers = [slide.answer for slide in slides]
    background, deciding = model.background_index, None
    if background is None:
        logits = [np.sum(answer.terms, axis=0) + answer.intercept for answer in answers]
        probabilities = softmax(np.average(logits, axis=0, weights=[slide.locations for slide in slides]))
    else:
        ranks = [(each.prediction == model.background, each.probabilities[background]) for each in answers]
        deciding = ranks.index(min(ranks))
        probabilities = np.array(answers[deciding].probabilities)
    return Case(
        model.classes[probabilities.argmax()],
        tuple(probabilities.tolist()),
        deciding,
        disagree=len({answer.prediction for answer in answers}) > 1,
    )
