"""The HDF5 features of TRIDENT, CLAM or STAMP."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from napari_emmil.cohort.probe import Probe
from napari_emmil.errors import SlideError
from napari_emmil.features.block_order import Focus
from napari_emmil.features.embeddings import Embeddings
from napari_emmil.features.hdf5 import read_layout
from napari_emmil.features.imported import complete, require_scale
from napari_emmil.features.recipe import Recipe
from napari_emmil.features.sources.source import FeatureSource
from napari_emmil.features.task import Block, SlideTask
from napari_emmil.progress import Reporter
from napari_emmil.settings import Settings
from napari_emmil.slides.ref import SlideRef
from napari_emmil.study.study import Ref, Study


class ImportedSource(FeatureSource):
    needs_scale = False

    def probe(self, path: Path) -> Probe:
        program = read_layout(path).program
        return Probe(self.slide_id(path), None, program)

    def resolve(
        self, slide: Ref, study: Study, *, recorded: float | None = None, fallback: float | None = None
    ) -> Ref:
        return study.resolve(slide, recorded or fallback)

    def require_mappable(self, slide: SlideRef, *, to_scale: bool) -> None:
        if to_scale or read_layout(slide.path).program != "TRIDENT":  # only it gives a patch's side in pixels
            require_scale(slide.path, slide.mpp)

    def recipe(self, slide: SlideRef, settings: Settings) -> Recipe | None:
        """A default is never taken for what the file leaves unsaid."""
        size = settings.patch_size if "patch_size" in settings.model_fields_set else None
        mpp = settings.mpp[0] if "mpp" in settings.model_fields_set else None
        file = read_layout(slide.path)
        return complete(file, slide.mpp, size, mpp).recipe if len(file.corners) else None

    def locations(self, slide: SlideRef, settings: Settings) -> int:
        with suppress(SlideError):
            return len(read_layout(slide.path).corners)
        return 0

    def embeddings(
        self, task: SlideTask, report: Reporter, focus: Focus, on_block: Callable[[Block], None] | None
    ) -> Embeddings:
        slide, wanted = task.slide, task.recipe
        imported = complete(read_layout(slide.path), slide.mpp, wanted.patch_size, wanted.mpp[0])
        if len(imported.file.corners):
            task.require_recipe(imported.recipe)
        return imported.embeddings(slide.slide_id, None if task.whole else task.sample)
