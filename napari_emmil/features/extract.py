"""A slide's embeddings, from whichever source it has. Viewer, commands and cluster all come here."""

from collections.abc import Callable

import numpy as np

from napari_emmil.errors import NoDiagnosisError, SlideError
from napari_emmil.features.block_order import Focus, unfocused
from napari_emmil.features.embeddings import Embeddings
from napari_emmil.features.sources.choose import source_of
from napari_emmil.features.task import Block, SlideTask
from napari_emmil.progress import Reporter, silent
from napari_emmil.slides.scenes import scene_of
from napari_emmil.slides.tissue.quality import Quality
from napari_emmil.study.marks import Marks


def embed_slide(
    task: SlideTask,
    report: Reporter = silent,
    focus: Focus = unfocused,
    on_block: Callable[[Block], None] | None = None,
) -> Embeddings:
    """The result does not depend on the order of the blocks."""
    return source_of(task.slide.path).embeddings(task, report, focus, on_block)


def without_exclusions(embeddings: Embeddings, marks: Marks, name: str) -> Embeddings:
    """The cells that the marks leave. Raises unless those can be judged."""
    header = embeddings.header
    left = embeddings.within(marks.mask(embeddings.quality, header.grid))
    if not len(left.cells):
        raise NoDiagnosisError(f"The outlines and artefacts marked on {name} leave no tissue. Undo one.")
    if header.coarse_scenes:
        used = scene_of(np.argwhere(left.quality == Quality.TISSUE), header.grid, header.scenes)
        if numbers := ",".join(str(index + 1) for index in header.coarse_scenes if index in used):
            raise SlideError(
                f"Scene {numbers} of {name} is too coarse for this model. Scan it at a higher magnification, "
                f"or leave it out (--leave-out-scenes {numbers})."
            )
    return left
