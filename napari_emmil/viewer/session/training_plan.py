"""What a set-up amounts to: the table's preview, the checked cohort and the estimate."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from napari_emmil.cohort.cohort import Cohort, Problem
from napari_emmil.cohort.preview import Preview, preview_table
from napari_emmil.cohort.probe import SLIDE_FILES
from napari_emmil.errors import EmmilError, StoppedError
from napari_emmil.features.cohorts import has_pixels
from napari_emmil.features.sources.choose import find_files, slide_path
from napari_emmil.model.target import stated_target
from napari_emmil.nets.encoders.known import with_encoder_defaults
from napari_emmil.progress import Reporter
from napari_emmil.slides.patches import too_coarse
from napari_emmil.study.setup import Setup
from napari_emmil.study.study import Study
from napari_emmil.training.preparation.check import checked_cohort
from napari_emmil.training.preparation.cost import Estimate, estimate

_FILES = replace(SLIDE_FILES, find=lambda folder: list(map(slide_path, find_files(folder))))
Stamps = dict[Path, tuple[int, int] | None]
"""The time and the size of each file; None for one that is missing."""


@dataclass(frozen=True, eq=False)
class Plan:
    """Filled in from the top, as far as the set-up allows. Training can start if there is an estimate."""

    setup: Setup
    study: Study
    stamps: Stamps
    """Of the files and folders whose change would outdate it."""
    preview: Preview
    problems: tuple[Problem, ...]
    cohort: Cohort | None = None
    estimate: Estimate | None = None


def stamps_of(paths: Iterable[Path]) -> Stamps:
    stamps: Stamps = dict.fromkeys(paths)
    for path in stamps:
        with suppress(OSError):
            status = path.stat()
            stamps[path] = status.st_mtime_ns, status.st_size
    return stamps


def make_plan(setup: Setup, study: Study, earlier: Plan | None, report: Reporter) -> Plan:
    """The slides are not opened again if the `earlier` plan was sound, and only other settings differ."""
    labels, table, settings = setup.labels, setup.table, with_encoder_defaults(setup.settings)
    assert labels
    tables, folders = stamps_of(filter(None, (labels, table.patient_table))), stamps_of(setup.slides)
    preview = preview_table(labels, setup.slides or None, table, _FILES)
    plan = Plan(setup, study, tables | folders, preview, preview.problems)  # a missing slide may yet arrive
    if not setup.slides:
        return plan
    try:
        same = earlier and earlier.estimate and _checks(earlier) == _checks(replace(plan, stamps=tables))
        cohort = earlier.cohort if earlier and same else None
        cohort = cohort or checked_cohort(setup, study, report)[1]
        plan = replace(
            plan, problems=(*_too_coarse(cohort, settings.mpp[0]), *cohort.problems), cohort=cohort
        )
        if any(problem.severity == "error" for problem in plan.problems):
            return plan
        stated_target(cohort, settings)
        return replace(plan, stamps=tables, estimate=estimate(cohort, settings))
    except StoppedError:
        raise
    except EmmilError as error:
        return replace(plan, problems=(Problem("error", None, str(error)),))


def _checks(plan: Plan) -> tuple[object, ...]:
    """All that the check of a cohort depends on."""
    setup, settings = plan.setup, plan.setup.settings
    unused = {"p1", "p2", "sigma", "rounds", "epochs", "locations", "seed", "evidence", "corrections", "keep"}
    return (
        plan.study,
        plan.stamps,
        plan.preview,
        setup.slides,
        setup.table,
        settings.model_dump(exclude=unused),
    )


def _too_coarse(cohort: Cohort, needed: float) -> list[Problem]:
    scales = [entry.effective_mpp or 0 for entry in cohort.entries]
    if not (scales and has_pixels(cohort) and too_coarse("", min(scales), needed)):
        return []
    message = (
        f"Every slide is too coarse for patches at {needed:g} µm/px: the finest has {min(scales):.3g}. "
        "Raise “Fine µm/px” under Settings."
    )
    return [Problem("error", None, message)]
