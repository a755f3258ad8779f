"""The maps that every export of one slide shows."""

from dataclasses import dataclass
from typing import Self

from napari_emmil.arrays import Floats, Mask
from napari_emmil.mil.thresholds import Selection
from napari_emmil.store.results import SlideResult, discriminative
from napari_emmil.store.runs import Run


@dataclass(frozen=True, eq=False)
class Maps:
    smoothed: Floats
    """(n, patch classes)"""
    label: int
    """The class that `discriminative` is for: a training slide's own label, else the prediction."""
    discriminative: Mask
    selection: Selection

    @classmethod
    def of(cls, run: Run, result: SlideResult) -> Self:
        known, selection = run.training_slide(result.summary.slide_id), run.model.selection
        label = run.model.classes.index(known.label if known else result.answer.prediction)
        smoothed = result.smoothed(selection.sigma)
        return cls(smoothed, label, discriminative(run, smoothed[:, label], label, selection), selection)
