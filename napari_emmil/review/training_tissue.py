"""What a run kept of its training slides' patches. Enough to find look-alikes with no network."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Self

import numpy as np

from napari_emmil.arrays import Floats, Ints, Mask
from napari_emmil.mil.look_alikes import Pool
from napari_emmil.model.run import Run, SlideRounds
from napari_emmil.slides.geometry import Grid
from napari_emmil.slides.ref import SlideRef
from napari_emmil.slides.sampling import sample_cells
from napari_emmil.training.rules import pool_share


@dataclass(frozen=True, kw_only=True)
class Source(SlideRef):
    """The slide that some patches come from."""

    grid: Grid
    label: str | None

    @classmethod
    def of(cls, slide: SlideRef, grid: Grid, label: str | None) -> Self:
        return cls(
            **{each.name: getattr(slide, each.name) for each in fields(SlideRef)}, grid=grid, label=label
        )


@dataclass(frozen=True, eq=False)
class CohortSample:
    """An even sample of every training slide, end to end. `pool.bags` index `sources`."""

    sources: tuple[Source, ...]
    pool: Pool
    cells: Ints
    probabilities: Floats
    """(n, patch classes), out of fold."""
    counted: Mask
    """Those that the run reads as evidence."""

    def evidence(self, label: int) -> Floats:
        """(n,) by how much each patch on that class's slides favours it over the next likeliest."""
        lead = self.probabilities[:, label] - np.delete(self.probabilities, label, axis=1).max(axis=1)
        return np.asarray(lead.clip(0) * (self.counted & (self.pool.labels == label)))

    def visible(self, hidden: Collection[str]) -> Mask:
        """Those on slides whose ids are not `hidden`."""
        return np.array([each.slide_id not in hidden for each in self.sources])[self.pool.bags]


@lru_cache(maxsize=1)
def _rounds_of(run: Run) -> dict[str, SlideRounds]:
    return run.all_rounds()


def training_slides(run: Run, hidden: Collection[str] = ()) -> Iterator[tuple[Source, SlideRounds]]:
    for slide in run.training.slides if run.training else ():
        if slide.slide_id not in hidden:
            yield Source.of(slide.ref, slide.grid, slide.label), _rounds_of(run)[slide.slide_id]


@lru_cache(maxsize=1)
def cohort_sample(run: Run) -> CohortSample:
    """Of a run that knows its training slides."""
    sources, rounds = zip(*training_slides(run), strict=True)
    rows = [sample_cells(each.cells, pool_share(len(sources))) for each in rounds]
    cells, descriptors, probabilities, counted = (
        [getattr(each, name)[own] for each, own in zip(rounds, rows, strict=True)]
        for name in ("cells", "descriptors", "probabilities", "typical")
    )
    labels = run.model.target.bag_labels([each.label for each in sources]).tolist()
    return CohortSample(
        sources, Pool.of(cells, descriptors, labels), *map(np.concatenate, (cells, probabilities, counted))
    )
