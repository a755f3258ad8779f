"""From a set-up to the cohort that a training would use, without running a network."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from napari_emmil.arrays import PathLike
from napari_emmil.cohort.check import check_cohort
from napari_emmil.cohort.cohort import Cohort, Problem
from napari_emmil.cohort.labelling import read_label_table
from napari_emmil.cohort.names import SlideNames
from napari_emmil.cohort.options import TableOptions
from napari_emmil.cohort.probe import Source, require_folders
from napari_emmil.cohort.tables.labels import unknown_labels
from napari_emmil.errors import CohortError, EmmilError, SlideError
from napari_emmil.features.cohorts import with_recipes_checked
from napari_emmil.features.pairing import with_slides
from napari_emmil.features.sources.choose import IMPORTED_FILES, PIXELS, find_files, slide_path, source_of
from napari_emmil.frames import TableLike
from napari_emmil.progress import Reporter, silent
from napari_emmil.study.setup import Setup
from napari_emmil.study.study import Study
from napari_emmil.text import listing

LEAST_PATIENTS = 2
"""Of each class, to train: one to learn from and one to hold out."""

Slides = PathLike | Sequence[PathLike] | None


def check(
    labels: "TableLike | None" = None,
    slides: Slides = None,
    *,
    study: Study | PathLike | None = None,
    report: Reporter = silent,
    **options: Any,
) -> Cohort:
    """The cohort that `train` would use with these options, and every problem that it has."""
    study = Study.open(study)
    return checked_cohort(study.setup, study, report, labels, slides, options)[1]


def checked_cohort(
    stored: Setup,
    study: Study,
    report: Reporter,
    labels: "TableLike | None" = None,
    slides: Slides = None,
    options: Mapping[str, Any] | None = None,
    *,
    least_patients: int | None = LEAST_PATIENTS,
    known: Mapping[str, str] | None = None,
) -> tuple[Setup, Cohort]:
    """The set-up of a study or a run, with what was given now in its place; and its cohort.

    `least_patients` of each class are needed; None is for a cohort that nothing is trained on. `known` has
    the earlier names of slides by their ids, beside those that the study knows.
    """
    setup = stored.updated(labels, slides, **options or {})
    if setup.labels is None or not setup.slides:
        raise EmmilError("Give a label table and its folder of slides (--slides), or a study (--study).")
    for path, what in [(setup.labels, "labels"), *((folder, "slides") for folder in setup.slides)]:
        if path in (stored.labels, *stored.slides) and not path.exists():
            raise CohortError(
                f"{path} is no longer there. Connect its drive, or give the new place of the {what}."
            )
    names = {**(known or {}), **study.index.names()}
    checked, cohort = _checked(setup, stored.table, names, study, report, least_patients)
    if (moved := study.follow_move(setup, (entry.slide_id for entry in cohort.entries))) != setup:
        checked, cohort = _checked(moved, stored.table, names, study, report, least_patients)
    if _is_own(checked, study):
        study.index.update((entry, entry.patient) for entry in cohort.entries)
    return checked, cohort


def _is_own(setup: Setup, study: Study) -> bool:
    """Another table or other slides, given for one call, must not pass for the study's."""
    own = study.setup
    return all(
        one and other and one.resolve() == other.resolve()
        for one, other in zip_longest((own.labels, *own.slides), (setup.labels, *setup.slides))
    )


def _checked(
    setup: Setup,
    stored: TableOptions,
    known: Mapping[str, str],
    study: Study,
    report: Reporter,
    least_patients: int | None,
) -> tuple[Setup, Cohort]:
    """Without the choices that no longer fit the table, and with renamed slides under their `known` names."""
    files, images = _listed_files(setup.slides)
    table, notes = _without_stale_choices(setup, stored, list(files))
    setup = replace(setup, table=table)
    cohort = _check(setup, files, images, study, report, least_patients)
    if renamed := _renamed(files, cohort, known):
        moved = set(renamed.values())
        files = {listed: path for listed, path in files.items() if path not in moved}
        files |= {setup.slides[0] / name: path for name, path in renamed.items()}
        cohort = _check(setup, files, images, study, report, least_patients)
        notes.append(Problem("note", None, f"Found by content, under other names: {listing(renamed)}."))
    return setup, replace(cohort, problems=(*cohort.problems, *notes))


def _check(
    setup: Setup,
    files: Mapping[Path, Path],
    images: Sequence[Path],
    study: Study,
    report: Reporter,
    least_patients: int | None,
) -> Cohort:
    assert setup.labels
    source = next(map(source_of, files.values()), PIXELS)
    cohort = check_cohort(
        setup.labels,
        setup.slides,
        setup.table,
        resolve=lambda entry: study.resolve(replace(entry, path=files[entry.path])),
        needed_mpp=setup.settings.mpp[0] if source.has_pixels else math.inf,  # features bring their own
        covariates=setup.settings.covariates,
        folds=least_patients,
        training=least_patients is not None,
        source=Source(
            lambda folder: [path for path in files if path.is_relative_to(folder)],
            lambda path: source.probe(files[path]),
            source.needs_scale,
        ),
        report=report,
    )
    cohort = replace(cohort, unused=tuple((patient, files[path]) for patient, path in cohort.unused))
    if images:
        cohort = with_slides(cohort, list(dict.fromkeys(files.values())), images, study)
    return with_recipes_checked(cohort, setup.settings, study)


def _listed_files(folders: Sequence[Path]) -> tuple[dict[Path, Path], list[Path]]:
    """Each file, by the path that a table knows it by; and the slides that come with imported features."""
    require_folders(folders)
    files = {slide_path(path): path for folder in folders for path in find_files(folder)}
    sources = set(map(source_of, files.values()))
    if sources == {IMPORTED_FILES, PIXELS}:
        images = [files.pop(path) for path in list(files) if source_of(path) is PIXELS]
        return files, images
    if len(sources) > 1:
        raise CohortError(
            f"{listing(folders)} hold different kinds of file. Give only slides, or only features."
        )
    return files, []


def _renamed(files: Mapping[Path, Path], cohort: Cohort, known: Mapping[str, str]) -> dict[str, Path]:
    """By earlier name, the files of slides that the table no longer finds."""
    used, names = {entry.path for entry in cohort.entries}, {listed.name for listed in files}
    lost = known.keys() - {entry.slide_id for entry in cohort.entries}
    lost = {each for each in lost if Path(known[each]).name not in names}
    found = {}
    if lost and any(problem.row or problem.parts for problem in cohort.problems):
        for path in sorted(set(files.values()) - used):
            with suppress(SlideError):
                if (slide_id := source_of(path).slide_id(path)) in lost:
                    found[known[slide_id]] = path
    return found


def _without_stale_choices(
    setup: Setup, stored: TableOptions, files: Sequence[Path]
) -> tuple[TableOptions, list[Problem]]:
    """A choice that was stored, about a label or a slide that has since gone, is no typing slip."""
    assert setup.labels
    table, gone = setup.table, set[str]()
    if stored.named_labels:
        gone = set(unknown_labels(read_label_table(setup.labels, table))) & stored.named_labels
    if stored.relabel:
        names = SlideNames(files, setup.slides)
        gone |= {name for name in stored.relabel if not names.find(name)}
    message = f"The table no longer has these labels or slides: {listing(sorted(gone), repr)}."
    return table.without(gone), [Problem("warning", None, message)] if gone else []
