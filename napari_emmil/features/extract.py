"""The one unit of work: run the networks over the blocks of a slide. Viewer, CLI and cluster all call it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, get_args

import numpy as np
from numpy.typing import NDArray

from napari_emmil.arrays import Floats, Ints
from napari_emmil.errors import NoDiagnosisError, SlideError, StoreError
from napari_emmil.features.block_order import Focus, unfocused
from napari_emmil.features.embeddings import Embeddings, read_embeddings, write_embeddings
from napari_emmil.features.encoders import EncoderRef, NetworkRef
from napari_emmil.features.recipe import Recipe
from napari_emmil.features.sources import is_stored, read_stored
from napari_emmil.mil.threads import serial_blas
from napari_emmil.progress import Reporter, silent
from napari_emmil.settings import Filter, Settings
from napari_emmil.slides.geometry import PatchGeometry
from napari_emmil.slides.patches import READING_VERSION
from napari_emmil.slides.tissue.find import TISSUE_VERSION
from napari_emmil.slides.tissue.quality import Quality
from napari_emmil.store.cache import Cache
from napari_emmil.store.files import digest
from napari_emmil.study.corrections import Corrections

MOST_UNREADABLE = 0.1
"""A slide with a larger share of its tissue unreadable gets no answer."""


@dataclass(frozen=True)
class SlideTask:
    path: Path
    slide_id: str
    mpp: float | None
    plane: int
    geometry: PatchGeometry
    filters: tuple[str, ...]
    network: NetworkRef | None
    """None only finds out which cells can be used."""
    sample: int
    """About how many cells training takes."""
    whole: bool
    """Whether to take every cell instead."""
    device: str
    portable: bool = False
    """For `emmil embed`: whole, with the stain shifts of the sample too, and not cached."""

    @classmethod
    def of(
        cls,
        path: Path,
        slide_id: str,
        mpp: float | None,
        plane: int,
        settings: Settings,
        network: NetworkRef | None,
        device: str,
    ) -> Self:
        """For every cell of the slide."""
        geometry = PatchGeometry(settings.patch_size, settings.mpp)
        reading = path.absolute(), slide_id, mpp, plane, geometry, settings.filters
        return cls(*reading, network, settings.locations, whole=True, device=device)

    @property
    def cache(self) -> Cache:
        """That of the process which asks, since a worker may have another."""
        return Cache()

    @property
    def cache_path(self) -> Path:
        network = self.network and self.network.checksum
        reading = (READING_VERSION, TISSUE_VERSION, self.mpp, self.plane, self.geometry, self.filters)
        return self.cache.path(
            self.slide_id, f"embeddings-{digest(reading, network, self.whole or self.sample)}"
        )

    @property
    def needs_network(self) -> bool:
        return not is_stored(self.path) and not self.cache_path.exists() and cached_embeddings(self) is None


@dataclass(frozen=True, eq=False)
class Block:
    """What the networks made of one block. The tuples have one item for each scale."""

    rows: Ints
    """Its cells, as rows of those that were announced."""
    quality: NDArray[np.uint8]
    vectors: tuple[Floats, ...]
    index: tuple[Ints, ...]
    stain_shifts: tuple[Floats, ...]


def cached_embeddings(task: SlideTask) -> Embeddings | None:
    """A small slide's sample is the whole of it. A damaged entry is a miss."""
    for path in dict.fromkeys([task.cache_path, replace(task, whole=False).cache_path]):
        with suppress(StoreError):
            embeddings = read_embeddings(path)
            if embeddings.is_whole or not task.whole:
                task.cache.used(path)
                return embeddings
    return None


def embed_slide(
    task: SlideTask,
    report: Reporter = silent,
    focus: Focus = unfocused,
    on_block: Callable[[Block], None] | None = None,
) -> Embeddings:
    """From the cache, or else from the pixels. The result does not depend on the order of the blocks."""
    if is_stored(task.path):
        return _stored(task)
    if not task.portable and (embeddings := cached_embeddings(task)):
        return embeddings
    from napari_emmil.features.from_pixels import compute  # PyTorch takes over a second to import

    with serial_blas():
        embeddings = compute(task, report, focus, on_block)
    unreadable = int(np.count_nonzero(embeddings.quality == Quality.UNREADABLE))
    share = unreadable / max(1, unreadable + int(np.count_nonzero(embeddings.quality == Quality.TISSUE)))
    if share > MOST_UNREADABLE:
        raise SlideError(
            f"{share:.0%} of the tissue in {task.path} cannot be read, which is too much to judge it. "
            "Check its drive, or copy or scan the slide again."
        )
    if not len(embeddings.cells):
        raise NoDiagnosisError(f"{task.path.name} is out of focus throughout. Scan it again.")
    if not task.portable:
        cache_embeddings(task, embeddings)
    return embeddings


def cache_embeddings(task: SlideTask, embeddings: Embeddings) -> None:
    if Quality.UNREADABLE not in embeddings.quality:  # a drive may come back
        write_embeddings(task.cache_path, embeddings)
        task.cache.added(task.cache_path)


def _stored(task: SlideTask) -> Embeddings:
    if not isinstance(task.network, EncoderRef):
        raise SlideError(f"{task.path} holds features, and this model reads pixels. Give the slide itself.")
    wanted = Recipe(
        encoder=task.network.name,
        checksum=task.network.checksum,
        patch_size=task.geometry.size,
        mpp=task.geometry.mpp,
        keep=tuple(name for name in get_args(Filter) if name not in task.filters),
    )
    return read_stored(task.path, task.slide_id, task.mpp, wanted, None if task.whole else task.sample)


def without_exclusions(embeddings: Embeddings, corrections: Corrections) -> Embeddings:
    return embeddings.within(corrections.mask(embeddings.quality, embeddings.header.grid))


def require_cells(embeddings: Embeddings, name: str) -> None:
    if not len(embeddings.cells):
        raise NoDiagnosisError(f"The outlines and artefacts marked on {name} leave no tissue. Undo one.")
