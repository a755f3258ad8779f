"""Gives each matched file one class and one patient."""

import os
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from napari_emmil.cohort.barcodes import barcode_patient, is_normal_tissue
from napari_emmil.cohort.cohort import Fault, Problem
from napari_emmil.cohort.matching import Match, Matching, match_rows, merge_repeats
from napari_emmil.cohort.names import SlideNames
from napari_emmil.cohort.options import TableOptions
from napari_emmil.cohort.tables.labels import Label, distinct_labels, doubtful_labels, unlabelled
from napari_emmil.cohort.tables.table import Table, read_table
from napari_emmil.slides.files import distinct_names, why_skipped
from napari_emmil.text import spellings, text_key


@dataclass(frozen=True)
class LabelledSlide:
    name: str
    label: str
    """Empty where the table gives none, or several; that is among the problems."""
    patient: str
    match: Match
    stated_label: str
    correction: str = ""
    """The name by which `relabel` speaks of it, if it does."""


@dataclass(frozen=True)
class Labelling:
    slides: list[LabelledSlide]
    """Sorted by name."""
    unused: list[LabelledSlide]
    """Slides that have a row, but are left out."""
    problems: list[Problem]
    absent: list[str]
    """The patient of each row that found no file."""


def read_label_table(path: Path, options: TableOptions) -> Table:
    def suits(table: Table) -> bool:
        return bool(table.candidates("label") and (table.candidates("slide") or table.candidates("patient")))

    return read_table(path, options, suits)


def label_slides(table: Table, folders: Sequence[Path], files: Sequence[Path]) -> Labelling:
    """The files that the table speaks of, and what is wrong with its rows."""
    labels, column = distinct_labels(table), table.require("label")
    label_of = {row.number: labels[text_key(row.cells[column])] for row in table.rows}
    names = SlideNames(files, folders)
    matching = match_rows(table, names)
    corrections, problems = _corrections(table.options, names, matching)
    corrected = {path: labels[text_key(table.options.relabel[name])] for path, name in corrections.items()}
    inherited = _inherited_by_normal_tissue(matching, label_of, corrected)

    groups = {path: group for path, group in matching.matches.items() if path not in inherited}
    stated = {
        path: {m.row: label for m in group if (label := corrected.get(path) or label_of[m.row]).is_stated}
        for path, group in groups.items()
    }
    used = [path for path in groups if any(label.becomes is not None for label in stated[path].values())]
    name_of = dict(zip(used, distinct_names(used), strict=True))
    slides = []
    for path in sorted(used, key=name_of.__getitem__):
        match, found = merge_repeats(
            name_of[path], groups[path], {r: x.becomes for r, x in stated[path].items()}
        )
        problems += found
        classes = {label.becomes for label in stated[path].values()}
        agreed = (classes.pop() or "") if len(classes) == 1 else ""
        slides.append(
            LabelledSlide(
                name_of[path],
                agreed,
                match.patient,
                match,
                stated[path][match.row].text,
                corrections.get(path, ""),
            )
        )
    unused = [
        LabelledSlide(
            path.name, "", group[0].patient, group[0], label_of[group[0].row].text, corrections.get(path, "")
        )
        for path, group in sorted(matching.matches.items())
        if path not in name_of
    ]

    # A row that gives no class needs no file, and one whose slides are labelled otherwise needs no label.
    needed = {slide.match.row for slide in slides} | {row.number for row in table.rows if row.overflows}
    needed |= {row for row, label in label_of.items() if label.becomes or label.is_oversight}
    problems += (p for p in matching.problems + matching.unmatched if p.row is None or p.row in needed)
    settled = {m.row for path, group in groups.items() if stated[path] or path in corrected for m in group}
    settled |= {problem.row or 0 for problem in matching.unmatched if problem.severity == "warning"}
    problems += unlabelled({r: x for r, x in label_of.items() if r not in settled and not x.is_stated})
    problems += doubtful_labels(
        [(slide.match.row, labels[text_key(slide.stated_label)]) for slide in slides], table.options
    )
    problems += _normal_tissue(inherited)
    problems += _unknown_patients(slides, matching.patient_column)
    unlisted = [path for path in files if path not in matching.matches]
    # An embedded slide goes by a path at which there is no file.
    skipped = {path: why for path in unlisted if os.path.lexists(path) and (why := why_skipped(path))}
    problems += (Problem("warning", None, why) for why in skipped.values())
    if unlisted := [path for path in unlisted if path not in skipped]:
        message = f"Files that no row uses ({len(unlisted):,} of {len(files):,}): {names.describe(unlisted)}."
        problems.append(Problem("note", None, message))
    if not table.has_header:
        problems.append(Problem("note", None, "The table has no header, so its first row is used as data."))
    patients = spellings(slide.patient for slide in slides)
    slides = [replace(s, patient=patients[text_key(s.patient)] or s.name) for s in slides]
    return Labelling(slides, unused, problems, [row.patient for row in matching.absent])


def _corrections(
    options: TableOptions, names: SlideNames, matching: Matching
) -> tuple[dict[Path, str], list[Problem]]:
    corrected, problems = {}, []
    for name, text in options.relabel.items():
        if len(found := names.find(name)) == 1 and found[0] in matching.matches:
            corrected[found[0]] = name
            now = f"is labelled '{text}'" if text else "is left out"
            message = f"{name} {now} by your correction, whatever the table says."
            fault = Fault("slides have a corrected label", name)
            problems.append(Problem("note", matching.matches[found[0]][0].row, message, fault))
        elif len(found) == 1:
            message = f"{name} has no row in the table, so the correction of its label does nothing."
            problems.append(Problem("warning", None, message))
        else:
            message = f"'{name}' is not one slide of the table. Mend or remove its correction (--relabel)."
            problems.append(Problem("error", None, message))
    return corrected, problems


def _inherited_by_normal_tissue(
    matching: Matching, label_of: Mapping[int, Label], corrected: Container[Path]
) -> set[Path]:
    """TCGA's slides of normal tissue whose rows are about the patient, and so about the tumour.

    A table with a row for each slide is about patients too if it labels one's tumour and normal tissue alike.
    """
    normal = {path for path in matching.matches if is_normal_tissue(path.name) and path not in corrected}
    said = {
        path: (barcode_patient(path.name), label_of[group[0].row].text)
        for path, group in matching.matches.items()
        if normal and label_of[group[0].row].becomes
    }
    tumours = {each for path, each in said.items() if not is_normal_tissue(path.name)}
    copied = {label for _, label in tumours} if any(said.get(path) in tumours for path in normal) else set()
    return {
        path
        for path in normal
        if all(match.through and not is_normal_tissue(match.through) for match in matching.matches[path])
        or (path in said and said[path][1] in copied)
    }


def _normal_tissue(inherited: set[Path]) -> Iterator[Problem]:
    if inherited:
        message = (
            f"Slides of normal tissue (TCGA sample types 10 to 19) do not take their patient's label, so "
            f"{len(inherited):,} are left out: {', '.join(sorted(path.name for path in inherited))}. "
            "To use them, give each a row and a label of its own."
        )
        yield Problem("note", None, message)


def _unknown_patients(slides: Sequence[LabelledSlide], column: str | None) -> list[Problem]:
    unknown = [slide for slide in slides if not slide.patient]
    if column:
        message = f"The patient ('{column}') is empty. Fill it in, so that their slides stay in one fold."
        return [
            Problem("error", slide.match.row, message, Fault("rows name no patient")) for slide in unknown
        ]
    if unknown:
        which = "slide" if len(unknown) == len(slides) else "slide with no TCGA barcode"
        message = (
            f"There is no patient column, so each {which} counts as a patient. If a patient has several "
            "slides, accuracy will look too good: add the column, or choose it with --patient-column."
        )
        return [Problem("warning", None, message)]
    message = "There is no patient column, so patients are taken from the file names or the matched prefixes."
    return [Problem("note", None, message)] if slides else []
