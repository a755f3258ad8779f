"""A table's rows for slides that are to be predicted: their patients, scales and covariates."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from napari_emmil.cohort.cohort import find_heading, require_no_errors
from napari_emmil.cohort.matching import Absent, Match, match_rows, merge_repeats
from napari_emmil.cohort.names import SlideNames
from napari_emmil.cohort.options import TableOptions
from napari_emmil.cohort.tables.table import read_table
from napari_emmil.errors import CohortError
from napari_emmil.text import spellings, text_key


@dataclass(frozen=True)
class SlideRows:
    found: dict[Path, Match] = field(default_factory=dict)
    absent: list[Absent] = field(default_factory=list)
    has_patients: bool = False
    """Whether the table has a column of them."""


def read_slide_rows(
    table: Path,
    slides: Sequence[Path],
    options: TableOptions,
    covariates: Sequence[str] = (),
    *,
    required: bool = True,
) -> SlideRows:
    """The table needs no labels, and may list other slides; but if it is `required`, not only others.

    Each of `covariates` must be a column, and is in `Match.columns` under the name given here.
    """
    rows = read_table(table, options, lambda tab: bool(tab.candidates("slide") or tab.candidates("patient")))
    matching = match_rows(rows, SlideNames(list(dict.fromkeys(slides))))
    problems = matching.problems
    patients = spellings(match.patient for group in matching.matches.values() for match in group)
    found = {}
    for path, group in matching.matches.items():
        match, clashes = merge_repeats(path.name, group, {})
        problems += clashes
        asked = {name: match.columns[find_heading(table, list(match.columns), name)] for name in covariates}
        found[path] = replace(
            match, patient=patients[text_key(match.patient)], columns={**match.columns, **asked}
        )
    require_no_errors(table, problems)
    if required and slides and not found:
        raise CohortError(
            f"No row of {table} names any of these slides, such as {slides[0].name}. Check its names."
        )
    return SlideRows(found, matching.absent, rows.find("patient") is not None)
