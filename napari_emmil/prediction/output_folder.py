"""The folder that `predict` writes: which files there are its own, and whose slides each call left."""

import csv
import io
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import zip_longest
from pathlib import Path

from napari_emmil.errors import StoreError
from napari_emmil.export.formats import slide_outputs
from napari_emmil.export.pseudonyms import is_pseudonym
from napari_emmil.export.tables import write_table
from napari_emmil.slides.files import BATCH_INDEX
from napari_emmil.store.files import remove, write_bytes, writing
from napari_emmil.text import unguard_cell

SLIDES_TABLE, CASES_TABLE = "slides.csv", "cases.csv"
CASE_COLUMNS = ("deciding_slide", "disagree", "slides", "unanswered")
"""They follow the patient, the prediction and its probabilities."""
Cells = dict[str, str]


def require_replaceable(out: Path, slide_columns: Collection[str], *, pseudonyms: bool) -> None:
    """Refuse a folder in which predicting would destroy a table, or leave real names beside pseudonyms."""
    tables = {SLIDES_TABLE: slide_columns, CASES_TABLE: ("patient", "prediction", *CASE_COLUMNS)}
    for name, columns in tables.items():
        if (header := _header(out / name)) and _besides_classes(header) != _besides_classes(columns):
            raise StoreError(
                f"Predicting would replace {out / name}, which is not as predict wrote it. Choose a new "
                "folder with --out."
            )
    if pseudonyms and any(row["slide"] and not is_pseudonym(row["slide"]) for row in slides_named_in(out)):
        raise StoreError(f"{out} holds results under their real names. For pseudonyms, choose a new folder.")


def register(out: Path, batch: Sequence[Cells]) -> None:
    """Add a batch to the index before it starts. slides.csv lists only the last call, once that has ended.

    `basis` is a digest of all that a slide's files rest on. Those that rest on another slide, run or scale
    go now, so that they cannot pass for this batch's.
    """
    fresh, rows = {row["slide"]: dict(row) for row in batch}, []
    for old in _rows(out / BATCH_INDEX, batch[0]):
        if (new := fresh.get(old["slide"])) is None:
            rows.append(old)
            continue
        if old["basis"] != new["basis"]:
            remove(slide_outputs(out, new["slide"]))
        if old["slide_id"] == new["slide_id"]:
            new["patient"] = new["patient"] or old["patient"]
        elif old["slide_id"]:
            rows.append(old | {"slide": ""})  # its file in results/ stays, for the viewer
    write_table(out / BATCH_INDEX, [*rows, *fresh.values()])


def slides_named_in(out: Path) -> list[Cells]:
    """Rows with `slide`, `patient` and `slide_id`. A label table called slides.csv gives none."""
    columns = ("slide", "patient", "slide_id")
    listed = _rows(out / SLIDES_TABLE, (*columns, "prediction", "unfamiliar"))
    return listed + _rows(out / BATCH_INDEX, columns)


def drop_rows(table: Path, columns: Iterable[str], unwanted: Callable[[Cells], bool]) -> None:
    """Of a table that has those columns. The other rows stay exactly as they are."""
    if rows := _rows(table, columns):
        header, *lines = _lines(table)
        text = io.StringIO(newline="")
        kept = (line for line, row in zip(lines, rows, strict=True) if not unwanted(row))
        csv.writer(text).writerows([header, *kept])
        write_bytes(table, text.getvalue().encode(errors="surrogateescape"))


def _besides_classes(columns: Iterable[str]) -> set[str]:
    return {name for name in columns if not name.startswith("p_")}


def _header(table: Path) -> list[str]:
    return next(filter(None, _lines(table)), [])


def _rows(table: Path, columns: Iterable[str]) -> list[Cells]:
    """Empty if the table lacks one of the columns."""
    header, *lines = _lines(table) or [[]]
    if not set(columns) <= set(header):
        return []
    return [dict(zip_longest(header, map(unguard_cell, line), fillvalue="")) for line in lines]


def _lines(table: Path) -> list[list[str]]:
    with writing(table):
        if not table.is_file():
            return []
        with table.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
            try:
                return list(csv.reader(file))
            except csv.Error as error:
                raise StoreError(f"{table} is not a table ({error}). Move it away.") from None
