"""A slide file, whose embeddings come from the cache or else from the networks."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_emmil.cohort.probe import SLIDE_FILES, Probe
from napari_emmil.errors import NoDiagnosisError, SlideError, StoreError
from napari_emmil.features.block_order import Focus
from napari_emmil.features.embeddings import Embeddings, read_embeddings, write_embeddings
from napari_emmil.features.parts import Parts
from napari_emmil.features.sources.source import FeatureSource
from napari_emmil.features.task import Block, SlideTask
from napari_emmil.mil.threads import serial_blas
from napari_emmil.progress import Reporter
from napari_emmil.settings import Settings
from napari_emmil.slides.geometry import Box, Grid, PatchGeometry
from napari_emmil.slides.patches import READING_VERSION
from napari_emmil.slides.ref import SlideRef
from napari_emmil.slides.slide import open_slide
from napari_emmil.slides.tissue.find import TISSUE_VERSION, find_tissue
from napari_emmil.slides.tissue.quality import Quality
from napari_emmil.store.cache import Cache
from napari_emmil.store.files import bytes_digest, digest, read_arrays, write_arrays
from napari_emmil.study.study import Study

MOST_UNREADABLE = 0.1
"""A slide with a larger share of its tissue unreadable gets no answer."""
_SURELY_ENOUGH_CELLS = 10  # times the sample


class PixelSource(FeatureSource):
    has_pixels = True

    def probe(self, path: Path) -> Probe:
        return SLIDE_FILES.probe(path)

    def resolve[Ref: SlideRef](
        self, slide: Ref, study: Study, *, recorded: float | None = None, fallback: float | None = None
    ) -> Ref:
        """A scale given for a file that has none is remembered."""
        if given := slide.mpp or fallback:
            with open_slide(slide.path, mpp=given):  # refuses a scale that no microscope has
                pass
            with open_slide(slide.path) as opened:
                if opened.spacing is None:
                    slide = replace(slide, mpp=given)
                    with suppress(StoreError):  # a study may be read-only
                        study.typed.update(slide.slide_id, mpp=given)
        return study.resolve(slide, recorded)

    def bounds(self, slide: SlideRef) -> Box:
        with slide.open() as opened:
            return opened.bounds

    def scenes(self, slide: SlideRef) -> Sequence[Box]:
        with slide.open() as opened:
            return opened.scene_boxes if opened.scenes > 1 else ()

    def choose_plane(self, slide: SlideRef, study: Study, plane: int) -> None:
        with open_slide(slide.path) as opened:
            is_stack = opened.planes > 1
        if is_stack:
            with open_slide(slide.path, plane=plane):  # refuses one that is not there
                study.typed.update(slide.slide_id, plane=plane)

    def locations(self, slide: SlideRef, settings: Settings) -> int:
        geometry = PatchGeometry(settings.patch_size, settings.mpp)
        with suppress(SlideError), slide.open() as opened:
            grid = Grid.covering(opened.width, opened.height, opened.require_spacing(), geometry)
            if grid.rows * grid.columns < _SURELY_ENOUGH_CELLS * settings.locations:
                try:
                    return len(find_tissue(opened, geometry, settings.filters).cells)
                except NoDiagnosisError:
                    return 0
        return settings.locations

    def needs_network(self, task: SlideTask) -> bool:
        return not cache_path(task).exists() and cached_embeddings(task) is None

    def embeddings(
        self, task: SlideTask, report: Reporter, focus: Focus, on_block: Callable[[Block], None] | None
    ) -> Embeddings:
        if not task.portable and (embeddings := cached_embeddings(task)):
            return embeddings
        from napari_emmil.features.from_pixels import compute  # PyTorch takes over a second to import

        with serial_blas():
            embeddings = compute(task, report, focus, on_block)
        unreadable = int(np.count_nonzero(embeddings.quality == Quality.UNREADABLE))
        share = unreadable / max(1, unreadable + int(np.count_nonzero(embeddings.quality == Quality.TISSUE)))
        if share > MOST_UNREADABLE:
            raise SlideError(
                f"{share:.0%} of the tissue in {task.slide.path} cannot be read, which is too much to judge "
                "it. Check its drive, or copy or scan the slide again."
            )
        if not len(embeddings.cells):
            raise NoDiagnosisError(f"{task.slide.path.name} is out of focus throughout. Scan it again.")
        if not task.portable:
            cache_embeddings(task, embeddings)
        if embeddings.parts:
            cache_parts(task, embeddings.parts)
        return embeddings


def pixels_key() -> str:
    """Of what embeddings depend on beside their task. Cached work that was made otherwise is not used."""
    return digest(READING_VERSION, TISSUE_VERSION)


def cache_path(task: SlideTask) -> Path:
    """In the cache of the process that asks, since a worker may have another."""
    slide, network = task.slide, task.network and task.network.checksum + " int8" * task.network.int8
    reading = (pixels_key(), slide.mpp, slide.plane, task.geometry, task.filters, task.precision)
    return Cache().path(slide.slide_id, f"embeddings-{digest(reading, network, task.whole or task.sample)}")


def cached_embeddings(task: SlideTask) -> Embeddings | None:
    """A small slide's sample is the whole of it. A damaged entry is a miss."""
    for path in dict.fromkeys([cache_path(task), cache_path(replace(task, whole=False))]):
        with suppress(StoreError):
            embeddings = read_embeddings(path)
            if embeddings.header.slide_id == task.slide.slide_id and (embeddings.is_whole or not task.whole):
                Cache().used(path)
                return embeddings
    return None


def cache_embeddings(task: SlideTask, embeddings: Embeddings) -> None:
    if Quality.UNREADABLE not in embeddings.quality:  # a drive may come back
        with Cache().adding(cache_path(task)) as path:
            write_embeddings(path, embeddings)


def cached_parts(task: SlideTask) -> Parts | None:
    """They may be of some cells only."""
    with suppress(StoreError):
        parts = Parts(**read_arrays(path := _parts_path(task))[0])
        Cache().used(path)
        return parts
    return None


def cache_parts(task: SlideTask, parts: Parts) -> None:
    with Cache().adding(_parts_path(task)) as path:
        write_arrays(path, vars(parts), "")


def _parts_path(task: SlideTask) -> Path:
    assert task.readout is not None
    embeddings = cache_path(task)
    return embeddings.with_name(f"parts-{digest(embeddings.name, bytes_digest(task.readout.tobytes()))}")
