"""Only the encoder's work, into a folder from which another computer trains and predicts."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from napari_emmil.arrays import PathLike, as_paths
from napari_emmil.cohort.options import TableOptions
from napari_emmil.cohort.slide_rows import read_slide_rows
from napari_emmil.errors import EmmilError, NoDiagnosisError, SlideError
from napari_emmil.features.emmil_files import SUFFIX, Origin, read_embedded, read_origin, write_embedded
from napari_emmil.features.encoders import ENCODER_FOLDER, LOCAL_ENCODER, EncoderRef, copy_encoder
from napari_emmil.features.extract import embed_slide
from napari_emmil.features.pinning import as_computed, pin_encoder
from napari_emmil.features.recipe import Recipe
from napari_emmil.features.sources.choose import EMMIL, PIXELS, find_features
from napari_emmil.features.task import SlideTask
from napari_emmil.nets.device import choose_device
from napari_emmil.nets.encoders.known import (
    encoder_note,
    model_of,
    with_default_geometry,
    with_encoder_defaults,
)
from napari_emmil.prediction.slides import none_found
from napari_emmil.progress import Notice, Progress, Reporter, silent
from napari_emmil.settings import PredictOptions, Settings, split_options, take_options
from napari_emmil.slides.files import distinct_names, expand_slides
from napari_emmil.slides.geometry import PatchGeometry
from napari_emmil.slides.tissue.quality import Quality
from napari_emmil.store.files import digest, writing
from napari_emmil.study.ledger import note_output
from napari_emmil.study.study import NO_STUDY
from napari_emmil.workers.map_slides import map_slides, require_shared

_OPTIONS = {"encoder", "patch_size", "mpp", "keep", "locations", "slide_mpp", "table"}


@dataclass(frozen=True)
class Embedded:
    """One slide of a batch."""

    slide: str
    path: Path | None
    """Its file in the folder; None if it failed."""
    note: str = ""
    """Why it failed, or why it holds nothing to judge."""


@dataclass(frozen=True)
class _Job:
    name: str
    task: SlideTask
    recipe: Recipe
    out: Path


def embed(
    slides: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    shard: str | None = None,
    device: str = "auto",
    scheduler: str | None = None,
    report: Reporter = silent,
    **options: Any,
) -> list[Embedded]:
    """Write one file for each slide to `out`. A slide that fails is skipped, and the same call resumes.

    `shard`, as in "3/16", takes every 16th slide. `options` are encoder, patch_size, mpp, keep and locations
    of `Settings`, slide_mpp and table of `PredictOptions`, and the `TableOptions`.
    """
    out, part = Path(out).absolute(), _parse_shard(shard)
    if unknown := set(options) - _OPTIONS - set(TableOptions.model_fields):
        raise EmmilError(f"embed has no option {', '.join(sorted(unknown))}. Give it when you train.")
    settings = with_encoder_defaults(take_options(Settings, options))
    chosen, table_options = split_options(options, PredictOptions, TableOptions)
    paths = expand_slides(as_paths(slides))
    if not paths:
        raise none_found(as_paths(slides))
    found = read_slide_rows(chosen.table, paths, table_options).found if chosen.table else {}
    rows = list(map(found.get, paths))
    # Named and sorted before they are shared out, so that every shard agrees on both.
    ours = sorted(zip(distinct_names(paths), paths, rows, strict=True), key=lambda each: each[0])[part]

    origin = _origin_in(out)
    earlier = origin.recipe if origin else None
    if earlier and earlier.encoder != LOCAL_ENCODER and "encoder" not in settings.model_fields_set:
        settings = settings.model_copy(update={"encoder": earlier.encoder})  # the default may have changed
    if earlier and model_of(settings):  # a folder keeps its recipe, whatever the model's defaults are now
        settings = with_default_geometry(settings, earlier.patch_size, earlier.mpp)
    if note := encoder_note(settings):
        report(Notice(note))
    geometry = PatchGeometry(settings.patch_size, settings.mpp)
    hardware = choose_device("cpu" if scheduler else device)
    if scheduler is None:
        report(Notice(f"Device: {hardware.description}."))
    encoder = pin_encoder(settings.encoder, geometry, hardware, report, earlier.checksum if earlier else None)
    encoder = as_computed(encoder, hardware, device, scheduler)
    if origin and not origin.int8:
        encoder = replace(encoder, int8=False)
    recipe = Recipe.of(settings, encoder.name, encoder.checksum)
    if earlier and (differences := earlier.differences(recipe)):
        raise EmmilError(f"{out} holds slides embedded with {differences}. Choose another --out.")
    _prepare(out, encoder)

    outcomes: dict[str, str | SlideError] = {}
    jobs = []
    for done, (name, path, row) in enumerate(ours, start=1):
        try:
            slide = PIXELS.ref(path, name, row.mpp if row else None)
            slide = PIXELS.resolve(slide, NO_STUDY, fallback=chosen.slide_mpp)
            task = SlideTask.of(slide, settings, encoder, device)
            jobs.append(_Job(name, replace(task, portable=True), recipe, out))
        except SlideError as error:
            outcomes[name] = error
        report(Progress("Checking slides", done, len(ours)))
    for index, outcome in map_slides(_embed, jobs, "Embedding", scheduler, report):
        outcomes[jobs[index].name] = outcome

    embedded = []
    for name, outcome in sorted(outcomes.items()):
        failed = isinstance(outcome, SlideError)
        if outcome:
            report(Notice(f"{'Failed' if failed else 'Nothing to judge'}: {outcome}"))
        embedded.append(Embedded(name, None if failed else out / (name + SUFFIX), str(outcome)))
    return embedded


def _parse_shard(shard: str | None) -> slice:
    """Job arrays count from 0 or from 1, so N/N is 0/N."""
    if shard is None:
        return slice(None)
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", str(shard))
    number, count = map(int, match.groups()) if match else (0, 0)
    if not count or number > count:
        raise EmmilError(f"--shard is {shard!r}. Write I/N, as in 3/16, with I from 1 to N or 0 to N − 1.")
    return slice(number % count, None, count)


def _origin_in(out: Path) -> Origin | None:
    for path in find_features(out, EMMIL):
        with suppress(SlideError):
            return read_origin(path)
    return None


def _prepare(out: Path, encoder: EncoderRef) -> None:
    with writing(out):
        out.mkdir(parents=True, exist_ok=True)
    note_output(out)
    if encoder.folder:
        copy_encoder(encoder.folder, out / ENCODER_FOLDER)


def _embed(job: _Job, report: Reporter) -> str:
    """Returns why the slide holds nothing to judge, if that is so."""
    require_shared(job.out)
    task, target = job.task, job.out / (job.name + SUFFIX)
    with task.slide.open() as slide:
        origin = Origin(
            slide_id=task.slide.slide_id,
            place=digest(str(task.slide.path.resolve())),
            depth=job.name.count("/"),
            scanner=slide.scanner,
            spacing=slide.require_spacing(),
            mpp=task.slide.mpp,
            plane=task.slide.plane,
            recipe=job.recipe,
            locations=task.sample,
            precision=task.precision,
            int8=bool(task.network and task.network.int8),
        )
    try:
        if not _is_done(target, origin):
            write_embedded(target, origin, embed_slide(task, report))
    except NoDiagnosisError as error:
        reason = str(error).replace(str(task.slide.path), job.name)
        write_embedded(target, origin, reason)
        return reason
    return ""


def _is_done(target: Path, origin: Origin) -> bool:
    """Not if it is damaged, or has gaps: a drive may have come back."""
    try:
        earlier = read_origin(target)
    except SlideError:
        return False
    if earlier.slide_id != origin.slide_id and earlier.place != origin.place:
        raise SlideError(
            f"{target} holds another slide of that name. Delete it, or embed this one into another folder."
        )
    with suppress(SlideError):
        alike = earlier.model_copy(update={"place": origin.place, "int8": origin.int8}) == origin
        return alike and Quality.UNREADABLE not in read_embedded(target).quality
    return False
