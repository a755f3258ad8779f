"""From a label table and a folder of slides to figures that say how well a model does."""

from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from napari_emmil.arrays import PathLike
from napari_emmil.cohort.cohort import Cohort
from napari_emmil.errors import CohortError, EmmilError
from napari_emmil.evaluation import external
from napari_emmil.evaluation.crossvalidation import CrossValidation
from napari_emmil.evaluation.folds import plan_folds, plan_site_folds
from napari_emmil.evaluation.merged_classes import scored_classes
from napari_emmil.evaluation.output_folder import Output, claim, resumes
from napari_emmil.evaluation.record import SITES_FOLDER, Evaluation
from napari_emmil.evaluation.summary import Results
from napari_emmil.features.cohorts import has_pixels, settings_for
from napari_emmil.frames import TableLike
from napari_emmil.model.run import Run
from napari_emmil.model.study_runs import foreign_classes
from napari_emmil.progress import Notice, Reporter, Writing, silent
from napari_emmil.settings import EvaluateOptions, Settings, take_options
from napari_emmil.store.files import digest
from napari_emmil.study.study import Study
from napari_emmil.text import column_key, spellings, text_key
from napari_emmil.training.confounds import site_cells
from napari_emmil.training.preparation.check import Slides, checked_cohort
from napari_emmil.training.preparation.prepare import begin, cohort_marks, request_digest

MOST_GROUPS = 100


def evaluate(
    labels: "TableLike | None" = None,
    slides: Slides = None,
    out: PathLike | None = None,
    *,
    study: Study | PathLike | None = None,
    run: Run | PathLike | None = None,
    device: str = "auto",
    scheduler: str | None = None,
    overwrite: bool = False,
    report: Reporter = silent,
    **options: Any,
) -> Evaluation:
    """Cross-validate, or test `run` as it is, and write tables, plots and a page to `out`.

    `options` are the fields of `EvaluateOptions`, `Settings` and `TableOptions`. The same call resumes an
    interrupted evaluation; with other `by` or `score_as` it scores the finished folds again.
    """
    study, chosen = Study.open(study), take_options(EvaluateOptions, options)
    run = None if run is None else Run.open(run)
    if run:
        settings = take_options(Settings, options)
        external.require_no_training(run, chosen, settings)
        own = run.model.settings.model_copy(update={"covariates": ()})  # the run has its own coding of these
        stored = replace(study.setup, settings=own)
        options |= external.target_options(run, stored.table, options)
        setup, cohort = checked_cohort(stored, study, report, labels, slides, options, least_patients=None)
    else:
        setup, cohort = checked_cohort(study.setup, study, report, labels, slides, options)
        settings = settings_for(cohort, setup.settings)
    cohort.require_valid()
    marks = cohort_marks(cohort, settings, study, foreign_classes(study, setup.table, cohort.classes), report)
    ways = []
    if not setup.table.has_values:
        ways = scored_classes(run.model.classes if run else cohort.classes, chosen.score_as, cohort.labels)
    elif chosen.score_as or chosen.compare:
        raise EmmilError(
            f"--score-as and --compare are for classes. Leave them out for a {setup.table.kind} target."
        )
    site_cells(cohort, settings.site_column)  # a misspelt column is refused before any work
    columns = {name: _groups(cohort, name) for name in chosen.by}
    how_scored = settings.site_column, chosen.sensitivity

    def claimed(request: str) -> AbstractContextManager[Output]:
        folder = Path(out).absolute() if out else study.output_for("evaluation", partial(resumes, request))
        report(Writing(folder))
        return claim(folder, request, overwrite, (setup.labels, setup.table.patient_table))

    if run:
        kinds, warnings = external.overlap(run, cohort)
        for text in warnings:
            report(Notice(text))
        protocol = "A frozen model on this cohort; nothing was fitted."
        request = digest(request_digest(cohort, marks, run.model.settings, None), run.model.id)
        with claimed(request) as output:
            how = (external.encoder_folder(settings), device, scheduler, report)
            folds = [external.predict_cohort(run, cohort, marks, study, *how)]
            results = Results(cohort, folds, columns, kinds, protocol, warnings, *how_scored)
            return results.publish(output, ways, settings.seed, report)

    plan, protocol = plan_folds(cohort, chosen, settings.seed)
    hardware, encoder = begin(cohort, settings, study, device, report, scheduler)
    warnings = []
    if chosen.compare and not has_pixels(cohort):
        warnings.append(
            "The baseline NM-LBP is left out: it reads pixels, and this cohort has only features."
        )
    site_plan = None
    if settings.site_column and column_key(settings.site_column) != column_key(chosen.fold_column or ""):
        try:
            site_plan = plan_site_folds(cohort, settings.site_column, chosen)
        except CohortError as error:
            warnings.append(
                f"Whole sites could not be held out, so these figures may not hold at another. {error}"
            )
    split = (chosen.fold_column and cohort.column(chosen.fold_column), chosen.folds, chosen.compare)
    request = digest(request_digest(cohort, marks, settings, encoder), split, version("napari-emmil"))
    with claimed(request) as output:
        validation = CrossValidation(
            cohort, marks, plan, settings, chosen.compare, encoder, hardware, device, scheduler, report
        )
        folds, sites = validation.run(output), None
        if site_plan:
            report(Notice("The same again, with whole sites held out."))
            with claim(output.folder / SITES_FOLDER, digest(request, SITES_FOLDER), True, ()) as second:
                apart = replace(validation, plan=site_plan[0], compare=False).run(second)
                results = Results(cohort, apart, columns, {}, site_plan[1], [], *how_scored)
                sites = results.publish(second, ways, settings.seed, report)
        results = Results(cohort, folds, columns, {}, protocol, warnings, *how_scored, sites)
        return results.publish(output, ways, settings.seed, report)


def _groups(cohort: Cohort, column: str) -> dict[str, str]:
    """Each slide's value in the column, by its id."""
    cells = cohort.column(column)
    names = spellings(cells)
    if len(names) > MOST_GROUPS:
        raise CohortError(
            f"The column '{column}' has {len(names):,} values, and --by takes at most {MOST_GROUPS}. "
            "Add a column with fewer, such as age groups."
        )
    pairs = zip(cohort.entries, cells, strict=True)
    return {entry.slide_id: names[text_key(cell)] or "(empty)" for entry, cell in pairs}
