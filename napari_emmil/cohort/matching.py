"""Pairs the rows of a table with slide files, without opening any."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from napari_emmil.cohort.cohort import Problem
from napari_emmil.cohort.names import SlideNames
from napari_emmil.cohort.numbers import SPREADSHEET_ERRORS, parse_number
from napari_emmil.cohort.table import Row, Table, read_table
from napari_emmil.slides.slide import CREDIBLE_MPP
from napari_emmil.text import listing, spellings, text_key

_MPP_UNIT = re.compile(r"\s*([µμu]m|microns?)(\s*/\s*(px|pixel))?$", re.IGNORECASE)
_TCGA_PATIENT = re.compile(r"TCGA-[A-Z0-9]{2}-[A-Z0-9]{4}(?![A-Z0-9])", re.IGNORECASE)


@dataclass(frozen=True)
class Match:
    """A file and a row that speaks of it. `patient` is empty where nothing says who that is."""

    path: Path
    row: int
    patient: str
    mpp: float | None
    columns: Mapping[str, str]


@dataclass
class Matching:
    matches: dict[Path, list[Match]] = field(default_factory=dict)
    """Every row that speaks of each file."""
    unmatched: list[Problem] = field(default_factory=list)
    """Why a row has no file. That matters only if the row is wanted."""
    problems: list[Problem] = field(default_factory=list)
    patient_column: str | None = None


@dataclass(frozen=True)
class _Claim:
    """A row names a slide, or the start of its slides' names."""

    row: Row
    name: str
    where: str = ""


def match_rows(table: Table, names: SlideNames) -> Matching:
    by_prefix = table.options.match_prefix
    result = Matching(problems=_overflows(table))
    patient_column = table.find("patient")
    if table.options.patient_table:
        second = _read_patient_table(table, table.options.patient_table)
        result.problems += [Problem("error", None, f"In {second.path}: {p}") for p in _overflows(second)]
        claims = _join(table, second, result.unmatched, result.problems)
        mpp_column = (second if second.candidates("mpp") else table).find("mpp")
    else:
        by_patient = patient_column if by_prefix and not table.find("slide") else None
        or_else = ". If each row is a patient, use --match-prefix or --patient-table"
        column = by_patient or table.require("slide", or_else)
        claims = [_Claim(row, row.cells[column]) for row in table.rows]
        mpp_column = table.find("mpp")
    if patient_column and any(row.cells[patient_column] for row in table.rows):
        result.patient_column = patient_column

    ids_of: dict[Path, dict[str, _Claim]] = defaultdict(dict)
    for claim in claims:
        number, cells, _ = claim.row
        for path in _find_files(claim, names, by_prefix, result):
            mpp = _parse_mpp(cells[mpp_column], claim, result.problems) if mpp_column else None
            barcode = barcode_patient(path.name)
            if result.patient_column:
                patient = cells[result.patient_column]
                patient = "" if text_key(patient) in SPREADSHEET_ERRORS else patient
            else:
                patient = barcode or (claim.name if by_prefix else "")
            result.matches.setdefault(path, []).append(Match(path, number, patient, mpp, cells))
            if by_prefix:
                ids_of[path].setdefault(text_key(claim.name), claim)
    for path, ids in ids_of.items():
        if len(ids) > 1:
            del result.matches[path]
            rivals = listing(ids.values(), lambda claim: f"'{claim.name}' (row {claim.row.number})")
            message = f"{path.name} starts with more than one id: {rivals}. Use --patient-table instead."
            result.problems += [Problem("error", claim.row.number, message) for claim in ids.values()]
    return result


def barcode_patient(file_name: str) -> str:
    """The patient in a TCGA barcode; empty for any other name."""
    return match[0] if (match := _TCGA_PATIENT.match(file_name)) else ""


def merge_repeats(
    name: str, group: Sequence[Match], classes: Mapping[int, str | None]
) -> tuple[Match, list[Problem]]:
    """One match for a file that several rows may name. `classes` has each row's class, by row number."""
    first = group[0]
    if len(group) == 1:
        return first, []
    scales = {match.mpp for match in group} - {None}
    patients = spellings(match.patient for match in group)
    clashes = [
        f"{what} ({listing(sorted(values))})"
        for what, values in (
            ("labels", {"left out" if label is None else f"'{label}'" for label in classes.values()}),
            ("patients", {f"'{patient}'" for patient in patients.values()}),
            ("scales", set(map(str, scales))),
        )
        if len(values) > 1
    ]
    rows = sorted({match.row for match in group})
    where = f"{name} is listed more than once (rows {listing(rows)})"
    if clashes:
        message = f"{where}, with conflicting {' and '.join(clashes)}. Keep the right row only."
        problems = [Problem("error", row, message) for row in rows]
    else:
        problems = [Problem("warning", rows[-1], f"{where}. It is used once, without any cells that differ.")]
    agreed = {
        heading: cell if all(text_key(match.columns[heading]) == text_key(cell) for match in group) else ""
        for heading, cell in first.columns.items()
    }
    mpp = scales.pop() if len(scales) == 1 else None
    return Match(first.path, first.row, min(patients.values()), mpp, agreed), problems


def _find_files(claim: _Claim, names: SlideNames, by_prefix: bool, result: Matching) -> Sequence[Path]:
    row, unmatched = claim.row.number, result.unmatched
    if not claim.name:
        unmatched.append(
            Problem("error", row, f"{claim.where}It names no slide. Fill it in or delete the row.")
        )
        return []
    if by_prefix:
        if not (found := names.starting_with(claim.name)):
            message = f"{claim.where}No slide's name starts with '{claim.name}', so this row is not used."
            unmatched.append(Problem("warning", row, message))
        return found
    if len(found := names.find(claim.name)) == 1:
        return found
    problem = Problem("error", row, claim.where + names.explain(claim.name, found))
    (result.problems if found else unmatched).append(problem)
    return []


def _read_patient_table(labels: Table, path: Path) -> Table:
    """It may be another tab of the same workbook, and may call its patient column something else."""
    options = labels.options.model_copy(update={"sheet": None})
    second = read_table(path, options, lambda table: bool(table.candidates("slide")))
    if not second.candidates("patient"):
        return replace(second, options=options.model_copy(update={"patient_column": None}))
    return second


def _join(labels: Table, second: Table, unmatched: list[Problem], problems: list[Problem]) -> list[_Claim]:
    own_column = labels.require("patient")
    patient_column, slide_column = second.require("patient"), second.require("slide")
    slides_of = defaultdict(list)
    for row in second.rows:
        slides_of[text_key(row.cells[patient_column])].append(row)
    claims = []
    labelled = set()
    for row in labels.rows:
        patient = row.cells[own_column]
        if not patient:
            unmatched.append(
                Problem("error", row.number, "It names no patient. Fill it in or delete the row.")
            )
        elif slides := slides_of.get(text_key(patient)):
            labelled.add(text_key(patient))
            for slide in slides:
                joined = row._replace(cells=slide.cells | row.cells)
                claims.append(
                    _Claim(joined, slide.cells[slide_column], f"{second.path.name}, row {slide.number}: ")
                )
        else:
            message = f"The patient '{patient}' has no slide in {second.path.name}, so this row is not used."
            unmatched.append(Problem("warning", row.number, message))
    if rest := [
        row.cells[slide_column] for key in slides_of if key not in labelled for row in slides_of[key]
    ]:
        message = (
            f"{second.path.name} has slides whose patient has no label, which are not used: {listing(rest)}."
        )
        problems.append(Problem("warning", None, message))
    return claims


def _overflows(table: Table) -> list[Problem]:
    message = (
        "It has more cells than the header. Put quotation marks around any cell that holds the separator."
    )
    return [Problem("error", row.number, message) for row in table.rows if row.overflows]


def _parse_mpp(cell: str, claim: _Claim, problems: list[Problem]) -> float | None:
    mpp = parse_number(_MPP_UNIT.sub("", cell))
    low, high = CREDIBLE_MPP
    if mpp is not None and low <= mpp <= high:
        return mpp
    if mpp is None or not math.isnan(mpp):
        message = (
            f"{claim.where}The scale '{cell}' is not a number of µm/px from {low:g} to {high:g}. "
            "Most scanners give about 0.25 at 40X and 0.5 at 20X."
        )
        problems.append(Problem("error", claim.row.number, message))
    return None
