"""CSV tables that scripts can parse and that a spreadsheet shows as text, never as formulas."""

import csv
import io
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path

import numpy as np

from napari_emmil.errors import StoreError
from napari_emmil.export.answers import answer_cells
from napari_emmil.export.areas import LEFT_OUT, analysed_mm2, has_scale, left_out_mm2
from napari_emmil.export.maps import Maps
from napari_emmil.features.recipe import has_map
from napari_emmil.model.record import Model
from napari_emmil.model.result import SlideResult, Summary
from napari_emmil.model.run import Run
from napari_emmil.store.files import replacing, write_bytes, writing
from napari_emmil.text import guard_cell, unguard_cell

Row = dict[str, object]


def write_table(path: Path, rows: Sequence[Mapping[str, object]], columns: Sequence[str] = ()) -> None:
    write_bytes(path, table_bytes(rows, columns))


def table_bytes(rows: Sequence[Mapping[str, object]], first_columns: Sequence[str] = ()) -> bytes:
    """Further columns come in order of first use. None, NaN and a missing key give an empty cell."""
    columns = list(dict.fromkeys([*first_columns, *(column for row in rows for column in row)]))
    lines = ([_cell(row.get(column)) for column in columns] for row in rows)
    return _csv([map(guard_cell, columns), *lines]).encode(errors="backslashreplace")


def read_rows(path: Path) -> list[dict[str, str]]:
    """Of a table that we wrote; none if it is not there."""
    header, *lines = _lines(path) or [[]]
    return [dict(zip_longest(header, map(unguard_cell, line), fillvalue="")) for line in lines]


def drop_rows(path: Path, columns: Collection[str], unwanted: Callable[[dict[str, str]], bool]) -> None:
    """Of a table that we wrote with those columns. The other rows keep whatever was typed in them."""
    if rows := read_rows(path):
        if not set(columns) <= set(rows[0]):
            raise StoreError(
                f"{path} was saved in another form. Remove the patient's rows, and move it away."
            )
        header, *lines = _lines(path)
        kept = (line for line, row in zip(lines, rows, strict=True) if not unwanted(row))
        write_bytes(path, _csv([header, *kept]).encode(errors="surrogateescape"))


def slide_row(
    name: str, model: Model, result: SlideResult | Summary | None, note: str = ""
) -> dict[str, object]:
    """A row of slides.csv. The areas need a whole result. The result's own note is added to `note`."""
    summary = result.summary if isinstance(result, SlideResult) else result
    said = answer_cells(model, summary.answer if summary else None)
    areas = ["analysed_mm2", *(f"left_out_{reason.name.lower()}_mm2" for reason in LEFT_OUT)]
    columns = ["slide", *said, "uncertain", "unfamiliar", "role", "note", *areas]
    row: dict[str, object] = dict.fromkeys(columns) | {"slide": name, "note": note}
    if summary:
        answer, notes = summary.answer, [*summary.answer.doubts, summary.full_note(model)]
        row |= said | {
            "uncertain": answer.uncertain,
            "unfamiliar": answer.unfamiliar,
            "role": answer.role,
            "note": " ".join(filter(None, dict.fromkeys([note, *notes]))),
        }
    if isinstance(result, SlideResult) and has_scale(model, result):
        mm2 = (analysed_mm2(result), *left_out_mm2(result).values())
        row |= zip(areas, (round(area, 6) for area in mm2), strict=True)
    return row


def write_patches(path: Path, run: Run, result: SlideResult) -> None:
    """One row for each analysed location, with its cell in level-0 pixels."""
    scores = Maps.of(run, result).columns(run.model, result)
    boxes = result.grid.boxes_from_cells(result.cells) if result.boxes is None else result.boxes
    places = dict(zip(("x", "y", "width", "height"), boxes.T, strict=True))
    if not has_map(run.model.settings):
        places = {"patch": np.arange(len(boxes))}  # its row in the file of features
        scores = {name: values for name, values in scores.items() if not name.startswith("smoothed")}
    columns = [*places.values(), *scores.values()]
    # Eight digits keep apart the float32 values just below 1, which decide how confident patches rank.
    line = ",".join(["%d"] * len(places)) + ",%.8g" * len(scores) + "\r\n"
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        file.write(_csv([map(guard_cell, [*places, *scores])]))
        file.writelines(line % row for row in zip(*(column.tolist() for column in columns), strict=True))


def _csv(lines: Iterable[Iterable[object]]) -> str:
    text = io.StringIO(newline="")
    csv.writer(text).writerows(lines)
    return text.getvalue()


def _lines(path: Path) -> list[list[str]]:
    with writing(path):
        if not path.is_file():
            return []
        with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
            try:
                return list(csv.reader(file))
            except csv.Error as error:
                raise StoreError(f"{path} is not a table ({error}). Move it away.") from None


def _cell(value: object) -> object:
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else str(value)
    return guard_cell(value) if isinstance(value, str) else value
