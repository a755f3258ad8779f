"""Pairs the rows of a table with slide files, without opening any."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from napari_emmil.cohort.barcodes import barcode_patient
from napari_emmil.cohort.cohort import Fault, Problem, Severity, in_row_order
from napari_emmil.cohort.names import SlideNames
from napari_emmil.cohort.numbers import equal_numbers, is_missing, parse_number
from napari_emmil.cohort.tables.table import Row, Table, read_table
from napari_emmil.slides.geometry import CREDIBLE_MPP
from napari_emmil.text import listing, spellings, text_key

_MPP_UNIT = re.compile(r"\s*([µμu]m|microns?)(\s*/\s*(px|pixel))?$", re.IGNORECASE)
_IS_PRIMARY = "diagnosis_is_primary_disease"


@dataclass(frozen=True)
class Match:
    """A file and a row that speaks of it. `patient` is empty where nothing says who that is."""

    path: Path
    row: int
    patient: str
    mpp: float | None
    columns: Mapping[str, str]
    through: str = ""
    """The id by which the row reached the file, if the row does not name the file itself."""
    name: str = ""
    """What the row calls the slide."""


@dataclass(frozen=True)
class Absent:
    """A slide that a row names, and that is not among the files."""

    row: int
    name: str
    patient: str


@dataclass
class Matching:
    matches: dict[Path, list[Match]] = field(default_factory=dict)
    """Every row that speaks of each file."""
    unmatched: list[Problem] = field(default_factory=list)
    """Why a row has no file. That matters only if the row is wanted."""
    problems: list[Problem] = field(default_factory=list)
    patient_column: str | None = None
    absent: list[Absent] = field(default_factory=list)


@dataclass(frozen=True)
class _Claim:
    """A row names a slide, or the start of its slides' names."""

    row: Row
    name: str
    where: str = ""
    through: str = ""


def match_rows(table: Table, names: SlideNames) -> Matching:
    by_prefix = table.options.match_prefix
    result = Matching(problems=_overflows(table))
    patient_column = table.find("patient")
    if table.options.patient_table:
        second = _read_patient_table(table, table.options.patient_table)
        result.problems += [
            Problem("error", None, f"In {second.path}: {p}") for p in in_row_order(_overflows(second))
        ]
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

    def patient_of(claim: _Claim, file_name: str) -> str:
        if result.patient_column:
            return "" if is_missing(cell := claim.row.cells[result.patient_column]) else cell
        return barcode_patient(file_name) or (claim.name if by_prefix else "")

    ids_of: dict[Path, dict[str, _Claim]] = defaultdict(dict)
    for claim in claims:
        number, cells, _ = claim.row
        if not (paths := _find_files(claim, names, by_prefix, result)):
            result.absent.append(Absent(number, claim.name, patient_of(claim, claim.name)))
        for path in paths:
            mpp = _parse_mpp(cells[mpp_column], claim, result.problems) if mpp_column else None
            patient = patient_of(claim, path.name)
            through = claim.through or (claim.name if by_prefix else "")
            result.matches.setdefault(path, []).append(
                Match(path, number, patient, mpp, cells, through, claim.name)
            )
            if by_prefix:
                ids_of[path].setdefault(text_key(claim.name), claim)
    for path, ids in ids_of.items():
        if len(ids) > 1:
            del result.matches[path]
            rivals = listing(ids.values(), lambda claim: f"'{claim.name}' (row {claim.row.number})")
            message = f"{path.name} starts with more than one id: {rivals}. Use --patient-table instead."
            fault = Fault("slides fit several ids", path.name)
            result.problems += [Problem("error", claim.row.number, message, fault) for claim in ids.values()]
    result.matches = {path: _of_primary_disease(group) for path, group in result.matches.items()}
    result.problems += _respelt_patients(m.patient for group in result.matches.values() for m in group)
    return result


def merge_repeats(
    name: str, group: Sequence[Match], classes: Mapping[int, str | None]
) -> tuple[Match, list[Problem]]:
    """One match for a file that several rows may name. A missing value yields to the other rows' cells.

    `classes` has the class of each row that states one, by row number.
    """
    first = next((match for match in group if match.row in classes), group[0])
    if len(group) == 1:
        return first, []
    scales = {match.mpp for match in group} - {None}
    patients = spellings(match.patient for match in group if match.patient)
    clashes = {
        what: values
        for what, values in (
            ("labels", {"left out" if label is None else f"'{label}'" for label in classes.values()}),
            ("patients", {f"'{patient}'" for patient in patients.values()}),
            ("scales", set(map(str, scales))),
        )
        if len(values) > 1
    }
    rows = sorted({match.row for match in group})
    where = f"{name} is listed more than once (rows {listing(rows)})"
    if clashes:
        told = " and ".join(f"{what} ({listing(sorted(values))})" for what, values in clashes.items())
        message = f"{where}, with conflicting {told}. Keep the right row only."
        fault = Fault(f"slides have rows that disagree about their {' and '.join(clashes)}", name)
        problems = [Problem("error", row, message, fault) for row in rows]
    else:
        message = f"{where}. It is used once, without any cells that differ."
        problems = [Problem("warning", rows[-1], message, Fault("slides have repeated rows", name))]
    agreed = {heading: _agreed([match.columns[heading] for match in group]) for heading in first.columns}
    mpp = scales.pop() if len(scales) == 1 else None
    return replace(first, patient=min(patients.values(), default=""), mpp=mpp, columns=agreed), problems


def _agreed(cells: Sequence[str]) -> str:
    stated = [cell for cell in dict.fromkeys(cells) if not is_missing(cell)] or cells[:1]
    return stated[0] if len(set(map(text_key, stated))) == 1 else ""


def _of_primary_disease(group: list[Match]) -> list[Match]:
    """The GDC gives a patient's earlier and later cancers rows too. Its slides are of the primary one."""
    column = len(group) > 1 and next((h for h in group[0].columns if h.endswith(_IS_PRIMARY)), None)
    return [match for match in group if not column or text_key(match.columns[column]) != "false"] or group


def _respelt_patients(patients: Iterable[str]) -> list[Problem]:
    return [
        Problem(
            "error",
            None,
            f"The patients {listing(ids, repr)} differ only in how a number is spelt. If they are one "
            "person, spell the id alike everywhere; if not, add a letter to one.",
            Fault("patient ids are spelt in several ways", "/".join(ids)),
        )
        for ids in equal_numbers(patients)
    ]


def _find_files(claim: _Claim, names: SlideNames, by_prefix: bool, result: Matching) -> Sequence[Path]:
    def unmatched(severity: Severity, message: str, plural: str) -> Sequence[Path]:
        problem = Problem(severity, claim.row.number, claim.where + message, Fault(plural, claim.name))
        result.unmatched.append(problem)
        return []

    name = claim.name
    if not name:
        return unmatched("error", "It names no slide. Fill it in or delete the row.", "rows name no slide")
    if by_prefix:
        if found := names.starting_with(name):
            return found
        missing = f"No slide's name starts with '{name}'"
        if alike := names.same_number(name):
            message = (
                f"{missing}. A spreadsheet may have made a number of the id in {names.describe(alike)}: type "
                "it as text, or else delete the row."
            )
            return unmatched("error", message, "ids are spelt unlike their slides' names")
        return unmatched("warning", f"{missing}, so this row is not used.", "ids have no slide")
    if len(found := names.find(name)) == 1:
        return found
    if found:
        message, fault = claim.where + names.explain(name, found), Fault("names fit several files", name)
        result.problems.append(Problem("error", claim.row.number, message, fault))
        return []
    if name.lower().endswith(".zip") and names.starting_with(name[:-4]):  # as in CAMELYON17's table
        message = f"'{name}' is an archive of slides, so this row is not used."
        return unmatched("warning", message, "rows are about archives")
    return unmatched("error", names.explain(name, found), "names fit no slide file")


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
        if is_missing(patient):
            message = "It names no patient. Fill it in or delete the row."
            unmatched.append(Problem("error", row.number, message, Fault("rows name no patient")))
        elif slides := slides_of.get(text_key(patient)):
            labelled.add(text_key(patient))
            for slide in slides:
                joined = row._replace(cells=slide.cells | row.cells)
                claims.append(
                    _Claim(
                        joined,
                        slide.cells[slide_column],
                        f"{second.path.name}, row {slide.number}: ",
                        patient,
                    )
                )
        else:
            message = f"The patient '{patient}' has no slide in {second.path.name}, so this row is not used."
            unmatched.append(
                Problem("warning", row.number, message, Fault("patients have no slide", patient))
            )
    problems += _respelt_patients([*slides_of, *(text_key(row.cells[own_column]) for row in labels.rows)])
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
        "It has more cells than the header. Give every column a heading, and put quotation marks around any "
        "cell that holds the separator."
    )
    fault = Fault("rows are too long")
    return [Problem("error", row.number, message, fault) for row in table.rows if row.overflows]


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
        problems.append(Problem("error", claim.row.number, message, Fault("rows have an impossible scale")))
    return None
