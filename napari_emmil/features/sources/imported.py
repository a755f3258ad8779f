"""The features of other programs, such as TRIDENT, CLAM or STAMP, with coordinates or without."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from napari_emmil.cohort.probe import Probe
from napari_emmil.errors import NoDiagnosisError, SlideError
from napari_emmil.features.block_order import Focus
from napari_emmil.features.embeddings import Embeddings
from napari_emmil.features.foreign_files import FeatureFile, is_hdf5, read_layout, twin_of
from napari_emmil.features.imported import Imported, Unplaced, complete, require_scale
from napari_emmil.features.recipe import UNPLACED, Recipe, has_map
from napari_emmil.features.sources.source import FeatureSource
from napari_emmil.features.task import Block, SlideTask
from napari_emmil.progress import Reporter
from napari_emmil.settings import Settings
from napari_emmil.slides.ref import SlideRef
from napari_emmil.study.study import Study


class ImportedSource(FeatureSource):
    needs_scale = False

    def probe(self, path: Path) -> Probe:
        program = _with_patches(path).program
        return Probe(self.slide_id(path), None, program)

    def resolve[Ref: SlideRef](
        self, slide: Ref, study: Study, *, recorded: float | None = None, fallback: float | None = None
    ) -> Ref:
        return study.resolve(slide, recorded or fallback)

    def require_mappable(self, slide: SlideRef, *, to_scale: bool) -> None:
        file = placed_layout(slide.path)
        if file.corners is None or not file.patches:
            return
        if to_scale or file.program != "TRIDENT":  # only it gives a patch's side in pixels
            require_scale(slide.path, slide.mpp)

    def recipe(self, slide: SlideRef, settings: Settings) -> Recipe:
        """A default is never taken for what the file leaves unsaid."""
        size = settings.patch_size if "patch_size" in settings.model_fields_set else None
        mpp = settings.mpp[0] if "mpp" in settings.model_fields_set else None
        file = placed_layout(slide.path)
        # Of twins, the one without coordinates needs nothing to be said.
        is_unsaid = not (file.patch_size or size or mpp) and twin_of(slide.path)
        if file.corners is None or is_unsaid or not has_map(settings):
            return Unplaced(file).recipe
        return complete(file, slide.mpp, size, mpp).recipe

    def locations(self, slide: SlideRef, settings: Settings) -> int:
        with suppress(SlideError):
            return read_layout(slide.path).patches
        return 0

    def embeddings(
        self, task: SlideTask, report: Reporter, focus: Focus, on_block: Callable[[Block], None] | None
    ) -> Embeddings:
        slide, wanted = task.slide, task.recipe
        file = _with_patches(slide.path)
        imported: Imported | Unplaced = (
            Unplaced(file)
            if wanted.encoder.startswith(UNPLACED)
            else complete(file, slide.mpp, wanted.patch_size, wanted.mpp[0])
        )
        task.require_recipe(imported.recipe)
        return imported.embeddings(slide.slide_id, None if task.whole else task.sample)


def placed_layout(path: Path) -> FeatureFile:
    """With the coordinates of its HDF5 twin, if it has one."""
    file = read_layout(path)
    if not is_hdf5(path) and (twin := twin_of(path)):
        with suppress(SlideError):
            if (placed := read_layout(twin)).patches == file.patches and placed.width == file.width:
                return replace(placed, path=file.path)
    return file


def _with_patches(path: Path) -> FeatureFile:
    if not (file := placed_layout(path)).patches:
        raise NoDiagnosisError(f"{path.name} holds no patch: its program found no tissue.")
    return file
