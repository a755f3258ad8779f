"""A run's answers for a batch of slides, as files."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari_emmil.arrays import PathLike, as_paths
from napari_emmil.cohort.covariates import read_slide_columns
from napari_emmil.cohort.matching import Match
from napari_emmil.cohort.options import TableOptions
from napari_emmil.errors import EmmilError, NoDiagnosisError, SlideError
from napari_emmil.export.formats import export_slide, slide_outputs
from napari_emmil.export.pseudonyms import pseudonym
from napari_emmil.export.tables import slide_row, write_patches, write_table
from napari_emmil.features.sources.choose import slide_path, source_of
from napari_emmil.model.record import Model
from napari_emmil.model.result import Summary, write_result
from napari_emmil.model.run import Run
from napari_emmil.prediction.analyse import Request, load_run, serve
from napari_emmil.prediction.kept_results import RESULTS_FOLDER, portable_result_path
from napari_emmil.prediction.output_folder import (
    CASE_COLUMNS,
    CASES_TABLE,
    SLIDES_TABLE,
    register,
    require_replaceable,
)
from napari_emmil.prediction.slides import files_to_predict, none_found, resolve_for
from napari_emmil.progress import Notice, Progress, Reporter, silent
from napari_emmil.settings import PredictOptions, split_options
from napari_emmil.slides.files import distinct_names
from napari_emmil.store.files import digest, remove, writing
from napari_emmil.study.ledger import note_output
from napari_emmil.study.reviews import SlideReview
from napari_emmil.study.study import Study
from napari_emmil.workers.map_slides import map_slides, require_shared

Row = dict[str, object]
_PICTURED = {"html", "png"}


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


@dataclass(frozen=True)
class _Job:
    request: Request
    name: str
    out: Path
    formats: tuple[str, ...]
    review: SlideReview


def predict(
    run: Run | PathLike,
    slides: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    study: Study | PathLike | None = None,
    device: str = "auto",
    scheduler: str | None = None,
    report: Reporter = silent,
    **options: Any,
) -> list[Prediction]:
    """Write slides.csv, patches/ and any exports to `out`. `options`: `PredictOptions` and `TableOptions`.

    A slide that fails keeps its row, and the batch goes on. The same call resumes an interrupted batch.
    """
    run, out, study = Run.open(run), Path(out).absolute(), Study.open(study)
    chosen, table_options = split_options(options, PredictOptions, TableOptions)
    images = files_to_predict(run, as_paths(slides))
    paths = list(images)
    if not paths:
        raise none_found(as_paths(slides))
    pictured = sorted(_PICTURED.intersection(chosen.export))
    if pictured and (bare := [path for path in paths if not source_of(path).has_pixels and not images[path]]):
        raise EmmilError(f"--export {pictured[0]} shows the slide, and {bare[0]} has none. Give its slide.")
    matches = _table_rows(run, list(map(slide_path, paths)), chosen, table_options)
    encoder_folder = chosen.encoder and chosen.encoder.absolute()
    load_run(run.folder, run.model.id, encoder_folder)
    columns = [*slide_row("", run.model, None), "patient", "slide_id"]
    require_replaceable(out, columns, pseudonyms=bool(chosen.pseudonym_key))
    with writing(out):
        out.mkdir(parents=True, exist_ok=True)
    note_output(out)

    def shown(text: str) -> str:
        return pseudonym(chosen.pseudonym_key, text) if chosen.pseudonym_key else text

    names = [shown(name) for name in distinct_names(list(map(slide_path, paths)))]
    outcomes: dict[int, Prediction | SlideError] = {}
    jobs: dict[int, _Job] = {}
    for index, (path, match) in enumerate(zip(paths, matches, strict=True)):
        try:
            source = source_of(path)
            slide = source.ref(path, mpp=match.mpp if match else None)
            if chosen.plane is not None:
                source.choose_plane(slide, study, chosen.plane)
            slide = resolve_for(run, slide, study, chosen.slide_mpp, images[path])
            source.require_mappable(slide, to_scale="ome-tiff" in chosen.export)
            what = (
                run.folder,
                run.model.id,
                slide,
                study.marks(slide.slide_id),
                match.columns if match else {},
            )
            image = images[path][0].absolute() if images[path] else None
            request = Request(*what, device, encoder_folder, image, out / RESULTS_FOLDER)
            jobs[index] = _Job(
                request, names[index], out, chosen.export, study.reviews.of_slide(slide.slide_id)
            )
        except SlideError as error:
            outcomes[index] = error
        report(Progress("Checking slides", index + 1, len(paths)))
    if chosen.slide_mpp and (own := sum(job.request.slide.mpp is None for job in jobs.values())):
        report(Notice(f"--slide-mpp is for slides with no scale; {own} of these keep their own."))
    if scheduler is None and (
        device != "auto"
        or any(source_of(job.request.slide.path).needs_network(job.request.task) for job in jobs.values())
    ):
        from napari_emmil.nets.device import choose_device  # PyTorch takes over a second to import

        report(Notice(f"Device: {choose_device(device).description}."))
    patients = [shown(match.patient) if match and match.patient else "" for match in matches]
    batch = [_about(name, patients[index], jobs.get(index)) for index, name in enumerate(names)]
    register(out, batch)
    places = list(jobs)
    for place, outcome in map_slides(_predict_slide, list(jobs.values()), "Predicting", scheduler, report):
        outcomes[places[place]] = outcome

    predictions = []
    for index, name in enumerate(names):
        if isinstance(outcome := outcomes[index], SlideError):
            report(Notice(f"No answer: {outcome}"))
            remove(slide_outputs(out, name))  # earlier maps must not pass for an answer
            outcome = unanswered(name, paths[index], run.model, outcome, images[paths[index]])
        outcome.row.update(patient=patients[index], slide_id=batch[index]["slide_id"])
        predictions.append(outcome)
    write_table(out / SLIDES_TABLE, [each.row for each in predictions])
    remove([out / CASES_TABLE])
    if any(patients):
        write_table(out / CASES_TABLE, list(case_rows(run.model, predictions, patients)))
    return predictions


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


def _about(name: str, patient: str, job: _Job | None) -> dict[str, str]:
    row = {"slide": name, "patient": patient, "slide_id": "", "basis": ""}
    if job is None:
        return row
    request = job.request
    basis = digest(request.run_id, request.slide.slide_id, request.key.inputs.model_dump())
    return row | {"slide_id": request.slide.slide_id, "basis": basis}


def _predict_slide(job: _Job, report: Reporter) -> Prediction:
    request = job.request
    require_shared(job.out)
    result = serve(request, report)
    run, *_ = load_run(request.run, request.run_id, request.encoder_folder)
    write_patches(slide_outputs(job.out, job.name)[0], run, result)
    write_result(portable_result_path(job.out / RESULTS_FOLDER, request.slide.slide_id), result)
    if job.formats:
        with request.picture.open() if request.picture else nullcontext() as slide:
            for each in job.formats:
                export_slide(each, job.out, job.name, run, result, slide, job.review, request.marks)
    return Prediction(job.name, result.summary, slide_row(job.name, run.model, result), failed=False)


def _table_rows(
    run: Run, paths: Sequence[Path], chosen: PredictOptions, options: TableOptions
) -> Sequence[Match | None]:
    covariates = [each.name for each in run.model.covariates]
    if chosen.table:
        return read_slide_columns(chosen.table, paths, options, covariates)
    if covariates:
        raise EmmilError(f"The run {run.folder} also uses {', '.join(covariates)}. Give them with --table.")
    return [None] * len(paths)


def case_rows(model: Model, predictions: Sequence[Prediction], patients: Sequence[str]) -> Iterator[Row]:
    cases = defaultdict(list)
    for prediction, patient in zip(predictions, patients, strict=True):
        if patient:
            cases[patient].append(prediction)
    by_class = [f"p_{name}" for name in model.classes]
    for patient, slides in cases.items():
        answered = {each.slide: each.summary for each in slides if each.summary}
        row: Row = dict.fromkeys(["patient", "prediction", *by_class, *CASE_COLUMNS])
        row |= {"patient": patient, "slides": len(slides), "unanswered": len(slides) - len(answered)}
        if answered:
            case = model.target.case(list(answered.values()))
            row |= zip(by_class, case.probabilities, strict=True)
            row |= {"prediction": case.prediction, "disagree": case.disagree}
            row["deciding_slide"] = None if case.deciding is None else list(answered)[case.deciding]
        yield row
