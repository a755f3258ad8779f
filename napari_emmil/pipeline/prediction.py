"""A run's answers for a batch of slides, as files."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari_emmil.arrays import PathLike
from napari_emmil.cohort.covariates import read_slide_columns
from napari_emmil.cohort.matching import Match
from napari_emmil.cohort.options import TableOptions
from napari_emmil.errors import EmmilError, NoDiagnosisError, SlideError
from napari_emmil.export.formats import export_slide, slide_outputs
from napari_emmil.export.pseudonyms import pseudonym
from napari_emmil.export.tables import slide_row, write_patches, write_table
from napari_emmil.nets.device import choose_device
from napari_emmil.pipeline.analysis import Request, load_run, make_request, serve
from napari_emmil.pipeline.cases import judge_case
from napari_emmil.pipeline.cluster import map_slides, require_shared
from napari_emmil.pipeline.lookup import RESULTS_FOLDER, portable_result_path
from napari_emmil.pipeline.stored import is_foreign, is_stored, slide_path
from napari_emmil.pipeline.subjects import find_subjects, listed
from napari_emmil.progress import Notice, Progress, Reporter, silent
from napari_emmil.settings import PredictOptions, split_options
from napari_emmil.slides.files import distinct_names
from napari_emmil.slides.slide import open_slide
from napari_emmil.store.files import writing
from napari_emmil.store.foreign_features import require_scale
from napari_emmil.store.ledger import note_output
from napari_emmil.store.model import Model
from napari_emmil.store.results import Summary, write_result
from napari_emmil.store.runs import Run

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


def predict(
    run: Run | PathLike,
    slides: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    device: str = "auto",
    scheduler: str | None = None,
    report: Reporter = silent,
    **options: Any,
) -> list[Prediction]:
    """Write slides.csv, patches/ and any exports to `out`. `options`: `PredictOptions` and `TableOptions`.

    A slide that fails keeps its row, and the batch goes on. The same call resumes an interrupted batch.
    """
    run, out = run if isinstance(run, Run) else Run(run), Path(out).absolute()
    chosen, table_options = split_options(options, PredictOptions, TableOptions)
    images = find_subjects(run, listed(slides))
    paths = list(images)
    if not paths:
        raise EmmilError(f"No slides were found in {slides}. Give slide files, or a folder that holds some.")
    pictured = sorted(_PICTURED.intersection(chosen.export))
    if pictured and (bare := [path for path in paths if is_stored(path) and not images[path]]):
        raise EmmilError(f"--export {pictured[0]} shows the slide, and {bare[0]} has none. Give its slide.")
    matches = _table_rows(run, list(map(slide_path, paths)), chosen, table_options)
    encoder_folder = chosen.encoder and chosen.encoder.absolute()
    load_run(run.folder, run.model.id, encoder_folder)
    with writing(out):
        out.mkdir(parents=True, exist_ok=True)
    note_output(out)
    if scheduler is None:
        report(Notice(f"Device: {choose_device(device).description}."))

    def shown(text: str) -> str:
        return pseudonym(chosen.pseudonym_key, text) if chosen.pseudonym_key else text

    names = [shown(name) for name in distinct_names(list(map(slide_path, paths)))]
    outcomes: dict[int, Prediction | SlideError] = {}
    jobs: dict[int, _Job] = {}
    for index, (path, match) in enumerate(zip(paths, matches, strict=True)):
        try:
            request = make_request(
                run,
                path,
                device=device,
                mpp=match.mpp if match else None,
                fallback_mpp=chosen.slide_mpp,
                covariates=match.columns if match else None,
                encoder_folder=encoder_folder,
                images=images[path],
                results=out / RESULTS_FOLDER,
            )
            if is_foreign(path):  # its maps are in the slide's pixels
                require_scale(path, request.inputs.mpp)
            jobs[index] = _Job(request, names[index], out, chosen.export)
        except SlideError as error:
            outcomes[index] = error
        report(Progress("Checking slides", index + 1, len(paths)))
    if chosen.slide_mpp and (own := sum(job.request.inputs.mpp is None for job in jobs.values())):
        report(Notice(f"--slide-mpp is for slides with no scale; {own} of these keep their own."))
    places = list(jobs)
    for place, outcome in map_slides(_predict_slide, list(jobs.values()), "Predicting", scheduler, report):
        outcomes[places[place]] = outcome

    predictions = []
    for index, name in enumerate(names):
        if isinstance(outcome := outcomes[index], SlideError):
            report(Notice(f"No answer: {outcome}"))
            _remove_earlier_output(out, name)
            outcome = unanswered(name, paths[index], run.model, outcome)
        predictions.append(outcome)
    patients = [shown(match.patient) if match and match.patient else "" for match in matches]
    for index, (prediction, patient) in enumerate(zip(predictions, patients, strict=True)):
        prediction.row.update(patient=patient, slide_id=jobs[index].request.slide_id if index in jobs else "")
    write_table(out / "slides.csv", [each.row for each in predictions])
    with writing(out):
        (out / "cases.csv").unlink(missing_ok=True)
    if any(patients):
        write_table(out / "cases.csv", list(case_rows(run.model, predictions, patients)))
    return predictions


def unanswered(name: str, path: Path, model: Model, error: SlideError) -> Prediction:
    """Its note calls the slide by `name` alone."""
    note = str(error).replace(str(path.absolute()), name).replace(str(path), name)
    row = slide_row(name, model, None, note.replace(path.name, Path(name).name))
    return Prediction(name, None, row, failed=not isinstance(error, NoDiagnosisError))


def _predict_slide(job: _Job, report: Reporter) -> Prediction:
    request = job.request
    require_shared(job.out)
    result = serve(request, report)
    run, *_ = load_run(request.run, request.run_id, request.encoder_folder)
    write_patches(slide_outputs(job.out, job.name)[0], run, result)
    write_result(portable_result_path(job.out / RESULTS_FOLDER, request.slide_id), result)
    if job.formats:
        image, inputs = request.pairing.image if request.pairing else request.slide, request.inputs
        opened = nullcontext() if is_stored(image) else open_slide(image, mpp=inputs.mpp, plane=inputs.plane)
        with opened as slide:
            for each in job.formats:
                export_slide(each, job.out, job.name, run, result, slide)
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


def _remove_earlier_output(out: Path, name: str) -> None:
    """Maps of an earlier file under this name must not pass for this one's."""
    with writing(out):
        for path in slide_outputs(out, name):
            path.unlink(missing_ok=True)


def case_rows(model: Model, predictions: Sequence[Prediction], patients: Sequence[str]) -> Iterator[Row]:
    cases = defaultdict(list)
    for prediction, patient in zip(predictions, patients, strict=True):
        if patient:
            cases[patient].append(prediction)
    by_class = [f"p_{name}" for name in model.classes]
    for patient, slides in cases.items():
        answered = {each.slide: each.summary for each in slides if each.summary}
        row: Row = dict.fromkeys(["patient", "prediction", *by_class, "deciding_slide", "disagree"])
        row |= {"patient": patient, "slides": len(slides), "unanswered": len(slides) - len(answered)}
        if answered:
            case = judge_case(model, list(answered.values()))
            row |= zip(by_class, case.probabilities, strict=True)
            row |= {"prediction": case.prediction, "disagree": case.disagree}
            row["deciding_slide"] = None if case.deciding is None else list(answered)[case.deciding]
        yield row
