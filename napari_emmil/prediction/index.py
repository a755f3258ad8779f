"""The index of a results folder: every slide that any call of `predict` wrote there."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from napari_emmil.errors import StoreError
from napari_emmil.export.pseudonyms import is_pseudonym
from napari_emmil.export.tables import Row, read_rows
from napari_emmil.model.result import read_summary
from napari_emmil.prediction.kept_results import RESULTS_FOLDER, portable_result_path
from napari_emmil.slides.files import BATCH_INDEXES
from napari_emmil.store.files import file_digest, remove, write_bytes

SLIDES_TABLE, CASES_TABLE = "slides.csv", "cases.csv"
_VERSION = 2
EMBEDDINGS_TABLE = "embeddings.csv"
_INDEX, _FIRST_INDEX = BATCH_INDEXES
_FIRST_COLUMNS = {"slide", "prediction", "uncertain", "unfamiliar", "role", "note", "patient", "slide_id"}
_TYPED_OVER = ("prediction", "patient", "note")
_FIRST_CASE_COLUMNS = {"patient", "prediction", "deciding_slide", "disagree", "slides", "unanswered"}


@dataclass
class Listed:
    """One slide. Under a key, its names, ids and digests are all coded."""

    slide: str
    patient: str = ""
    slide_id: str = ""
    place: str = ""
    """A digest of its path, which tells a file that was replaced from another of the same name."""
    run_id: str = ""
    basis: str = ""
    """A digest of all that its files rest on."""
    row: Row | None = None
    """Of slides.csv. None until its call has ended."""
    named_as: str = ""
    """By its row of a table, or else as a row might."""
    table: str = ""
    edition: str = ""
    """Digests of the name and the content of the table that last had a row for it."""
    unassigned: bool = False
    """Its row leaves the patient empty, so it may be of any."""
    replaced: bool = False
    """Another file of the same patient has taken its place, so it can only cast doubt on their case."""


@dataclass(frozen=True)
class Awaited:
    """A row of a table whose slide has not come."""

    slide: str
    patient: str
    edition: str = ""


@dataclass
class Index:
    key: str = ""
    """`Pseudonyms.check`"""
    slides: list[Listed] = field(default_factory=list)
    awaited: list[Awaited] = field(default_factory=list)
    written: list[str] = field(default_factory=list)
    """Digests of the tables as they were written. Any other table holds somebody's work."""
    codes: dict[str, str] = field(default_factory=dict)
    """Under a key, each patient's code, by a code that no spelling of their id changes."""


def has_index(out: Path) -> bool:
    return any((out / name).is_file() for name in BATCH_INDEXES)


def read_index(out: Path) -> Index:
    path = out / _INDEX
    if not path.is_file():
        return _from_first_release(out) if has_index(out) else Index()
    try:
        stored = json.loads(path.read_bytes())
        if stored["version"] > _VERSION:
            raise StoreError(f"{out} is from a newer napari-emmil. Upgrade napari-emmil.")
        slides = [Listed(**each) for each in stored["slides"]]
        if not all(_stays_inside(each.slide) and (each.slide_id or "0").isalnum() for each in slides):
            raise ValueError
        awaited = [Awaited(**each) for each in stored["awaited"]]
        return Index(stored["key"], slides, awaited, stored["written"], stored.get("codes", {}))
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        raise StoreError(
            f"{path} is damaged. Restore it from a copy, or predict into a new folder."
        ) from None


def write_index(out: Path, index: Index) -> None:
    patients = {each.patient for each in index.slides}
    codes = {key: code for key, code in index.codes.items() if code in patients}
    stored = {"version": _VERSION} | vars(index) | {"codes": codes}
    write_bytes(out / _INDEX, json.dumps(stored, default=vars).encode())
    remove([out / _FIRST_INDEX])


def _stays_inside(name: str) -> bool:
    path = Path(name)
    return not path.anchor and ".." not in path.parts


def _from_first_release(out: Path) -> Index:
    """Its slides.csv has only the last call's slides. The others get their rows back from their results."""
    rows, cases = read_rows(out / SLIDES_TABLE), read_rows(out / CASES_TABLE)
    by_name, index, cells = {row.get("slide"): row for row in rows}, Index(), {}
    for old in read_rows(out / _FIRST_INDEX):
        name, slide_id = old.get("slide", ""), old.get("slide_id", "")
        listed = Listed(name or slide_id, old.get("patient", ""), slide_id, replaced=not name)
        if not (_stays_inside(listed.slide) and (slide_id or "0").isalnum()):
            continue
        with suppress(StoreError):
            summary = read_summary(portable_result_path(out / RESULTS_FOLDER, slide_id))
            listed.run_id, listed.basis = summary.run_id, old.get("basis", "")
            plane = f" Focal plane {summary.inputs.plane} was analysed, counting from 0."
            note = (summary.note + plane * bool(summary.inputs.plane)).strip()
            cells[name] = (summary.answer.prediction, listed.patient, note)
        if name in by_name and not by_name[name].get("prediction"):
            listed.row, listed.basis = dict(by_name[name]), ""
        index.slides.append(listed)
    if any(is_pseudonym(each.slide) for each in index.slides):
        index.key = "unknown"
    answered = (row for row in rows if row.get("prediction"))
    typed = any(tuple(map(row.get, _TYPED_OVER)) != cells.get(row.get("slide", "")) for row in answered)
    if rows and not typed and _has_only(rows, _FIRST_COLUMNS):
        index.written.append(file_digest(out / SLIDES_TABLE))
    if cases and _has_only(cases, _FIRST_CASE_COLUMNS):
        index.written.append(file_digest(out / CASES_TABLE))
    return index


def _has_only(rows: Sequence[dict[str, str]], columns: set[str]) -> bool:
    return {name for name in rows[0] if not (name.startswith("p_") or name.endswith("_mm2"))} == columns
