"""A run's answers for a batch of slides, as files."""

import re
from collections.abc import Sequence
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
from napari_emmil.prediction.kept_results import RESULTS_FOLDER, portable_result_path
from napari_emmil.prediction.output_folder import results_folder
from napari_emmil.prediction.patients import assign_patients, table_rows
from napari_emmil.prediction.slides import files_to_predict, none_found, resolve_for
from napari_emmil.progress import Notice, Progress, Reporter, Writing, silent
from napari_emmil.settings import PredictOptions, split_options
from napari_emmil.slides.ref import SlideRef
from napari_emmil.study.ledger import note_code
from napari_emmil.study.marks import Marks, scene_mark
from napari_emmil.study.old_record import name_ignored_marks
from napari_emmil.study.reviews import SlideReview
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
    given = list(study.setup.slides) if slides is None else as_paths(slides)
    if not (images := files_to_predict(run, given)):
        raise none_found(given)
    if chosen.export and not has_map(run.model.settings):
        raise EmmilError("This run's features have no coordinates, so there is no map. Leave out --export.")
    pictured = sorted(_PICTURED.intersection(chosen.export))
    if pictured and (bare := [p for p in images if not (source_of(p).has_pixels or images[p])]):
        raise EmmilError(f"--export {pictured[0]} shows the slide, and {bare[0]} has none. Give its slide.")
    encoder = chosen.encoder and chosen.encoder.absolute()
    load_run(run.folder, run.model.id, encoder)

    found = {path: _identified(path, done, len(images), report) for done, path in enumerate(images, start=1)}
    paths = list(map(slide_path, images))
    rows = table_rows(
        run, paths, [each.slide_id for each in found.values()], chosen.table, table_options, study
    )
    for path, slide in found.items():
        if isinstance(slide, SlideRef):
            found[path] = _resolved(run, slide, rows.found.get(slide_path(path)), images[path], study, chosen)
    readable = [slide for slide in found.values() if isinstance(slide, SlideRef)]
    name_ignored_marks(study, readable, report)
    if chosen.slide_mpp and (own := sum(slide.mpp is None for slide in readable)):
        report(Notice(f"--slide-mpp is for slides with no scale; {own} of these keep their own."))

    report(Writing(out))
    with results_folder(out, run.model, pseudonyms) as folder:
        entries = dict(
            zip(images, folder.enter(paths, [each.slide_id for each in found.values()]), strict=True)
        )
        assign_patients(
            folder.index, dict(zip(paths, entries.values(), strict=True)), rows, pseudonyms, report
        )
        outcomes: dict[Path, Prediction | SlideError] = {}
        jobs: dict[Path, _Job] = {}
        for path, slide in found.items():
            if isinstance(slide, _Refused):
                outcomes[path] = slide.error
                continue
            entry, match = entries[path], rows.found.get(slide_path(path))
            what = (
                run.folder,
                run.model.id,
                slide,
                _without_scenes(study.marks(slide.slide_id), slide, chosen.leave_out_scenes),
                match.columns if match else {},
            )
            image = images[path][0].absolute() if images[path] else None
            request = Request(*what, device, encoder, image, out / RESULTS_FOLDER)
            review = study.reviews.of_slide(slide.slide_id) if "html" in chosen.export else SlideReview()
            jobs[path] = _Job(request, entry.slide, entry.slide_id, out, chosen.export, review)
            folder.begin(entry, request.key)
            if pseudonyms.key:
                note_code(slide.slide_id, entry.slide_id)
        folder.save()
        if scheduler is None:
            _name_device([job.request for job in jobs.values()], device, report)
        order = list(jobs)
        for place, outcome in map_slides(
            _predict_slide, list(jobs.values()), "Predicting", scheduler, report
        ):
            outcomes[order[place]] = outcome

        predictions = []
        for path, entry in entries.items():
            if isinstance(outcome := outcomes[path], SlideError):
                report(Notice(f"No answer: {outcome}"))
                outcome = unanswered(entry.slide, path, run.model, outcome, images[path])
                folder.fail(entry, outcome.row, begun=path in jobs)
            else:
                entry.row = outcome.row
            row = outcome.row | {"patient": entry.patient, "slide_id": entry.slide_id}
            predictions.append(replace(outcome, row=row))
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
    note = re.sub(rf"(?<!\w)({pattern})(?!\w)", lambda _: name, str(error))
    row = slide_row(name, model, None, note)
    return Prediction(name, None, row, failed=not isinstance(error, NoDiagnosisError))


@dataclass(frozen=True)
class _Refused:
    error: SlideError
    slide_id: str = ""


def _identified(path: Path, done: int, total: int, report: Reporter) -> SlideRef | _Refused:
    report(Progress(_CHECKING, done, total))
    try:
        return source_of(path).ref(path)
    except SlideError as error:
        return _Refused(error)


def _resolved(
    run: Run, slide: SlideRef, row: Match | None, images: Sequence[Path], study: Study, chosen: PredictOptions
) -> SlideRef | _Refused:
    source = source_of(slide.path)
    try:
        if chosen.plane is not None:
            source.choose_plane(slide, study, chosen.plane)
        slide = resolve_for(
            run, replace(slide, mpp=row.mpp if row else None), study, chosen.slide_mpp, images
        )
        if has_map(run.model.settings):
            source.require_mappable(slide, to_scale=bool({"ome-tiff", "detail"} & set(chosen.export)))
        if chosen.leave_out_scenes:
            _require_scenes(slide, chosen.leave_out_scenes)
    except SlideError as error:
        return _Refused(error, slide.slide_id)
    return slide


def _require_scenes(slide: SlideRef, numbers: Sequence[int]) -> None:
    if not source_of(slide.path).has_pixels:
        raise SlideError(f"--leave-out-scenes needs the slide of {slide.path}. Leave them out in a study.")
    with slide.open() as opened:
        if 1 < opened.scenes < max(numbers):
            raise SlideError(f"{slide.path} has no scene {max(numbers)}. Choose from 1 to {opened.scenes}.")


def _without_scenes(marks: Marks, slide: SlideRef, numbers: Sequence[int]) -> Marks:
    """A slide with one scene keeps it."""
    if not numbers:
        return marks
    with slide.open() as opened:
        added = [scene_mark(slide.slide_id, opened, number) for number in numbers if opened.scenes > 1]
    return Marks((*marks.marks, *added))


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
    coded = replace(result, summary=result.summary.model_copy(update={"slide_id": job.slide_id}))
    write_result(portable_result_path(job.out / RESULTS_FOLDER, job.slide_id), coded)
    if detail:
        result = with_detail(result, serve_parts(request, result.cells, report))
    if job.formats:
        with request.picture.open() if request.picture else nullcontext() as slide:
            for each in job.formats:
                export_slide(each, job.out, job.name, run, result, slide, job.review, request.marks)
    row = slide_row(job.name, run.model, result)
    return Prediction(job.name, result.summary, row, failed=False, detailed=bool(result.detail))
