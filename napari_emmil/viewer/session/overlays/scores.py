"""One result's smoothed scores, kept ready so that moving P1, P2 or σ costs next to nothing."""

from dataclasses import dataclass

import numpy as np

from napari_emmil.arrays import Floats, Ints
from napari_emmil.export.drawing.cell_maps import paint
from napari_emmil.mil.smoothing import Smoother
from napari_emmil.mil.thresholds import Selection, Thresholds
from napari_emmil.model.result import SlideResult, thresholds_for
from napari_emmil.model.run import Run

BINS = 40


@dataclass(frozen=True, eq=False)
class Smoothed:
    image: Floats
    ordered: Floats
    """The tissue's scores, ascending."""
    counts: Ints
    """Their histogram, in `BINS` from 0 to 1."""

    def share_from(self, threshold: float) -> float:
        return np.count_nonzero(self.ordered >= threshold) / len(self.ordered)


@dataclass(frozen=True, eq=False)
class Cut:
    """What the E step's rule does to one slide, for one class."""

    smoothed: Smoothed
    thresholds: Thresholds
    keeps_all: bool
    """The background class is not thresholded."""


class Scores:
    def __init__(self, run: Run, result: SlideResult, label: int) -> None:
        self._run, self._result, self._label = run, result, label
        self._by_sigma: dict[float, Smoothed] = {}

    def smoothed(self, sigma: float) -> Smoothed:
        if sigma not in self._by_sigma:
            result = self._result
            scores = Smoother(result.cells, sigma)(result.probabilities[:, self._label])
            counts = np.histogram(scores.clip(0, 1), BINS, (0, 1))[0]
            self._by_sigma[sigma] = Smoothed(
                paint(result.grid, result.cells, scores), np.sort(scores), counts
            )
        return self._by_sigma[sigma]

    def cut(self, selection: Selection) -> Cut | None:
        """None for a class that exists only for patches: no slide has it, so it has no thresholds."""
        model = self._run.model
        if self._label >= len(model.classes):
            return None
        smoothed = self.smoothed(selection.sigma)
        thresholds = thresholds_for(self._run, smoothed.ordered, self._label, selection)
        return Cut(smoothed, thresholds, self._label == model.background_index)
