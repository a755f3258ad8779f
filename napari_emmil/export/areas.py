"""How much tissue was analysed, and how much was left out, in mm²."""

import numpy as np

from napari_emmil.features.recipe import IMPORTED, has_map
from napari_emmil.model.record import Model
from napari_emmil.model.result import SlideResult
from napari_emmil.slides.tissue.quality import Quality

LEFT_OUT = tuple(reason for reason in Quality if reason not in (Quality.GLASS, Quality.TISSUE))


def has_scale(model: Model, result: SlideResult) -> bool:
    """Another program's features state a nominal magnification at most, from which no area follows."""
    is_given = result.summary.inputs.mpp is not None and has_map(model.settings)
    return is_given or not model.settings.encoder.startswith(IMPORTED)


def analysed_mm2(result: SlideResult) -> float:
    return len(result.cells) * result.grid.cell_mm2


def left_out_mm2(result: SlideResult) -> dict[Quality, float]:
    counts = np.bincount(result.quality.ravel(), minlength=len(Quality))
    return {reason: int(counts[reason]) * result.grid.cell_mm2 for reason in LEFT_OUT}


def class_mm2(result: SlideResult) -> list[float]:
    """For each patch class, the area of the locations where it is the most likely one."""
    counts = np.bincount(result.probabilities.argmax(axis=1), minlength=result.probabilities.shape[1])
    return [int(count) * result.grid.cell_mm2 for count in counts]
