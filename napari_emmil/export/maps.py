"""The maps that every export of one slide shows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_emmil.arrays import Floats, Mask
from napari_emmil.mil.thresholds import Selection
from napari_emmil.model.answer import Answer
from napari_emmil.model.record import Model
from napari_emmil.model.result import SlideResult, discriminative
from napari_emmil.model.run import Run


@dataclass(frozen=True, eq=False)
class Maps:
    smoothed: Floats
    """(n, patch classes)"""
    label: int
    """The class that `discriminative` is for."""
    discriminative: Mask
    passes_class_threshold: Mask
    """The rest of `discriminative` is kept only because the rule keeps a share of every slide."""

    @classmethod
    def of(
        cls, run: Run, result: SlideResult, label: int | None = None, selection: Selection | None = None
    ) -> Self:
        """By default for a training slide's own label, else the prediction, with the run's P1, P2 and σ."""
        known, selection = run.training_slide(result.summary.slide_id), selection or run.model.selection
        if label is None:
            label = run.model.classes.index(known.label if known else result.answer.prediction)
        smoothed = result.smoothed(selection.sigma)
        scores = smoothed[:, label]
        passes = scores >= run.class_threshold(label, selection.p2, selection.sigma)
        return cls(smoothed, label, discriminative(run, scores, label, selection), passes)

    def columns(self, model: Model, result: SlideResult) -> dict[str, Floats | Mask]:
        """Every (n,) map under the name that scripts know it by."""
        return {
            f"{kind}_{name}": column
            for kind, scores in (("p", result.probabilities), ("smoothed", self.smoothed))
            for name, column in zip(model.patch_classes, scores.T, strict=True)
        } | {"discriminative": self.discriminative}


def class_of_interest(model: Model, answer: Answer) -> int:
    """The class worth a heatmap: the prediction or, where that is the background, the likeliest other."""
    if answer.score and answer.score.is_value:
        return len(model.classes) - 1  # where the value or the risk comes from
    predicted = model.classes.index(answer.prediction)
    if predicted != model.background_index:
        return predicted
    return next(int(index) for index in np.argsort(answer.probabilities)[::-1] if index != predicted)
