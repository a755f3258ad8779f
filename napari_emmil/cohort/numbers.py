"""Numbers and missing values as people type them."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal

from napari_emmil.text import folded, spellings, text_key

SPREADSHEET_ERRORS = frozenset(
    ("#n/a", "#ref!", "#value!", "#name?", "#div/0!", "#num!", "#null!", "#nv", "#n/d", "#n/b", "#n/a n/a")
)
# Of people, R, pandas, SAS, databases, the GDC and, in square brackets, cBioPortal and TCGA.
_MISSING = SPREADSHEET_ERRORS | {
    *("", "na", "n/a", "n.a.", "n.a", "<na>", "nan", "null", "\\n", "?", ".", "--", "'--", "---"),
    *("unknown", "missing", "not available", "not reported", "not applicable", "not evaluated"),
    *("not allowed to collect", "[discrepancy]", "[pending]"),
}
_NO_NUMBER = ("-", "none")  # among categories, these can mean negative
_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]{1,2})?")
_GROUPED = re.compile(
    r"[+-]?[1-9][0-9]{0,2}(?P<mark>[ '.,])[0-9]{3}((?P=mark)[0-9]{3})*((?!(?P=mark))[.,][0-9]+)?"
)
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")


def is_missing(cell: str) -> bool:
    return (key := folded(cell)) in _MISSING or key.strip("[]").replace("_", " ") in _MISSING


def parse_number(cell: str) -> float | None:
    """The number, with a decimal point or comma; NaN for a missing value; None for any other text."""
    key = text_key(cell)
    if _NUMBER.fullmatch(key):
        return float(key.replace(",", "."))
    if grouped := _GROUPED.fullmatch(key):
        return float(key.replace(grouped["mark"], "").replace(",", "."))
    return math.nan if is_missing(key) or key in _NO_NUMBER else None


def equal_numbers(texts: Iterable[str]) -> list[list[str]]:
    """Groups such as 007 and 7, or 1.1 and 1.10: different ids, unless a spreadsheet rewrote one."""
    groups = defaultdict(list)
    for key, text in spellings(texts).items():
        if _NUMBER.fullmatch(key):
            groups[Decimal(key.replace(",", "."))].append(text)
        if (grouped := _GROUPED.fullmatch(key)) and (digits := key.replace(grouped["mark"], "")).isdigit():
            groups[Decimal(digits)].append(text)
    return sorted(sorted(group) for group in groups.values() if len(group) > 1)


def ambiguous_numbers(cells: Sequence[str]) -> set[str]:
    """Cells such as 1,234, where the rest of their column does not show that the mark is a decimal one."""
    numbers = {cell for cell in cells if _NUMBER.fullmatch(text_key(cell))}
    unclear = {cell for cell in numbers if _THOUSANDS.fullmatch(text_key(cell))}
    decimal_marks = {mark for cell in numbers - unclear for mark in ".," if mark in cell} or {"."}
    return {cell for cell in unclear if not decimal_marks & set(cell)}


class StoredNumber(str):
    """A workbook cell that holds a number. It may have been typed, and be shown, with more zeros."""
