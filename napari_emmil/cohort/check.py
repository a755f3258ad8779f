"""From a label table and a folder to a cohort, with every problem found on the way."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from napari_emmil.cohort.cohort import Cohort, Entry, Fault, Problem, in_row_order
from napari_emmil.cohort.covariates import Covariate
from napari_emmil.cohort.labelling import LabelledSlide, label_slides, read_label_table
from napari_emmil.cohort.options import TableOptions
from napari_emmil.cohort.outcomes import read_outcomes
from napari_emmil.cohort.probe import SLIDE_FILES, Folders, Probe, Source, as_folders
from napari_emmil.cohort.shortcuts import best_revealed_class
from napari_emmil.cohort.splits import patients_per_class, require_enough_patients
from napari_emmil.cohort.tables.labels import distinct_labels, merges, unknown_labels
from napari_emmil.errors import CohortError, NoDiagnosisError
from napari_emmil.progress import Reporter, silent
from napari_emmil.slides.copies import Picture, find_copies
from napari_emmil.slides.patches import too_coarse
from napari_emmil.text import column_key, listing, text_key

RARE_BELOW = 5
"""Patients in a class."""
_CONFOUNDED = 0.8  # balanced accuracy from the scanner or the scale alone
_DETERMINED = 0.85  # the same from a covariate, which is meant to say something
_SCALE_TOLERANCE = 0.1


def check_cohort(
    labels: Path,
    slides: Folders,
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
    found = label_slides(table, folders := as_folders(slides), source.list_files(folders))
    labelled, unused, problems = found.slides, found.unused, found.problems
    if unknown := unknown_labels(table):
        message = f"No row has the label to merge or leave out: {listing(unknown, repr)}. Check its spelling."
        problems.append(Problem("error" if training else "warning", None, message))

    entries, sizes = [], {}
    for slide, probe in zip(
        labelled, source.probe_all([s.match.path for s in labelled], report), strict=True
    ):
        if isinstance(probe, Probe):
            entries.append(resolve(_entry(slide, probe)))
            sizes[entries[-1].path] = probe.size
        elif isinstance(probe, NoDiagnosisError):
            unused.append(slide)
            fault = Fault("files hold no patch", slide.name)
            problems.append(Problem("warning", slide.match.row, f"{probe} It is left out.", fault))
        else:
            fault = Fault("files cannot be used", slide.name, str(probe).replace(str(slide.match.path), ""))
            problems.append(Problem("error", slide.match.row, str(probe), fault))
    problems += [
        *_scale_problems(entries if source.needs_scale else (), needed_mpp),
        *_copies(entries, sizes, report),
    ]

    read = read_outcomes([entry for entry in entries if entry.label], table, training)
    usable, unknown_names = tuple(read.entries), {entry.name for entry in read.unknown}
    unused += (slide for slide in labelled if slide.name in unknown_names)
    accounted = {entry.name for entry in usable} | {slide.name for slide in unused}
    cohort = Cohort(
        usable,
        read.classes,
        table=labels,
        merge=merges(distinct_labels(table).values(), options),
        unused=tuple((slide.patient, slide.match.path) for slide in unused),
        lacking=(*found.absent, *(slide.patient for slide in labelled if slide.name not in accounted)),
    )
    problems += read.problems
    if any(problem.severity == "error" for problem in read.problems):  # what follows would only repeat them
        return replace(cohort, problems=in_row_order(problems))
    problems += _class_problems(cohort, folds, training)
    if usable:
        problems += _confounders(cohort)
        for name in covariates:
            if column_key(name) in map(column_key, (table.require("label"), options.event_column or "")):
                message = f"The column '{name}' is the label, so it cannot be a covariate too. Omit it."
                problems.append(Problem("error", None, message))
            else:
                problems += _covariate_problems(cohort, name)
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
            yield Problem("error", entry.row, message, Fault("slides have no scale", entry.name))
        elif fault := too_coarse(entry.name, entry.effective_mpp, needed_mpp):
            # The files are sound: another --mpp mends it.
            yield Problem("warning", entry.row, fault, Fault("scans have too few pixels", entry.name))
        if (
            entry.mpp
            and entry.file_mpp
            and not math.isclose(entry.mpp, entry.file_mpp, rel_tol=_SCALE_TOLERANCE)
        ):
            message = f"{entry.name} is read at {entry.mpp:g} µm/px, not its own {entry.file_mpp:.4g}."
            yield Problem("warning", entry.row, message, Fault("slides are given another scale", entry.name))


def _copies(
    entries: Sequence[Entry], sizes: Mapping[Path, tuple[int, int] | None], report: Reporter
) -> Iterator[Problem]:
    firsts: dict[str, Entry] = {}
    pairs = [(first, e, "") for e in entries if (first := firsts.setdefault(e.slide_id, e)) is not e]
    pictured = [(entry, size) for entry in firsts.values() if (size := sizes[entry.path])]
    for one, other in find_copies([Picture(e.path, e.slide_id, *size) for e, size in pictured], report):
        pairs.append((pictured[one][0], pictured[other][0], ", saved in another way"))
    for first, copy, how in pairs:
        message = (
            f"{copy.name} is the same image as {first.name} (row {first.row}){how}. Keep only one of them."
        )
        # Within one patient and class, a second file reaches no other fold and contradicts nothing.
        is_harmless = how and (first.patient, first.label) == (copy.patient, copy.label)
        fault = Fault("slides are copies", f"{copy.name} of {first.name}")
        yield Problem("warning" if is_harmless else "error", copy.row, message, fault)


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
            yield Problem("warning", None, message, Fault("classes are rare", f"'{name}'"))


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
        yield Problem("error", cohort.entries[index].row, fault, Fault(f"cells of '{name}' cannot be read"))
    accuracy, label = best_revealed_class(cohort, cells)
    if accuracy >= _DETERMINED:
        message = (
            f"The covariate '{name}' nearly determines the label: alone, it tells '{label}' from the rest "
            f"with {accuracy:.0%} balanced accuracy. A model that uses it says little about the images."
        )
        yield Problem("warning", None, message)


def _is_own_name(cell: str, entry: Entry) -> bool:
    return text_key(cell) in map(text_key, (entry.patient, entry.name, entry.path.name, entry.path.stem))
