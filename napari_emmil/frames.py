"""A pandas DataFrame where a table is asked for. It becomes a CSV file, and is then read as any other."""

import csv
import hashlib
import itertools
import re
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator

from napari_emmil.text import guard_cell

if TYPE_CHECKING:
    from pandas import DataFrame

    from napari_emmil.arrays import PathLike

type TableLike = "PathLike | DataFrame"


def table_file(table: Any) -> Any:
    """A DataFrame's file, which lasts as long as this process. Anything else is returned as it is."""
    if not hasattr(table, "to_csv"):
        return table
    frame = table.to_frame() if table.ndim == 1 else table
    is_counted = frame.index.names == [None] and frame.index.dtype.kind in "iu"
    has_index = not is_counted and not set(frame.index.names) & set(frame.columns)
    frame = frame.convert_dtypes()  # whole numbers are floats in a column that once had a gap
    cells = frame.astype(object).map(lambda cell: guard_cell(cell) if isinstance(cell, str) else cell)
    data = cells.to_csv(index=has_index, quoting=csv.QUOTE_ALL).encode("utf-8-sig", "backslashreplace")
    path = Path(_scratch().name, f"DataFrame-{hashlib.sha256(data).hexdigest()[:12]}.csv")
    if not path.exists():
        path.write_bytes(data)
    return path


TableFile = Annotated[Path, BeforeValidator(table_file)]


def is_frame(path: Path) -> bool:
    return bool(re.fullmatch(r"DataFrame-[0-9a-f]{12}\.csv", path.name))


def place_for(frame: Path, folder: Path, stem: str) -> Path:
    """Where a folder keeps a DataFrame's file under a plain name, without replacing another table."""
    places = (folder / f"{stem}{f'-{number}' * (number > 1)}.csv" for number in itertools.count(1))
    return next(path for path in places if not path.exists() or path.read_bytes() == frame.read_bytes())


@cache
def _scratch() -> "TemporaryDirectory[str]":
    return TemporaryDirectory(prefix="emmil-")  # only this user can read it
