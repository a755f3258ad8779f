"""Labels that are ordered: grades, numbers and censored times, and the groups that EM learns them by."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from napari_emmil.cohort.cohort import Entry, Fault, Outcome, Problem, find_heading
from napari_emmil.cohort.numbers import ambiguous_numbers, is_missing, parse_number
from napari_emmil.cohort.tables.table import Table
from napari_emmil.errors import CohortError
from napari_emmil.mil.survival import FollowUp
from napari_emmil.mil.weights import patient_weights
from napari_emmil.text import column_key, listing, text_key

GROUPS = {"number": ("low", "high"), "survival": ("low risk", "high risk")}
_MOST_GRADES = 10
_QUANTITY = re.compile(
    r"[<>~≤≥]?=? ?[+-]?[0-9][0-9.,]*(e[+-]?[0-9]+)? ?(%|d|m|mo|y|yrs?|(day|week|month|year)s?)?"
    r"|[0-9]{1,4}([-/.])[0-9]{1,2}\4[0-9]{1,4}( [0-9:]+)?"
)
_TIME_HEADING = re.compile(r"days|weeks|months|years|time|followup")
_REVERSED_HEADING = re.compile(r"censor|alive|living|survived")
_FLAGS = dict.fromkeys(("1", "true", "yes", "y"), True) | dict.fromkeys(("0", "false", "no", "n"), False)
_HAPPENED = "dead deceased died death event progressed progression recurred recurrence relapse relapsed"
_WORDS = (
    dict.fromkeys([*_HAPPENED.split(), "recurred/progressed"], True)
    | dict.fromkeys(("alive", "living", "censored", "diseasefree"), False)
    | {f"no{word}": False for word in _HAPPENED.split()}
)


@dataclass
class Labelled:
    """The slides as the target reads them."""

    entries: list[Entry]
    classes: tuple[str, ...]
    problems: list[Problem] = field(default_factory=list)
    unknown: list[Entry] = field(default_factory=list)
    """Left out, because their outcome is marked as missing."""


def read_outcomes(entries: Sequence[Entry], table: Table, training: bool) -> Labelled:
    kind, column = table.options.kind, table.require("label")
    if kind == "ordinal":
        return _graded(entries, column, table.options.order)
    if kind != "classes":
        return _measured(entries, table, column, training)
    found = Labelled(list(entries), tuple(sorted({entry.label for entry in entries})))
    if training and table.options.target == "auto":
        found.problems += _doubt_classes(found.classes, column)
    return found


def grouped(entries: Sequence[Entry]) -> list[Entry]:
    """With each number or time labelled low or high, going by these slides alone."""
    outcomes = [entry.outcome for entry in entries if entry.outcome]
    if not outcomes or (names := GROUPS.get(outcomes[0].kind)) is None:
        return list(entries)
    values = np.array([each.value for each in outcomes])
    weights = patient_weights([entry.patient for entry in entries])
    if outcomes[0].kind == "survival":
        events = np.array([bool(each.event) for each in outcomes])
        high = FollowUp(values, events, weights).residuals > 0
    else:
        median = np.quantile(values, 0.5, weights=weights, method="inverted_cdf")
        high = values > median if median < values.max() else values == median
    return [
        replace(entry, label=names[is_high]) for entry, is_high in zip(entries, high.tolist(), strict=True)
    ]


def parse_event(cell: str) -> bool | None:
    """Whether it happened, as people write it; None for any other text."""
    key = text_key(cell)
    if coded := re.match(r"([01]) ?:", key):  # cBioPortal's 1:DECEASED
        key = coded[1]
    return _FLAGS.get(key, _WORDS.get(column_key(key)))


def _doubt_classes(classes: Sequence[str], column: str) -> Iterator[Problem]:
    numbers = [name for name in classes if _QUANTITY.fullmatch(text_key(name))]
    if len(numbers) < max(3, len(classes) / 2):
        return
    are_grades = len(numbers) <= _MOST_GRADES and all(re.fullmatch(r"-?\d\d?", text_key(x)) for x in numbers)
    if are_grades and not _TIME_HEADING.search(column_key(column)):
        message = (
            f"The numbers in '{column}' are taken as classes with no order. Grades need --target ordinal."
        )
        yield Problem("note", None, message)
    else:
        message = (
            f"'{column}' looks like a number or a time ({listing(numbers, most=4)}), and would become "
            f"{len(classes):,} classes. Set --target to number, survival or ordinal, or else to classes."
        )
        yield Problem("error", None, message)


def _graded(entries: Sequence[Entry], column: str, order: Sequence[str]) -> Labelled:
    found = Labelled(list(entries), tuple(sorted({entry.label for entry in entries})))
    places: dict[str, float | None]
    if order:
        listed = {text_key(name): place for place, name in enumerate(order)}
        places = {name: listed.get(text_key(name)) for name in found.classes}
    else:
        places = {name: parse_number(name) for name in found.classes}
    known = {name: place for name, place in places.items() if place is not None and not math.isnan(place)}
    if lacking := [name for name in found.classes if name not in known]:
        message = (
            f"The place of {listing(lacking, repr)} among the grades is not known. Give every grade in "
            "--order, the lowest first, or leave it out (--leave-out)."
        )
        return replace(found, problems=[Problem("error", None, message)])
    grades = tuple(sorted(known, key=known.__getitem__))
    graded = [replace(e, outcome=Outcome("ordinal", (column,), grades.index(e.label) + 1)) for e in entries]
    return Labelled(graded, grades)


def _measured(entries: Sequence[Entry], table: Table, column: str, training: bool) -> Labelled:
    kind = table.options.kind
    assert kind != "classes"
    columns = (column, _event_column(table)) if kind == "survival" else (column,)
    found, in_percent = (
        Labelled([], GROUPS[kind]),
        all("%" in e.label or is_missing(e.label) for e in entries),
    )
    texts = [entry.label.rstrip("% ") if in_percent else entry.label for entry in entries]
    ambiguous = ambiguous_numbers(texts)
    for entry, text in zip(entries, texts, strict=True):
        value, cell = parse_number(text), entry.columns[columns[-1]]
        event = parse_event(cell) if kind == "survival" else None
        if value is None:
            fault = column, f"'{text}' is not a number. Correct it, or write NA."
        elif text in ambiguous:
            fault = column, f"'{text}' could be thousands or a decimal. Write 1234 or 1.2340."
        elif kind == "survival" and value < 0:
            fault = column, f"the time {text} is negative. Correct it, or write NA."
        elif math.isnan(value) or (kind == "survival" and is_missing(cell)):
            found.unknown.append(entry)
            continue
        elif kind == "survival" and event is None:
            fault = (
                columns[-1],
                f"'{cell}' is no known event. Write 1 or dead for one, and 0 or alive for none.",
            )
        else:
            found.entries.append(replace(entry, outcome=Outcome(kind, columns, value, event)))
            continue
        alike = Fault(f"cells of '{fault[0]}' cannot be used")
        found.problems.append(Problem("error", entry.row, f"In '{fault[0]}', {fault[1]}", alike))
    if rows := sorted({entry.row for entry in found.unknown}):
        message = f"These rows have no {' or '.join(map(repr, columns))}, and are not used: {listing(rows)}."
        found.problems.append(Problem("warning", None, message))
    outcomes = {entry.outcome for entry in found.entries if entry.outcome}
    if kind == "survival":
        found.problems += _several_follow_ups(found.entries)
    if training and outcomes and (len(outcomes) == 1 or {each.event for each in outcomes} == {False}):
        message = f"Every slide has the same '{columns[-1]}', so there is nothing to learn. Check the column."
        found.problems.append(Problem("error", None, message))
    return replace(found, entries=grouped(found.entries))


def _event_column(table: Table) -> str:
    if not table.options.event_column:
        raise table.lacks("chosen event column", "Survival needs one: choose it with --event-column.")
    heading = find_heading(table.path, table.headings, table.options.event_column)
    if _REVERSED_HEADING.search(column_key(heading)) and any(
        text_key(row.cells[heading]) in _FLAGS for row in table.rows
    ):
        raise CohortError(
            f"In a column named '{heading}', 1 could mean an event or none. Write dead and alive, or make a "
            "column 'event' in which 1 is an event, and choose it with --event-column."
        )
    return heading


def _several_follow_ups(entries: Sequence[Entry]) -> Iterator[Problem]:
    rows: dict[str, dict[Outcome | None, int]] = defaultdict(dict)
    for entry in entries:
        rows[entry.patient].setdefault(entry.outcome, entry.row)
    for patient, own in rows.items():
        if len(own) > 1:
            message = (
                f"Patient {patient} has different times or events (rows {listing(sorted(own.values()))}). "
                "Give each patient one follow-up."
            )
            yield Problem("error", min(own.values()), message, Fault("patients have two follow-ups", patient))
