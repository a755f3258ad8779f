"""What an answer says of a slide that has several scenes."""

from collections.abc import Sequence

import numpy as np

from napari_emmil.features.embeddings import Header
from napari_emmil.model.result import SlideResult
from napari_emmil.slides.geometry import Box
from napari_emmil.slides.scenes import scene_of
from napari_emmil.slides.tissue.quality import Quality
from napari_emmil.text import counted


def scenes_note(result: SlideResult, header: Header) -> str:
    """Empty for a file that holds one image."""
    count = header.other_images
    unused = f"Not used: {counted(count, 'further image')} in the file, taken for a preview or a rescan."
    return f"{_deciding(result, header.scenes)} {unused if count else ''}".strip()


def _deciding(result: SlideResult, scenes: Sequence[Box]) -> str:
    """Which scene adds most to a score, or to a class against its runner-up; and why any does not count."""
    if len(scenes) < 2:
        return ""
    of_cell = scene_of(result.cells, result.grid, scenes)
    ranks = np.argsort(result.answer.probabilities)[::-1]
    first, second = (-1, 0) if result.answer.score else ranks[:2]
    support = result.influence[:, first] - result.influence[:, second]
    deciding = max(np.unique(of_cell).tolist(), key=lambda scene: support[of_cell == scene].sum())
    excluded = np.argwhere(np.isin(result.quality, (Quality.ARTEFACT, Quality.OUTSIDE, Quality.RULED_OUT)))
    left_out = scene_of(excluded, result.grid, scenes)
    does = "adds most to" if result.answer.score else "decides"
    sentences = [f"Scene {deciding + 1} of {len(scenes)} {does} the answer."]
    for scene in np.setdiff1d(range(len(scenes)), of_cell):
        why = "was left out" if scene in left_out else "has no usable tissue"
        sentences.append(f"Scene {scene + 1} {why}.")
    return " ".join(sentences)
