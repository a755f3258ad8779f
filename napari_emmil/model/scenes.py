"""What an answer says of a slide that has several scenes."""

from collections.abc import Sequence

import numpy as np

from napari_emmil.arrays import Ints
from napari_emmil.model.result import SlideResult
from napari_emmil.slides.geometry import Box, Grid
from napari_emmil.slides.tissue.quality import Quality


def scenes_note(result: SlideResult, scenes: Sequence[Box]) -> str:
    """Which scene adds most to the answer against its runner-up, and which were left out."""
    if len(scenes) < 2:
        return ""
    of_cell = _scene_of(result.cells, result.grid, scenes)
    ranks = np.argsort(result.answer.probabilities)[::-1]
    support = result.influence[:, ranks[0]] - result.influence[:, ranks[1]]
    deciding = max(np.unique(of_cell).tolist(), key=lambda scene: support[of_cell == scene].sum())
    excluded = np.argwhere(np.isin(result.quality, (Quality.ARTEFACT, Quality.OUTSIDE, Quality.RULED_OUT)))
    left_out = np.setdiff1d(_scene_of(excluded, result.grid, scenes), of_cell)
    sentences = [f"Scene {deciding + 1} of {len(scenes)} decides the answer."]
    return " ".join([*sentences, *(f"Scene {scene + 1} was left out." for scene in left_out)])


def _scene_of(cells: Ints, grid: Grid, scenes: Sequence[Box]) -> Ints:
    """The nearest, since a cell may hang over its scene's edge; of two that hold it, the more central."""
    boxes, centres = np.array(scenes, float), grid.centres_from_cells(cells)
    best, least = np.zeros(len(cells), np.int64), np.full(len(cells), np.inf)
    for index, (corner, size) in enumerate(zip(boxes[:, :2], boxes[:, 2:], strict=True)):
        off = np.abs(centres - corner - size / 2)
        distance = (off - size / 2).clip(0).sum(axis=1) + (off / size).max(axis=1).clip(max=1)
        best[distance < least] = index
        least = np.minimum(least, distance)
    return best
