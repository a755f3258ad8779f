"""From a label table and a folder to a cohort, with every problem found on the way."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from napari_emmil.cohort.cohort import Cohort, Entry, Problem, in_row_order
from napari_emmil.cohort.covariates import Covariate
from napari_emmil.cohort.labelling import LabelledSlide, label_slides, read_label_table, unknown_labels
from napari_emmil.cohort.options import TableOptions
from napari_emmil.cohort.probe import SLIDE_FILES, Probe, Source
from napari_emmil.cohort.shortcuts import best_revealed_class
from napari_emmil.cohort.splits import patients_per_class, require_enough_patients
from napari_emmil.errors import CohortError
from napari_emmil.progress import Reporter, silent
from napari_emmil.slides.patches import too_coarse
from napari_emmil.text import listing, text_key

RARE_BELOW = 5
"""Patients in a class."""
_CONFOUNDED = 0.8  # balanced accuracy from the scanner or the scale alone
_DETERMINED = 0.85  # the same from a covariate, which is meant to say something
_SCALE_TOLERANCE = 0.1


def check_cohort(
    labels: Path,
    slides: Path,
    options: TableOptions = TableOptions(),  # noqa: B008 (frozen)
    *,
    resolve: Callable[[Entry], Entry] = lambda entry: entry,
    needed_mpp: float = math.inf,
    covariates: Sequence[str] = (),
    folds: int | None = None,
    training: bool = True,
    source: Source = SLIDE_FILES,
    report: Reporter = silent,
) -> Cohort:
    """The labelled slides that can be opened. Raises only if the table or its columns cannot be found.

    `resolve` fills in the scale and the plane that were typed for a slide. `needed_mpp` is the model's fine
    scale. With `folds`, a class with fewer patients is an error. A cohort that is not for `training` may have
    a single class.
    """
    table = read_label_table(labels, options)
    labelled, problems = label_slides(table, slides, source.list_files(slides))
    if unknown := unknown_labels(table):
        message = f"No row has the label to merge or leave out: {listing(unknown, repr)}. Check its spelling."
        problems.append(Problem("error" if training else "warning", None, message))

    entries = []
    for slide, probe in zip(
        labelled, source.probe_all([s.match.path for s in labelled], report), strict=True
    ):
        if isinstance(probe, Probe):
            entries.append(resolve(_entry(slide, probe)))
        else:
            problems.append(Problem("error", slide.match.row, probe))
    problems += [*_scale_problems(entries if source.needs_scale else (), needed_mpp), *_copies(entries)]

    usable = tuple(entry for entry in entries if entry.label)
    cohort = Cohort(
        usable, tuple(sorted({entry.label for entry in usable})), table=labels, merge=options.merge
    )
    problems += _class_problems(cohort, folds, training)
    if usable:
        problems += _confounders(cohort)
        problems += (problem for name in covariates for problem in _covariate_problems(cohort, name))
    return replace(cohort, problems=in_row_order(problems))


def _entry(slide: LabelledSlide, probe: Probe) -> Entry:
    return Entry(
        name=slide.name,
        path=slide.match.path,
        slide_id=probe.slide_id,
        label=slide.label,
        patient=slide.patient,
        mpp=slide.match.mpp,
        stated_mpp=slide.match.mpp,
        row=slide.match.row,
        columns=slide.match.columns,
        file_mpp=(probe.spacing.x + probe.spacing.y) / 2 if probe.spacing else None,
        scanner=probe.scanner,
        stated_label=slide.stated_label,
    )


def _scale_problems(entries: Sequence[Entry], needed_mpp: float) -> Iterator[Problem]:
    for entry in entries:
        if entry.effective_mpp is None:
            message = f"The scale of {entry.name} is unknown. Give its µm/px in a column named mpp."
            yield Problem("error", entry.row, message)
        elif fault := too_coarse(entry.name, entry.effective_mpp, needed_mpp):
            yield Problem("warning", entry.row, fault)  # the files are sound: another --mpp mends it
        if (
            entry.mpp
            and entry.file_mpp
            and not math.isclose(entry.mpp, entry.file_mpp, rel_tol=_SCALE_TOLERANCE)
        ):
            message = f"{entry.name} is read at {entry.mpp:g} µm/px, not its own {entry.file_mpp:.4g}."
            yield Problem("warning", entry.row, message)


def _copies(entries: Sequence[Entry]) -> Iterator[Problem]:
    by_content = defaultdict(list)
    for entry in entries:
        by_content[entry.slide_id].append(entry)
    for first, *copies in by_content.values():
        for copy in copies:
            message = (
                f"{copy.name} is the same image as {first.name} (row {first.row}). Keep only one of them."
            )
            yield Problem("error", copy.row, message)


def _class_problems(cohort: Cohort, folds: int | None, training: bool) -> Iterator[Problem]:
    if not cohort.entries:
        yield Problem(
            "error", None, "No row has both a label and a slide that opens. Check the table and folder."
        )
    elif training and len(cohort.classes) == 1:
        yield Problem(
            "error", None, f"Every slide is '{cohort.classes[0]}'. Training needs two classes or more."
        )
    try:
        require_enough_patients(cohort.labels, cohort.patients, folds or 0)
    except CohortError as error:
        yield Problem("error", None, str(error))
    for name, count in sorted(patients_per_class(cohort.labels, cohort.patients).items()):
        if (folds or 0) <= count < RARE_BELOW:
            message = (
                f"The class '{name}' is rare, with {count} patient{'s' * (count > 1)}. "
                "Add patients, merge it with another (--merge) or leave it out (--leave-out)."
            )
            yield Problem("warning", None, message)


def _confounders(cohort: Cohort) -> Iterator[Problem]:
    # Rounded, because the last digits of a scale do not show in the pixels.
    scales = [f"{entry.effective_mpp or math.nan:.2f}" for entry in cohort.entries]
    scanners = [entry.scanner for entry in cohort.entries]
    # The table's own scanner column can tell apart machines whose files look alike.
    for what, cells in (("scanner", scanners), ("scanner", cohort.column("scanner")), ("scale", scales)):
        accuracy, name = best_revealed_class(cohort, cells)
        if accuracy >= _CONFOUNDED:
            message = (
                f"The {what} predicts the label: alone, it tells '{name}' from the rest with {accuracy:.0%} "
                "balanced accuracy. A model may learn that, not the disease. Scan all classes alike."
            )
            yield Problem("warning", None, message)


def _covariate_problems(cohort: Cohort, name: str) -> Iterator[Problem]:
    try:
        cells = cohort.column(name)
    except CohortError as error:
        yield Problem("error", None, str(error))
        return
    covariate = Covariate.from_cells(name, cells)
    if covariate.levels == ():
        yield Problem("error", None, f"The covariate '{name}' has no values. Fill it in or do without it.")
    elif covariate.levels and all(map(_is_own_name, cells, cohort.entries)):
        message = f"The covariate '{name}' names the slide or patient, and would enter the model. Omit it."
        yield Problem("error", None, message)
    elif covariate.levels and len(covariate.levels) > max(2, len(set(cohort.patients)) / 2):
        message = (
            f"The covariate '{name}' is read as categories, nearly one for each patient "
            f"({listing(covariate.levels, repr)}). If it is a quantity, leave only numbers in its cells."
        )
        yield Problem("warning", None, message)
    for index, fault in covariate.faults(cells).items():
        yield Problem("error", cohort.entries[index].row, fault)
    accuracy, label = best_revealed_class(cohort, cells)
    if accuracy >= _DETERMINED:
        message = (
            f"The covariate '{name}' nearly determines the label: alone, it tells '{label}' from the rest "
            f"with {accuracy:.0%} balanced accuracy. A model that uses it says little about the images."
        )
        yield Problem("warning", None, message)


def _is_own_name(cell: str, entry: Entry) -> bool:
    return text_key(cell) in map(text_key, (entry.patient, entry.name, entry.path.name, entry.path.stem))
