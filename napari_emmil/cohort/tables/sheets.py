"""From a CSV, TSV or workbook file to rows of text. No cell is ever taken for a number or a missing value."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import chardet
import clevercsv
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from napari_emmil.cohort.numbers import StoredNumber
from napari_emmil.errors import CohortError
from napari_emmil.text import unguard_cell

MAX_ROWS = 200_000
"""Rows that are not empty, below the header."""
MAX_BYTES = 200_000_000
MAX_HEAD_ROWS = 30
"""How far down the header may lie."""
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# A label table has too few accents to tell 8-bit encodings apart, so any other has to be named.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_SNIFFED_CHARACTERS = 32_000
_SPACED_BY_R = re.compile(r'"[^"\r\n]*"( "[^"\r\n]*")+[\r\n]')  # the header, as write.table has it by default
_SAVE_AGAIN = "Open it in a spreadsheet program and save it as .xlsx or as CSV UTF-8."


class Line(NamedTuple):
    number: int
    """As a spreadsheet shows it: from 1, and counting empty rows."""
    cells: list[str]
    may_slip: bool = False
    """Whether a separator typed in a text would have split its cell."""


def list_sheets(path: Path) -> list[str]:
    """A workbook's visible tabs. A text file has none."""
    if path.suffix.lower() not in WORKBOOK_SUFFIXES:
        return []
    with _explained(path), CalamineWorkbook.from_filelike(io.BytesIO(_read_bytes(path))) as book:
        return [
            sheet.name
            for sheet in book.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        ]


def read_lines(path: Path, sheet: str | None = None, encoding: str | None = None) -> list[Line]:
    """The rows that are not empty, of a workbook's tab or, with no tab, of a text file."""
    with _explained(path):
        data = _read_bytes(path)
        may_slip = False
        if sheet is None:
            text = _text(path, data, encoding)
            delimiter = _delimiter(text)
            rows, may_slip = _text_rows(path, text, delimiter), delimiter != "\t" and not text.startswith('"')
        else:
            with CalamineWorkbook.from_filelike(io.BytesIO(data)) as book:
                merges = path.suffix.lower() != ".ods"
                rows = _sheet_rows(book.get_sheet_by_name(sheet, load_merged_cells=merges), merges)
        lines = []
        for number, cells in enumerate(rows, 1):
            if any(cells):
                lines.append(Line(number, cells, may_slip))
                require_within_limit(path, len(lines) - MAX_HEAD_ROWS)
        return lines


def require_within_limit(path: Path, rows: int) -> None:
    if rows > MAX_ROWS:
        raise CohortError(
            f"{path} has more rows than the limit of {MAX_ROWS:,}. Keep only the rows that you use."
        )


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise CohortError(
            f"{path} cannot be opened. If Excel or another program has it open, close it there; "
            "otherwise ask for permission to read it."
        ) from error
    except OSError as error:
        raise CohortError(f"{path} cannot be read: {error.strerror or error}. Check the path.") from error
    except CalamineError as error:
        raise CohortError(
            f"{path} is damaged, has a password or is no workbook ({error}). {_SAVE_AGAIN}"
        ) from error
    except (UnicodeError, LookupError, clevercsv.Error) as error:
        raise CohortError(
            f"{path} cannot be read as text ({error}). {_SAVE_AGAIN} Or name its encoding with --encoding."
        ) from error


def _read_bytes(path: Path) -> bytes:
    if path.is_dir():
        raise CohortError(f"{path} is a folder. The label table is a CSV, TSV or xlsx file.")
    if path.stat().st_size > MAX_BYTES:
        raise CohortError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB for a table.")
    return path.read_bytes()


def _text(path: Path, data: bytes, encoding: str | None) -> str:
    encoding = encoding or chardet.detect(data, max_bytes=MAX_BYTES, include_encodings=_ENCODINGS)["encoding"]
    text = data.decode(encoding or "utf-8").removeprefix("\ufeff")
    if "\0" in text:
        raise CohortError(f"{path} is damaged or is not text: it holds NUL characters. {_SAVE_AGAIN}")
    return text


def _delimiter(text: str) -> str:
    dialect = clevercsv.Sniffer().sniff(text[:_SNIFFED_CHARACTERS], delimiters=list(",;\t|"))
    return " " if _SPACED_BY_R.match(text) else (dialect and dialect.delimiter) or ","


def _text_rows(path: Path, text: str, delimiter: str) -> Iterable[list[str]]:
    # Strict, because an unclosed quotation mark would otherwise swallow the rows below it.
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    finished = 0
    try:
        for cells in reader:
            finished += 1
            yield [unguard_cell(cell).strip() for cell in cells]
    except csv.Error as error:
        raise CohortError(
            f"{path} breaks off at row {finished + 1} ({error}). Look there for a stray quotation mark."
        ) from error


def _sheet_rows(sheet: CalamineSheet, merges: bool) -> Iterable[list[str]]:
    rows = sheet.to_python(skip_empty_area=False)
    # A cell merged downwards, such as a patient beside their slides, belongs to each of its rows.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if merges else ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return ([_cell_text(cell) for cell in row] for row in rows)


def _cell_text(cell: object) -> str:
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, int | float):
        return StoredNumber(f"{cell:.15g}")
    return unguard_cell(str(cell)).strip()
