"""A run's answers for a batch of slides, as files."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from napari_emmil.arrays import PathLike, as_paths
from napari_emmil.cohort.matching import Match
from napari_emmil.cohort.options import TableOptions
from napari_emmil.errors import EmmilError, NoDiagnosisError, SlideError
from napari_emmil.export.formats import DETAILED, export_slide, slide_outputs
from napari_emmil.export.pseudonyms import Pseudonyms
from napari_emmil.export.tables import Row, slide_row, write_patches
from napari_emmil.features.recipe import has_map
from napari_emmil.features.sources.choose import slide_path, source_of
from napari_emmil.model.record import Model
from napari_emmil.model.result import Summary, write_result
from napari_emmil.model.run import Run
from napari_emmil.prediction.analyse import Request, load_run, serve
from napari_emmil.prediction.detail import WHY_NO_DETAIL, serve_parts, with_detail
from napari_emmil.prediction.index import Listed
from napari_emmil.prediction.kept_results import RESULTS_FOLDER, portable_result_path
from napari_emmil.prediction.output_folder import ResultsFolder, results_folder
from napari_emmil.prediction.patients import Patients
from napari_emmil.prediction.slides import files_to_predict, none_found, resolve_for
from napari_emmil.prediction.table_rows import batch_table
from napari_emmil.progress import Notice, Progress, Reporter, Writing, silent
from napari_emmil.settings import PredictOptions, split_options
from napari_emmil.slides.ref import SlideRef
from napari_emmil.study.ledger import note_code
from napari_emmil.study.marks import Marks, scene_mark
from napari_emmil.study.old_record import name_ignored_marks
from napari_emmil.study.reviews import Note, SlideReview
from napari_emmil.study.study import Study
from napari_emmil.workers.map_slides import map_slides, require_shared

_PICTURED = {"html", "png"}
_CHECKING = "Checking slides"


@dataclass(frozen=True)
class Prediction:
    """One slide of a batch."""

    slide: str
    """Its name in the output."""
    summary: Summary | None
    """None where there is no answer."""
    row: Row
    """Its row of slides.csv."""
    failed: bool
    """True if it could not be analysed. A blank slide has no answer, but has not failed."""
    detailed: bool = False
    """Whether its exports have detail, finer than a patch."""


@dataclass(frozen=True)
class _Refused:
    error: SlideError
    slide_id: str = ""


@dataclass(frozen=True)
class _Given:
    """One file of a call."""

    path: Path
    images: Sequence[Path]
    """The slides that go with a file of features."""
    slide: SlideRef | _Refused
    row: Match | None = None
    left_out: tuple[Note, ...] = ()
    """The marks that stand for --leave-out-scenes."""


@dataclass(frozen=True)
class _Job:
    request: Request
    name: str
    slide_id: str
    """In the output, where a key codes it."""
    out: Path
    formats: tuple[str, ...]
    review: SlideReview


def predict(
    run: Run | PathLike | None = None,
    slides: PathLike | Sequence[PathLike] | None = None,
    out: PathLike | None = None,
    *,
    study: Study | PathLike | None = None,
    device: str = "auto",
    scheduler: str | None = None,
    report: Reporter = silent,
    **options: Any,
) -> list[Prediction]:
    """Add to slides.csv, patches/ and any exports in `out`. `options`: `PredictOptions` and `TableOptions`.

    A `study` supplies its marks, and by default its newest run, its slides and a folder. A slide that fails
    keeps its row, and the batch goes on. The same call resumes an interrupted batch.
    """
    study = Study.open(study)
    run = Run.open(run) if run else newest_run(study)
    out = Path(out).absolute() if out else study.results_of(run.folder, run.model.id)
    chosen, table_options = split_options(options, PredictOptions, TableOptions)
    pseudonyms = Pseudonyms.given(chosen.pseudonym_key, chosen.pseudonym_key_file)
    images = _files(run, list(study.setup.slides) if slides is None else as_paths(slides), chosen.export)
    encoder = chosen.encoder and chosen.encoder.absolute()
    load_run(run.folder, run.model.id, encoder)

    found = {slide_path(each.path): each for each in _identified(images, report)}
    ids = {path: each.slide.slide_id for path, each in found.items()}
    table = batch_table(run, ids, chosen.table, table_options, study)
    batch = [
        _resolved(run, replace(each, row=table.rows.found.get(path)), study, chosen)
        for path, each in found.items()
    ]
    readable = [each.slide for each in batch if isinstance(each.slide, SlideRef)]
    name_ignored_marks(study, readable, report)
    if chosen.slide_mpp and (own := sum(slide.mpp is None for slide in readable)):
        report(Notice(f"--slide-mpp is for slides with no scale; {own} of these keep their own."))

    def job(given: _Given, slide: SlideRef, entry: Listed) -> _Job:
        marks = Marks((*study.marks(slide.slide_id).marks, *given.left_out))
        columns = given.row.columns if given.row else {}
        kept = portable_result_path(out / RESULTS_FOLDER, entry.slide_id)
        request = Request(run.folder, run.model.id, slide, marks, columns, device, encoder, kept)
        review = study.reviews.of_slide(slide.slide_id) if "html" in chosen.export else SlideReview()
        return _Job(request, entry.slide, entry.slide_id, out, chosen.export, review)

    report(Writing(out))
    with results_folder(out, run.model, pseudonyms, chosen.embeddings) as folder:
        entries = folder.enter(list(found), [each.slide.slide_id for each in batch])
        Patients(folder.index, dict(zip(found, entries, strict=True)), table, pseudonyms).assign(report)
        work = [
            (job(each, each.slide, entry) if isinstance(each.slide, SlideRef) else each.slide.error)
            for each, entry in zip(batch, entries, strict=True)
        ]
        outcomes = _outcomes(folder, entries, work, device, scheduler, report)
        predictions = [_entered(folder, *each, report) for each in zip(batch, entries, outcomes, strict=True)]
    if "detail" in chosen.export and (
        coarse := sum(not each.detailed for each in predictions if each.summary)
    ):
        report(Notice(f"{coarse} of the detail maps have one pixel for each patch: {WHY_NO_DETAIL}."))
    return predictions


def newest_run(study: Study) -> Run:
    if finished := [folder for folder in study.outputs("run") if Run.is_in(folder)]:
        return Run(finished[-1])
    raise EmmilError("Give a run, or a study in which one was trained with `emmil train --study`.")


def unanswered(
    name: str, path: Path, model: Model, error: SlideError, images: Sequence[Path] = ()
) -> Prediction:
    """Its note calls the slide by `name` alone. `images` are the slides that go with a file of features."""
    files = [form for each in (path, slide_path(path), *images) for form in (each, each.absolute())]
    # An embedded slide's note may hold the subfolders that it lay in.
    real = {str(each) for each in files} | {"/".join(p.parts[i:]) for p in files for i in range(len(p.parts))}
    pattern = "|".join(map(re.escape, sorted(real - {"."}, key=len, reverse=True)))
    pattern += "".join(f"|(?<=folder ){re.escape(each.stem)}" for each in files)  # of a MIRAX slide
    note = re.sub(rf"(?<!\w)({pattern})(?!\w)", lambda _: name, str(error))
    row = slide_row(name, model, None, note)
    return Prediction(name, None, row, failed=not isinstance(error, NoDiagnosisError))


def _files(run: Run, given: Sequence[Path], formats: Sequence[str]) -> dict[Path, Sequence[Path]]:
    if not (images := files_to_predict(run, given)):
        raise none_found(given)
    if formats and not has_map(run.model.settings):
        raise EmmilError("This run's features have no coordinates, so there is no map. Leave out --export.")
    pictured = sorted(_PICTURED.intersection(formats))
    if pictured and (bare := [p for p in images if not (source_of(p).has_pixels or images[p])]):
        raise EmmilError(f"--export {pictured[0]} shows the slide, and {bare[0]} has none. Give its slide.")
    if len(by_slide := {slide_path(path): path for path in images}) < len(images):
        twice = next(path for path in images if by_slide[slide_path(path)] != path)
        raise EmmilError(f"{slide_path(twice)} is given both as a slide and embedded. Give only one.")
    return images


def _identified(images: Mapping[Path, Sequence[Path]], report: Reporter) -> Iterator[_Given]:
    for done, path in enumerate(images, start=1):
        report(Progress(_CHECKING, done, len(images)))
        try:
            yield _Given(path, images[path], source_of(path).ref(path))
        except SlideError as error:
            yield _Given(path, images[path], _Refused(error))


def _resolved(run: Run, given: _Given, study: Study, chosen: PredictOptions) -> _Given:
    if isinstance(given.slide, _Refused):
        return given
    source, slide = source_of(given.path), replace(given.slide, mpp=given.row.mpp if given.row else None)
    try:
        if chosen.plane is not None:
            source.choose_plane(slide, study, chosen.plane)
        slide = resolve_for(run, slide, study, chosen.slide_mpp, given.images)
        if has_map(run.model.settings):
            source.require_mappable(slide, to_scale=bool({"ome-tiff", "detail"} & set(chosen.export)))
        return replace(given, slide=slide, left_out=_scene_marks(slide, chosen.leave_out_scenes))
    except SlideError as error:
        return replace(given, slide=_Refused(error, slide.slide_id))


def _scene_marks(slide: SlideRef, numbers: Sequence[int]) -> tuple[Note, ...]:
    """A slide with one scene keeps it."""
    scenes = source_of(slide.shown).scenes(slide) if numbers else ()
    if scenes and max(numbers) > len(scenes):
        raise SlideError(f"{slide.path} has no scene {max(numbers)}. Choose from 1 to {len(scenes)}.")
    return tuple(scene_mark(slide.slide_id, scenes, number) for number in numbers if scenes)


def _outcomes(
    folder: ResultsFolder,
    entries: Sequence[Listed],
    work: Sequence[_Job | SlideError],
    device: str,
    scheduler: str | None,
    report: Reporter,
) -> list[Prediction | SlideError]:
    """The index names every job before the first begins, so that an interruption loses none."""
    jobs = {place: each for place, each in enumerate(work) if isinstance(each, _Job)}
    for place, job in jobs.items():
        folder.begin(entries[place], job.request.key)
        if folder.pseudonyms.key:
            note_code(job.request.slide.slide_id, job.slide_id)
    folder.save()
    if scheduler is None:
        _name_device([job.request for job in jobs.values()], device, report)
    places, done = (
        list(jobs),
        map_slides(_predict_slide, list(jobs.values()), "Predicting", scheduler, report),
    )
    outcomes = {places[number]: outcome for number, outcome in done}
    return [each if isinstance(each, SlideError) else outcomes[place] for place, each in enumerate(work)]


def _entered(
    folder: ResultsFolder, given: _Given, entry: Listed, outcome: Prediction | SlideError, report: Reporter
) -> Prediction:
    if isinstance(outcome, SlideError):
        report(Notice(f"No answer: {outcome}"))
        outcome = unanswered(entry.slide, given.path, folder.model, outcome, given.images)
        folder.fail(entry, outcome.row)
    else:
        entry.row = outcome.row
    return replace(outcome, row=outcome.row | {"patient": entry.patient, "slide_id": entry.slide_id})


def _name_device(requests: Sequence[Request], device: str, report: Reporter) -> None:
    if device != "auto" or any(source_of(each.slide.path).needs_network(each.task) for each in requests):
        from napari_emmil.nets.device import choose_device  # PyTorch takes over a second to import

        report(Notice(f"Device: {choose_device(device).description}."))


def _predict_slide(job: _Job, report: Reporter) -> Prediction:
    request = job.request
    require_shared(job.out)
    detail = bool(DETAILED.intersection(job.formats))
    result, run = serve(request, report, detail=detail), request.load()[0]
    write_patches(slide_outputs(job.out, job.name)[0], run, result)
    write_result(portable_result_path(job.out / RESULTS_FOLDER, job.slide_id), result.with_id(job.slide_id))
    if detail:
        result = with_detail(result, serve_parts(request, result.cells, report))
    if job.formats:
        with request.picture.open() if request.picture else nullcontext() as slide:
            for each in job.formats:
                export_slide(each, job.out, job.name, run, result, slide, job.review, request.marks)
    row = slide_row(job.name, run.model, result)
    return Prediction(job.name, result.summary, row, failed=False, detailed=bool(result.detail))
