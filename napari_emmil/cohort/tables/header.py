"""Which line of a table names its columns, if any does."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import NamedTuple

from napari_emmil.cohort.names import is_file_name
from napari_emmil.cohort.numbers import is_missing
from napari_emmil.cohort.tables.sheets import MAX_HEAD_ROWS, Line
from napari_emmil.text import column_key, tidy

ROW_NAMES = "row names"
"""The heading of the first column, which R and pandas write without one."""
_COMPARED_ROWS = 200

RoleOf = Callable[[str], str | None]
"""The role that a heading has unless the user chooses otherwise."""


class Layout(NamedTuple):
    places: dict[str, int]
    """Of each heading, among a line's cells."""
    width: int
    body: list[Line]
    has_header: bool


def find_layout(lines: list[Line], roles_in: Callable[[Sequence[str]], int], usual_role: RoleOf) -> Layout:
    """The header is the line that names the most roles, or else the first that is wider than a title."""
    head = [line.cells for line in lines[:MAX_HEAD_ROWS]]
    roles = list(map(roles_in, head))
    # cBioPortal's files describe their columns in four lines above the header.
    remarks = len(list(takewhile(lambda cells: cells[0].startswith("#"), head[:-1])))
    if remarks and (roles[remarks] or (remarks > 1 and max(roles[:remarks]) < 2)):
        lines, head, roles = lines[remarks:], head[remarks:], roles[remarks:]
    widths = [sum(map(bool, cells)) for cells in head]
    if len(head) > 1 and not head[0][0] and all(head[0][1:]) and head[1][0]:  # over row names
        widths[0] += 1
    wide = next(index for index, width in enumerate(widths) if width > max(widths) / 2)
    start = roles.index(max(roles)) if max(roles) > 1 else wide

    header = lines[start].cells
    below = [line.cells for line in lines[start + 1 : start + _COMPARED_ROWS]]
    if "slide" not in map(usual_role, header) and _is_data(header, below):
        width = max(len(line.cells) for line in lines[start:])
        return Layout({f"column {place + 1}": place for place in range(width)}, width, lines[start:], False)
    body = [line for line in lines[start + 1 :] if line.cells != header]  # tables pasted one below the other
    if _lacks_row_names(header, body, usual_role):
        header = ["", *header]
    if not header[0] and any(line.cells[0] for line in body):
        header = [ROW_NAMES, *header[1:]]
    return Layout(_number_repeats(header), len(header), body, True)


def _is_data(first: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether some cell looks like the ids below it, and none like a word that stands over numbers."""
    if list(first) == [str(place) for place in range(len(first))]:  # pandas numbers columns with no name
        return False
    alike = False
    for place, cell in enumerate(first):
        column = [cells[place] for cells in below if place < len(cells) and not is_missing(cells[place])]
        if not column or is_missing(cell):
            continue
        if is_file_name(cell):
            return True
        if _shape(cell) != cell or "0" in cell:
            alike |= _shape(cell) in map(_shape, column) or {len(cell)} == set(map(len, column))
        elif len(column) > 1 and all(re.search(r"\d", other) for other in column):
            return False
    return alike


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)


def _lacks_row_names(header: Sequence[str], body: Sequence[Line], usual_role: RoleOf) -> bool:
    """R's `write.table` starts each row with its name, and the header with nothing."""
    rows = [line.cells for line in body]
    if {len(cells) for cells in rows} != {len(header) + 1} or not any(cells[-1] for cells in rows):
        return False
    if len({cells[0] for cells in rows}) < max(2, len(rows)):
        return False
    if all(cells[0].isdigit() or cells[0] in cells[1:] for cells in rows):
        return True
    # Or else every row has slipped at a comma, or has a last cell with no heading.
    if body[0].may_slip or not all(cells[-1] for cells in rows):
        return False
    if "slide" not in (roles := list(map(usual_role, header))):
        return not any(is_file_name(cells[-1]) for cells in rows)
    place = roles.index("slide")
    return all(is_file_name(cells[place + 1]) and not is_file_name(cells[place]) for cells in rows)


def _number_repeats(header: Sequence[str]) -> dict[str, int]:
    """The place of each heading. A repeated one becomes `label (2)`, so that either can be chosen."""
    seen: Counter[str] = Counter()
    places = {}
    for place, heading in enumerate(map(tidy, header)):
        seen[key := column_key(heading)] += 1
        if heading:
            places[heading if seen[key] == 1 else f"{heading} ({seen[key]})"] = place
    return places
