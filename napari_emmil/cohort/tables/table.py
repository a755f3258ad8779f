"""Finds the tab, the header and the columns that matter in a table as people keep it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from napari_emmil.cohort.names import is_file_name
from napari_emmil.cohort.options import TableOptions
from napari_emmil.cohort.tables.header import ROW_NAMES, find_layout
from napari_emmil.cohort.tables.sheets import Line, list_sheets, read_lines, require_within_limit
from napari_emmil.errors import CohortError
from napari_emmil.text import column_key, text_key

Role = Literal["slide", "label", "patient", "mpp"]
_OTHER_NAMES: dict[Role, str] = {
    "slide": "slides slide_id slide_name slide_file slide_path "
    "filename file path image image_id image_name wsi",
    "label": "labels diagnosis class category",
    "patient": "patients patient_id patient_no patient_number patient# pid mrn "
    "case case_id case_no case_number case# subject subject_id submitter_id case_submitter_id "
    "cases.submitter_id bcr_patient_barcode",
    "mpp": "µm/px um/px µm/pixel um/pixel microns_per_pixel slide_mpp",
}
_OTHER_KEYS = {role: set(map(column_key, names.split())) for role, names in _OTHER_NAMES.items()}
ROLES = tuple(_OTHER_NAMES)
_SAMPLED_ROWS = 200
_NO_CHOICES = TableOptions()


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
    has_header: bool

    def candidates(self, role: Role) -> list[str]:
        """No column is among those of two roles, unless it was chosen for both."""
        if role == "slide":
            return self._slide_columns
        found = _candidates(self.headings, role, self.options)
        # The name of a slide tells nothing about which slides share a patient.
        return found if role != "patient" else [h for h in found if h not in self._slide_columns]

    @cached_property
    def _slide_columns(self) -> list[str]:
        """By heading, or else by what the cells look like."""
        options = self.options.model_copy(update={"patient_column": None})
        if (found := _candidates(self.headings, "slide", options)) or options.slide_column:
            return found
        free, rows = _free(self.headings, self.options), self.rows[:_SAMPLED_ROWS]
        files = [h for h in free if sum(is_file_name(row.cells[h]) for row in rows) > len(rows) / 2]
        is_named = ROW_NAMES in free and not all(row.cells[ROW_NAMES].isdigit() for row in rows)
        return files or [ROW_NAMES] * is_named

    def find(self, role: Role) -> str | None:
        """The column with that role, if there is one. Refuses a chosen one that is absent, or a tie."""
        found = self.candidates(role)
        for other in ROLES:
            if other != role and (shared := set(found) & set(self.candidates(other))):
                raise CohortError(
                    f"The column '{shared.pop()}' cannot be both the {role} and the {other}. "
                    f"Choose another with --{role}-column or --{other}-column."
                )
        if len(found) > 1 and any(row.cells[h] != row.cells[found[0]] for h in found for row in self.rows):
            raise CohortError(
                f"In {self.path}, each of the columns {', '.join(found)} could be the {role}. "
                f"Choose one with --{role}-column, or rename the others."
            )
        if (
            not found
            and (chosen := _chosen(role, self.options))
            and not _candidates(self.headings, role, self.options)
        ):
            raise self.lacks(f"column '{chosen}'", f"Choose one of those with --{self._option(role)}-column.")
        return found[0] if found else None

    def require(self, role: Role, or_else: str = "") -> str:
        if heading := self.find(role):
            return heading
        if taken := _candidates(self.headings, role, _NO_CHOICES):
            raise CohortError(
                f"The column '{taken[0]}' has another role already, so it cannot be the {role} too. "
                f"Choose the {role} column with --{role}-column."
            )
        name = self._option(role)
        raise self.lacks(f"column '{name}'", f"Choose the {name} column with --{name}-column{or_else}.")

    def _option(self, role: Role) -> str:
        return "time" if role == "label" and self.options.kind == "survival" else role

    def lacks(self, what: str, remedy: str) -> CohortError:
        tab = f" in the tab '{self.sheet}'" if self.sheet else ""
        if not self.has_header:
            first = ", ".join(f"'{heading}' ({cell})" for heading, cell in self.rows[0].cells.items())
            return CohortError(
                f"{self.path} has no header{tab}: row {self.rows[0].number} already holds data. Add a row "
                f"above it with headings such as slide and label, or go by these names: {first}. {remedy}"
            )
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
        _table(path, sheet, lines, options)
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


def _table(path: Path, sheet: str | None, lines: list[Line], options: TableOptions) -> Table:
    def roles_in(cells: Sequence[str]) -> int:
        return sum(bool(_candidates(cells, role, options)) for role in ROLES)

    def usual_role(cell: str) -> Role | None:
        return next((role for role in ROLES if _candidates([cell], role, _NO_CHOICES)), None)

    places, width, body, has_header = find_layout(lines, roles_in, usual_role)
    require_within_limit(path, len(body))
    rows = tuple(
        Row(
            number,
            {heading: cells[place] if place < len(cells) else "" for heading, place in places.items()},
            any(cells[width:]),
        )
        for number, cells, _ in body
    )
    if not has_header:  # a column then goes by its number too, or by its first cell
        names = {column_key(cell): heading for heading, cell in reversed(rows[0].cells.items())}
        names |= {str(place + 1): heading for heading, place in places.items()}
        chosen = ((role, name) for role in ROLES if (name := _chosen(role, options)))
        options = options.model_copy(
            update={f"{role}_column": names.get(column_key(name), name) for role, name in chosen}
        )
    return Table(path, sheet, tuple(places), rows, options, has_header)


def target_name(options: TableOptions) -> str:
    """What a training predicts: its column, or one word for any that is found by its usual name."""
    column = options.time_column or options.label_column
    if column is None or column_key(column) in {"label", *_OTHER_KEYS["label"]}:
        return {"survival": "Survival", "number": "Value"}.get(options.kind, "Label")
    return column


def _chosen(role: Role, options: TableOptions) -> str | None:
    chosen: str | None = getattr(options, f"{role}_column")
    return (role == "label" and options.time_column) or chosen


def _candidates(headings: Sequence[str], role: Role, options: TableOptions) -> list[str]:
    if chosen := _chosen(role, options):
        return [heading for heading in headings if column_key(heading) == column_key(chosen)]
    # Without a closing remark, as in "mpp (µm/px)".
    keys = {h: re.sub(r"[(\[].*[)\]]$", "", column_key(h)) for h in _free(headings, options)}
    name = {"number": "value", "survival": "time"}.get(options.kind) if role == "label" else None
    own = [heading for heading, key in keys.items() if key in (role, name)]
    if name == "time":  # a diagnosis is none
        return [heading for heading in own if keys[heading] == name]
    others = [heading for heading, key in keys.items() if key in _OTHER_KEYS[role]]
    if any(keys[heading].endswith(("submitterid", "barcode")) for heading in others):
        others = [heading for heading in others if keys[heading] != "caseid"]  # the GDC's is a UUID
    return own or others


def _free(headings: Sequence[str], options: TableOptions) -> list[str]:
    """A column chosen as the label, such as `case`, is not also found as the patient."""
    taken = {column_key(name) for role in ROLES if (name := _chosen(role, options))}
    return [heading for heading in headings if column_key(heading) not in taken]
