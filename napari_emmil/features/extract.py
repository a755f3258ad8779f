"""A slide's embeddings, from whichever source it has. Viewer, commands and cluster all come here."""

from collections.abc import Callable

from napari_emmil.errors import NoDiagnosisError
from napari_emmil.features.block_order import Focus, unfocused
from napari_emmil.features.embeddings import Embeddings
from napari_emmil.features.sources.choose import source_of
from napari_emmil.features.task import Block, SlideTask
from napari_emmil.progress import Reporter, silent
from napari_emmil.study.marks import Marks


def embed_slide(
    task: SlideTask,
    report: Reporter = silent,
    focus: Focus = unfocused,
    on_block: Callable[[Block], None] | None = None,
) -> Embeddings:
    """The result does not depend on the order of the blocks."""
    return source_of(task.slide.path).embeddings(task, report, focus, on_block)


def without_exclusions(embeddings: Embeddings, corrections: Marks) -> Embeddings:
    return embeddings.within(corrections.mask(embeddings.quality, embeddings.header.grid))


def require_cells(embeddings: Embeddings, name: str) -> None:
    if not len(embeddings.cells):
        raise NoDiagnosisError(f"The outlines and artefacts marked on {name} leave no tissue. Undo one.")
