"""Numbers and missing values as people type them."""

import math
import re
from collections.abc import Sequence

from napari_emmil.text import text_key

SPREADSHEET_ERRORS = frozenset(("#n/a", "#ref!", "#value!", "#name?", "#div/0!", "#num!", "#null!"))
_MISSING = SPREADSHEET_ERRORS | {
    *("", "na", "n/a", "n.a.", "nan", "null", "?", "--"),
    *("unknown", "missing", "not available", "not reported", "not applicable"),
}
_NO_NUMBER = ("-", ".", "none")  # among categories, these can mean negative
_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]{1,2})?")
_GROUPED = re.compile(
    r"[+-]?[1-9][0-9]{0,2}(?P<mark>[ '.,])[0-9]{3}((?P=mark)[0-9]{3})*((?!(?P=mark))[.,][0-9]+)?"
)
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")


def is_missing(cell: str) -> bool:
    return text_key(cell).strip("[]") in _MISSING


def parse_number(cell: str) -> float | None:
    """The number, with a decimal point or comma; NaN for a missing value; None for any other text."""
    key = text_key(cell)
    if _NUMBER.fullmatch(key):
        return float(key.replace(",", "."))
    if grouped := _GROUPED.fullmatch(key):
        return float(key.replace(grouped["mark"], "").replace(",", "."))
    return math.nan if is_missing(key) or key in _NO_NUMBER else None


def ambiguous_numbers(cells: Sequence[str]) -> set[str]:
    """Cells such as 1,234, where the rest of their column does not show that the mark is a decimal one."""
    numbers = {cell for cell in cells if _NUMBER.fullmatch(text_key(cell))}
    unclear = {cell for cell in numbers if _THOUSANDS.fullmatch(text_key(cell))}
    decimal_marks = {mark for cell in numbers - unclear for mark in ".," if mark in cell} or {"."}
    return {cell for cell in unclear if not decimal_marks & set(cell)}
