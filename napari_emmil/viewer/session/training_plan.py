"""What a set-up amounts to: the table's preview, the checked cohort and the estimate."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from napari_emmil.cohort.cohort import Cohort, Problem
from napari_emmil.cohort.options import TableOptions
from napari_emmil.cohort.preview import Preview, preview_table
from napari_emmil.errors import CohortError
from napari_emmil.model.target import background_class
from napari_emmil.progress import Reporter
from napari_emmil.settings import Settings
from napari_emmil.study.setup import Setup
from napari_emmil.study.study import NO_STUDY
from napari_emmil.training.check import checked_cohort
from napari_emmil.training.cost import Estimate, estimate


@dataclass(frozen=True, eq=False)
class Setup:
    """What to train and evaluate on, and how."""

    labels: Path | None = None
    slides: Path | None = None
    table: TableOptions = field(default_factory=TableOptions)
    settings: Settings = field(default_factory=Settings)
    device: str = "auto"


@dataclass(frozen=True)
class Plan:
    """Filled in from the top, as far as the set-up allows. Training can start if there is an estimate."""

    setup: Setup
    preview: Preview
    problems: tuple[Problem, ...]
    cohort: Cohort | None = None
    background: str | None = None
    estimate: Estimate | None = None


def make_plan(setup: Setup, earlier: Plan | None, report: Reporter) -> Plan:
    """The slides are not opened again if the `earlier` plan was sound, and only other settings differ."""
    labels, slides, table, settings = setup.labels, setup.slides, setup.table, setup.settings
    assert labels
    preview = preview_table(labels, slides, table)
    plan = Plan(setup, preview, preview.problems)
    if slides is None:
        return plan
    try:
        same = (
            earlier
            and earlier.preview == preview
            and earlier.setup.settings.covariates == settings.covariates
            and earlier.setup.settings.mpp == settings.mpp
        )
        cohort = earlier.cohort if earlier and earlier.estimate and same else None
        cohort = cohort or checked_cohort(Setup(labels, (slides,), table, settings), NO_STUDY, report)[1]
        plan = replace(plan, problems=cohort.problems, cohort=cohort)
        if cohort.errors:
            return plan
        background = background_class(cohort.classes, settings.background_class)
    except CohortError as error:
        return replace(plan, problems=(Problem("error", None, str(error)),))
    return replace(plan, background=background, estimate=estimate(cohort, settings))
