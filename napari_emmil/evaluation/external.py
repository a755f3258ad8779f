"""A frozen run on another cohort. Nothing is fitted."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from napari_emmil.cohort.cohort import Cohort
from napari_emmil.cohort.options import TableOptions
from napari_emmil.errors import EmmilError, SlideError
from napari_emmil.evaluation.folds import FoldResult, training_answers
from napari_emmil.export.tables import slide_row
from napari_emmil.model.run import Run
from napari_emmil.prediction.analyse import Request, load_run, serve
from napari_emmil.prediction.batch import Prediction, unanswered
from napari_emmil.prediction.slides import resolve_for
from napari_emmil.progress import Reporter
from napari_emmil.settings import EvaluateOptions, Settings
from napari_emmil.study.study import Study
from napari_emmil.text import listing, text_key
from napari_emmil.training.preparation.prepare import CohortMarks
from napari_emmil.workers.map_slides import map_slides

OVERLAP = "overlap"
NO_OVERLAP, SAME_SLIDE, SAME_PATIENT = "none", "same slide", "same patient id"


def require_no_training(run: Run, options: EvaluateOptions, settings: Settings) -> None:
    """Refuse an option that would be ignored. One that repeats the run's own setting is harmless."""
    own = run.model.settings.model_dump() | vars(run.model.selection)
    names = list(options.model_dump(exclude_defaults=True, exclude={"by", "score_as", "sensitivity"}))
    names += [
        name
        for name in sorted(settings.model_fields_set - {"seed", "corrections", "site_column"})
        if getattr(settings, name) != own[name]
    ]
    if "encoder" in names and encoder_folder(settings):
        names.remove("encoder")
    if names:
        given = ", ".join(f"--{name.replace('_', '-')}" for name in names)
        raise EmmilError(f"--run tests {run.folder} as it is and trains nothing, so leave out {given}.")


def target_options(run: Run, stored: TableOptions, given: Mapping[str, Any]) -> dict[str, Any]:
    """The table is read as the run's target. Its columns are by default named as in training."""
    scale = run.model.scale
    kind = scale.kind if scale else "classes"
    if given.get("target", "auto") not in ("auto", kind):
        raise EmmilError(f"The target of {run.folder} is {kind}, so leave out --target.")
    options: dict[str, Any] = {"target": kind, "order": run.model.classes if kind == "ordinal" else ()}
    for place, name in enumerate(("time_column", "event_column")):
        usual = (getattr(stored, name) or scale.columns[place]) if scale and kind == "survival" else None
        options[name] = given.get(name) or usual
    return options


def encoder_folder(settings: Settings) -> Path | None:
    """As for `predict`, --encoder can supply the run's encoder where it cannot be downloaded."""
    folder = Path(settings.encoder)
    return folder.absolute() if "encoder" in settings.model_fields_set and folder.is_dir() else None


def overlap(run: Run, cohort: Cohort) -> tuple[dict[str, str], list[str]]:
    """What each slide, by its id, shares with the run's training data; and warnings that name it."""
    if run.training is None:
        return {}, ["This run is a shared copy, which names no training slide, so overlap cannot be checked."]
    trained = {text_key(slide.patient) for slide in run.training.slides}
    same = [e for e in cohort.entries if any(map(run.training_slide, (e.slide_id, e.features_id or "")))]
    # A patient who has one slide in common is the same patient, whatever each table calls them.
    known = {e.patient for e in cohort.entries if text_key(e.patient) in trained} | {e.patient for e in same}
    kinds = {e.slide_id: SAME_PATIENT if e.patient in known else NO_OVERLAP for e in cohort.entries}
    kinds |= {entry.slide_id: SAME_SLIDE for entry in same}
    others = sorted({entry.patient for entry in cohort.entries if kinds[entry.slide_id] == SAME_PATIENT})
    found = {
        "slides that the run was trained on": [e.name for e in same],
        "other slides of its patients": others,
    }
    return kinds, [
        f"Overlap with the training data flatters these figures. The cohort has {what} ({len(names)}): "
        f"{listing(names)}. '{OVERLAP}' in slides.csv marks each; the rest are scored apart too."
        for what, names in found.items()
        if names
    ]


def predict_cohort(
    run: Run,
    cohort: Cohort,
    marks: CohortMarks,
    study: Study,
    encoder: Path | None,
    device: str,
    scheduler: str | None,
    report: Reporter,
) -> FoldResult:
    load_run(run.folder, run.model.id, encoder)
    cells = {each.name: cohort.column(each.name) for each in run.model.covariates}
    jobs = []
    for row, entry in enumerate(cohort.entries):
        known = {name: column[row] for name, column in cells.items()}
        slide = resolve_for(run, entry, study)
        jobs.append(Request(run.folder, run.model.id, slide, marks[entry.slide_id], known, device, encoder))
    predictions = {}
    for index, outcome in map_slides(_predict, jobs, "Testing", scheduler, report):
        entry = cohort.entries[index]
        if isinstance(outcome, SlideError):
            outcome = unanswered(entry.name, entry.path, run.model, outcome)
        predictions[entry.slide_id] = outcome
    answers = training_answers(run.training.slides if run.training else ())
    return FoldResult(name="", model=run.model, predictions=predictions, variants={}, training=answers)


def _predict(request: Request, report: Reporter) -> Prediction:
    name, result = request.slide.name, serve(request, report)
    return Prediction(name, result.summary, slide_row(name, request.load()[0].model, result), failed=False)
