"""The locations of each training slide: sampled, screened, embedded, and with the reviewer's marks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from napari_emmil.arrays import Ints, Mask
from napari_emmil.cohort.cohort import Cohort, Entry
from napari_emmil.errors import CohortError, NoDiagnosisError, SlideError
from napari_emmil.features.embeddings import Embeddings
from napari_emmil.features.encoders import EncoderRef, NetworkRef
from napari_emmil.features.extract import embed_slide, without_exclusions
from napari_emmil.features.sources.choose import source_of
from napari_emmil.features.sources.pixels import cache_embeddings, cache_path
from napari_emmil.features.task import SlideTask
from napari_emmil.mil.look_alikes import neighbours
from napari_emmil.progress import Notice, Reporter, silent
from napari_emmil.settings import Settings
from napari_emmil.slides.geometry import Grid
from napari_emmil.slides.sampling import sample_cells
from napari_emmil.slides.tissue.quality import Quality
from napari_emmil.study.marks import Marks
from napari_emmil.workers.map_slides import map_slides

_ENOUGH_ARTEFACTS = 20
_SMALL_BYTES = 2**18


@dataclass(frozen=True, eq=False)
class Sample:
    entry: Entry
    task: SlideTask
    marks: Marks
    grid: Grid
    cells: Ints
    added: Mask
    """The cells that are here for their marks alone. The others are an even sample of the tissue."""
    held: Embeddings | None
    """Its embeddings, if they are few or not in the cache. Others wait on disk, so a cohort can be large."""
    tissue_cells: int
    """How many the whole slide has."""
    colour: tuple[float, float, float] | None

    @property
    def is_whole(self) -> bool:
        return bool(np.count_nonzero(~self.added) >= self.tissue_cells)

    def embeddings(self, network: NetworkRef, report: Reporter = silent) -> Embeddings:
        if self.held and network == self.task.network:
            return self.held
        embeddings, _ = _select(replace(self.task, network=network), self.marks, report)
        if not np.array_equal(embeddings.cells, self.cells):
            raise SlideError(f"{self.entry.path} reads differently than it did. Check its drive, and repeat.")
        return embeddings


def sample_slides(
    cohort: Cohort,
    marks: Mapping[str, Marks],
    settings: Settings,
    encoder: EncoderRef | None,
    device: str,
    scheduler: str | None,
    report: Reporter,
) -> list[Sample]:
    """Slides with nothing to judge are left out, with a notice. Unreadable ones stop the training."""
    entries = cohort.entries
    tasks = (replace(SlideTask.of(entry, settings, encoder, device), whole=False) for entry in entries)
    jobs = [(entry, task, marks[entry.slide_id]) for entry, task in zip(entries, tasks, strict=True)]
    return _read(jobs, "Reading slides", scheduler, report)


def whole_slides(samples: Sequence[Sample], scheduler: str | None, report: Reporter) -> list[Sample]:
    """The same slides, with every location."""
    jobs = [(each.entry, replace(each.task, whole=True), each.marks) for each in samples]
    return _read(jobs, "Reading whole slides", scheduler, report)


def _read(
    jobs: Sequence[tuple[Entry, SlideTask, Marks]], stage: str, scheduler: str | None, report: Reporter
) -> list[Sample]:
    samples, faults = {}, []
    for index, outcome in map_slides(_sample, jobs, stage, scheduler, report):
        if isinstance(outcome, NoDiagnosisError):
            report(Notice(f"Left out: {outcome}"))
        elif isinstance(outcome, SlideError):
            faults.append(f"\n  Row {jobs[index][0].row}: {outcome}")
        else:
            samples[index] = _shelved(outcome, remote=scheduler is not None)
    if faults:
        raise CohortError(f"Some slides cannot be used. Mend them or remove their rows:{''.join(faults)}")
    return [samples[index] for index in sorted(samples)]


def _sample(job: tuple[Entry, SlideTask, Marks], report: Reporter) -> Sample:
    entry, task, marks = job
    embeddings, added = _select(task, marks, report)
    held = embeddings if source_of(entry.path).has_pixels or _is_small(embeddings) else None
    header, tissue = embeddings.header, int(np.count_nonzero(embeddings.quality == Quality.TISSUE))
    return Sample(entry, task, marks, header.grid, embeddings.cells, added, held, tissue, header.colour)


def _is_small(embeddings: Embeddings) -> bool:
    """Whether reading them again, twice for each fold, would be mostly the cost of opening their file."""
    return sum(each.nbytes for each in (*embeddings.vectors, *embeddings.stain_shifts)) <= _SMALL_BYTES


def _shelved(sample: Sample, remote: bool) -> Sample:
    """Let go of embeddings that can be read from disk. A worker's cache need not be ours."""
    if not source_of(sample.entry.path).has_pixels or (remote and sample.marks.marks):
        return sample
    if remote and sample.held and not cache_path(sample.task).exists():
        cache_embeddings(sample.task, sample.held)
    return replace(sample, held=None) if cache_path(sample.task).exists() else sample


def _select(task: SlideTask, marks: Marks, report: Reporter) -> tuple[Embeddings, Mask]:
    """The usual sample, or another if an outline leaves little of it; and the marked cells that it lacks.

    Those come with their neighbours, and with some of the artefacts, since rules are learnt from both.
    """
    usual = source = embed_slide(task, report)
    if not marks.marks:
        return without_exclusions(usual, marks, task.slide.path.name), np.zeros(len(usual.cells), bool)
    grid = usual.header.grid
    quality = marks.mask(usual.quality, grid)
    sampled = np.zeros(quality.shape, bool)
    sampled[*usual.cells.T] = True
    tissue, artefacts = quality == Quality.TISSUE, quality == Quality.ARTEFACT
    missed = len(marks.taught(grid, np.argwhere(tissue & ~sampled), 1))
    is_thin = (tissue & ~sampled).any() and (tissue & sampled).sum() < task.sample / 2
    if missed or is_thin or (artefacts & sampled).sum() < min(int(artefacts.sum()), _ENOUGH_ARTEFACTS):
        source = replace(embed_slide(replace(task, whole=True), report), stain_shifts=usual.stain_shifts)
    quality = without_exclusions(source, marks, task.slide.path.name).quality
    cells = source.cells
    usable, artefact = (np.flatnonzero(quality[*cells.T] == q) for q in (Quality.TISSUE, Quality.ARTEFACT))
    even = usable[sample_cells(cells[usable], task.sample) if is_thin else sampled[*cells[usable].T]]
    taught = usable[marks.taught(grid, cells[usable], task.sample)]
    marked = np.union1d(taught, artefact[sample_cells(cells[artefact], task.sample // 4)])
    rows = np.unique(np.r_[even, marked, np.intersect1d(neighbours(cells)[marked], usable)])
    return replace(source, quality=quality).only(rows), ~np.isin(rows, even)
