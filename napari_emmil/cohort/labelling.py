"""Gives each matched file one class and one patient."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from napari_emmil.cohort.cohort import Problem
from napari_emmil.cohort.matching import Match, match_rows, merge_repeats
from napari_emmil.cohort.names import SlideNames
from napari_emmil.cohort.numbers import SPREADSHEET_ERRORS
from napari_emmil.cohort.options import TableOptions
from napari_emmil.cohort.table import Table, read_table
from napari_emmil.slides.files import distinct_names
from napari_emmil.text import spellings, text_key


@dataclass(frozen=True)
class Label:
    """One of the table's distinct labels. `becomes` is its class: None if left out, empty if it has none."""

    text: str
    rows: int
    becomes: str | None


@dataclass(frozen=True)
class LabelledSlide:
    name: str
    label: str
    """Empty where the table gives none, or several; that is among the problems."""
    patient: str
    match: Match
    stated_label: str


def read_label_table(path: Path, options: TableOptions) -> Table:
    def suits(table: Table) -> bool:
        return bool(table.candidates("label") and (table.candidates("slide") or table.candidates("patient")))

    return read_table(path, options, suits)


def distinct_labels(table: Table) -> dict[str, Label]:
    """By `text_key`, in alphabetical order."""
    column, options = table.require("label"), table.options
    cells = [row.cells[column] for row in table.rows]
    typed = spellings(cells)
    names = typed | spellings(options.merge.values())
    merged = {text_key(label): text_key(name) for label, name in options.merge.items()}
    left_out = set(map(text_key, options.leave_out))
    labels = {}
    for key, rows in sorted(Counter(map(text_key, cells)).items()):
        name = merged.get(key, key)
        becomes = None if {key, name} & left_out else "" if name in SPREADSHEET_ERRORS else names[name]
        labels[key] = Label(typed[key], rows, becomes)
    return labels


def unknown_labels(table: Table) -> list[str]:
    """Labels that the user wants merged or left out, but that no row has: typing slips, most likely."""
    options, known = table.options, set(distinct_labels(table))
    classes = known | set(map(text_key, options.merge.values()))
    return [label for label in options.merge if text_key(label) not in known] + [
        label for label in options.leave_out if text_key(label) not in classes
    ]


def label_slides(
    table: Table, folder: Path, files: Sequence[Path]
) -> tuple[list[LabelledSlide], list[Problem]]:
    """The files that the table uses, sorted by name, and what is wrong with its rows."""
    labels, column = distinct_labels(table), table.require("label")
    stated = {row.number: row.cells[column] for row in table.rows}
    class_of = {number: labels[text_key(cell)].becomes for number, cell in stated.items()}
    names = SlideNames(files, folder)
    matching = match_rows(table, names)
    left_out = {row.number for row in table.rows if class_of[row.number] is None and not row.overflows}
    problems = [problem for problem in matching.problems + matching.unmatched if problem.row not in left_out]
    unused = {problem.row for problem in matching.unmatched if problem.severity == "warning"}
    problems += [
        Problem("error", row.number, _no_label(row.cells[column]))
        for row in table.rows
        if class_of[row.number] == "" and row.number not in unused
    ]
    if unlisted := [path for path in files if path not in matching.matches]:
        message = f"Files that no row uses ({len(unlisted):,} of {len(files):,}): {names.describe(unlisted)}."
        problems.append(Problem("note", None, message))

    used = {
        p: group for p, group in matching.matches.items() if any(class_of[m.row] is not None for m in group)
    }
    slides = []
    for name, group in sorted(zip(distinct_names(list(used)), used.values(), strict=True)):
        match, found = merge_repeats(name, group, {m.row: class_of[m.row] for m in group})
        problems += found
        classes = {class_of[m.row] for m in group}
        label = (classes.pop() or "") if len(classes) == 1 else ""
        slides.append(LabelledSlide(name, label, match.patient, match, stated[match.row]))
    problems += _unknown_patients(slides, matching.patient_column)
    patients = spellings(slide.patient for slide in slides)
    return [replace(s, patient=patients[text_key(s.patient)] or s.name) for s in slides], problems


def _no_label(cell: str) -> str:
    cause = (
        f"The label is the spreadsheet error {cell}"
        if text_key(cell) in SPREADSHEET_ERRORS
        else "The label is empty"
    )
    return f"{cause}. Fill it in or delete the row."


def _unknown_patients(slides: Sequence[LabelledSlide], column: str | None) -> list[Problem]:
    unknown = [slide for slide in slides if not slide.patient]
    if column:
        message = f"The patient ('{column}') is empty. Fill it in, so that their slides stay in one fold."
        return [Problem("error", slide.match.row, message) for slide in unknown]
    if unknown:
        which = "slide" if len(unknown) == len(slides) else "slide with no TCGA barcode"
        message = (
            f"There is no patient column, so each {which} counts as a patient. If a patient has several "
            "slides, accuracy will look too good: add the column, or choose it with --patient-column."
        )
        return [Problem("warning", None, message)]
    message = "There is no patient column, so patients are taken from TCGA barcodes or the matched prefixes."
    return [Problem("note", None, message)] if slides else []
