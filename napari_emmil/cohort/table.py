"""Finds the tab, the header and the columns that matter in a table as people keep it."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from napari_emmil.cohort.options import TableOptions
from napari_emmil.cohort.sheets import MAX_HEAD_ROWS, Line, list_sheets, read_lines, require_within_limit
from napari_emmil.errors import CohortError
from napari_emmil.text import column_key, text_key, tidy

Role = Literal["slide", "label", "patient", "mpp"]
_OTHER_NAMES: dict[Role, str] = {
    "slide": "slides slide_id slide_name slide_file slide_path "
    "filename file path image image_id image_name wsi",
    "label": "labels diagnosis class category",
    "patient": "patients patient_id patient_no patient_number patient# pid mrn "
    "case case_id case_no case_number case# subject subject_id submitter_id case_submitter_id",
    "mpp": "µm/px um/px µm/pixel um/pixel microns_per_pixel slide_mpp",
}
_OTHER_KEYS = {role: set(map(column_key, names.split())) for role, names in _OTHER_NAMES.items()}
ROLES = tuple(_OTHER_NAMES)


class Row(NamedTuple):
    number: int
    cells: dict[str, str]
    overflows: bool
    """It has more cells than the header, so its cells may have slipped out of their columns."""


@dataclass(frozen=True)
class Table:
    path: Path
    sheet: str | None
    headings: tuple[str, ...]
    rows: tuple[Row, ...]
    options: TableOptions

    def candidates(self, role: Role) -> list[str]:
        return _candidates(self.headings, role, self.options)

    def find(self, role: Role) -> str | None:
        """The column with that role, if there is one. Refuses a chosen one that is absent, or a tie."""
        found = self.candidates(role)
        if len(found) > 1 and any(row.cells[h] != row.cells[found[0]] for h in found for row in self.rows):
            raise CohortError(
                f"In {self.path}, each of the columns {', '.join(found)} could be the {role}. "
                f"Choose one with --{role}-column, or rename the others."
            )
        if not found and (chosen := _chosen(role, self.options)):
            raise self.lacks(f"column '{chosen}'", f"Choose one of those with --{role}-column.")
        return found[0] if found else None

    def require(self, role: Role, or_else: str = "") -> str:
        if heading := self.find(role):
            return heading
        raise self.lacks(f"column '{role}'", f"Choose the {role} column with --{role}-column{or_else}.")

    def lacks(self, what: str, remedy: str) -> CohortError:
        tab = f" in the tab '{self.sheet}'" if self.sheet else ""
        return CohortError(
            f"{self.path} has no {what}{tab}. Its columns are: {', '.join(self.headings)}. {remedy}"
        )


def read_table(path: Path, options: TableOptions, suits: Callable[[Table], bool] = lambda _: True) -> Table:
    """The chosen tab, or else the only one that `suits`."""
    sheets = list_sheets(path)
    if sheets and options.sheet:
        chosen = [sheet for sheet in sheets if text_key(sheet) == text_key(options.sheet)]
        if not chosen:
            raise CohortError(f"{path} has no tab '{options.sheet}'. Choose one of: {', '.join(sheets)}.")
        sheets = chosen
    tabs: Sequence[str | None] = sheets
    tables = [
        _find_header(path, sheet, lines, options)
        for sheet in tabs or [None]
        if (lines := read_lines(path, sheet, options.encoding))
    ]
    if not tables:
        raise CohortError(f"{path} is empty. It needs a header, and a row for each slide.")
    tables = [table for table in tables if suits(table)] or tables
    if len(tables) > 1:
        names = ", ".join(f"'{table.sheet}'" for table in tables)
        raise CohortError(f"{path} has several tabs that could be meant: {names}. Choose one with --sheet.")
    return tables[0]


def _find_header(path: Path, sheet: str | None, lines: list[Line], options: TableOptions) -> Table:
    """The header is the row that names the most roles, or else the first that is wider than a title."""
    head = [line.cells for line in lines[:MAX_HEAD_ROWS]]
    roles = [sum(bool(_candidates(cells, role, options)) for role in ROLES) for cells in head]
    widths = [sum(map(bool, cells)) for cells in head]
    wide = next(index for index, width in enumerate(widths) if width > max(widths) / 2)
    start = roles.index(max(roles)) if max(roles) > 1 else wide

    header = lines[start].cells
    require_within_limit(path, len(lines) - start - 1)
    places = _number_repeats(header)
    rows = (
        Row(
            number,
            {heading: cells[place] if place < len(cells) else "" for heading, place in places.items()},
            any(cells[len(header) :]),
        )
        for number, cells in lines[start + 1 :]
        if cells != header  # tables pasted one below the other
    )
    return Table(path, sheet, tuple(places), tuple(rows), options)


def _number_repeats(header: Sequence[str]) -> dict[str, int]:
    """The place of each heading. A repeated one becomes `label (2)`, so that either can be chosen."""
    seen: Counter[str] = Counter()
    places = {}
    for place, heading in enumerate(map(tidy, header)):
        seen[key := column_key(heading)] += 1
        if heading:
            places[heading if seen[key] == 1 else f"{heading} ({seen[key]})"] = place
    return places


def _chosen(role: Role, options: TableOptions) -> str | None:
    chosen: str | None = getattr(options, f"{role}_column")
    return chosen


def _candidates(headings: Sequence[str], role: Role, options: TableOptions) -> list[str]:
    if chosen := _chosen(role, options):
        return [heading for heading in headings if column_key(heading) == column_key(chosen)]
    # Without a closing remark, as in "mpp (µm/px)".
    keys = {heading: re.sub(r"[(\[].*[)\]]$", "", column_key(heading)) for heading in headings}
    own = [heading for heading, key in keys.items() if key == role]
    others = [heading for heading, key in keys.items() if key in _OTHER_KEYS[role]]
    return own or [heading for heading in others if heading not in _taken(headings, options)]


def _taken(headings: Sequence[str], options: TableOptions) -> list[str]:
    """A column chosen as the label, such as `case`, is not also the patient."""
    return _candidates(headings, "label", options) if options.label_column else []
