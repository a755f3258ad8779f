"""From a label table and a folder of slides to figures that say how well a model does."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from napari_emmil.arrays import PathLike
from napari_emmil.cohort.cohort import Cohort
from napari_emmil.cohort.options import TableOptions
from napari_emmil.errors import CohortError
from napari_emmil.evaluation import external
from napari_emmil.evaluation.crossvalidation import CrossValidation
from napari_emmil.evaluation.folds import plan_folds
from napari_emmil.evaluation.merged_classes import scored_classes
from napari_emmil.evaluation.output_folder import claim
from napari_emmil.evaluation.record import Evaluation
from napari_emmil.evaluation.summary import Results
from napari_emmil.features.sources import is_stored, settings_for
from napari_emmil.model.run import Run
from napari_emmil.progress import Notice, Reporter, silent
from napari_emmil.settings import EvaluateOptions, Settings, split_options, take_options
from napari_emmil.store.files import digest
from napari_emmil.text import spellings, text_key
from napari_emmil.training.prepare import checked_cohort
from napari_emmil.training.train import begin, request_digest

MOST_GROUPS = 100


def evaluate(
    labels: PathLike,
    slides: PathLike,
    out: PathLike,
    *,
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
    labels, slides, out = (Path(path).absolute() for path in (labels, slides, out))
    chosen = take_options(EvaluateOptions, options)
    settings, table = split_options(options, Settings, TableOptions)
    run = run if run is None or isinstance(run, Run) else Run(run)
    if run:
        external.require_no_training(run, chosen, settings)
        own = run.model.settings.model_copy(update={"covariates": ()})  # the run has its own coding of these
        cohort = checked_cohort(labels, slides, own, table, report, least_patients=None)
    else:
        cohort = checked_cohort(labels, slides, settings, table, report)
        settings = settings_for(cohort, settings)
    cohort.require_valid()
    ways = scored_classes(run.model.classes if run else cohort.classes, chosen.score_as, cohort.labels)
    columns = {name: _groups(cohort, name) for name in chosen.by}
    inputs = (labels, table.patient_table)

    if run:
        kinds, warnings = external.overlap(run, cohort)
        for text in warnings:
            report(Notice(text))
        protocol = "A frozen model on this cohort; nothing was fitted."
        tested_with = run.model.settings.model_copy(update={"corrections": settings.corrections})
        request = digest(request_digest(cohort, tested_with, None), run.model.id)
        with claim(out, request, overwrite, inputs) as output:
            folds = [external.judge_with_run(run, cohort, settings, device, scheduler, report)]
            results = Results(cohort, folds, columns, kinds, protocol, warnings)
            return results.publish(output, ways, settings.seed, report)

    plan, protocol = plan_folds(cohort, chosen, settings.seed)
    hardware, encoder = begin(cohort, settings, device, report, scheduler)
    warnings = []
    if chosen.compare and is_stored(cohort.entries[0].path):
        warnings.append(
            "The baseline NM-LBP is left out: it reads pixels, and this cohort has only features."
        )
    how = (chosen.fold_column and cohort.column(chosen.fold_column), chosen.folds, chosen.compare)
    request = digest(request_digest(cohort, settings, encoder), how, version("napari-emmil"))
    with claim(out, request, overwrite, inputs) as output:
        validation = CrossValidation(
            cohort, plan, settings, chosen.compare, encoder, hardware, device, scheduler, report
        )
        results = Results(cohort, validation.run(output), columns, {}, protocol, warnings)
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
