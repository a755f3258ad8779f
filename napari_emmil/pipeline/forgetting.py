"""Erasing a patient from everything that the product keeps."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

from napari_emmil.arrays import PathLike
from napari_emmil.cohort.text import text_key, unguard_cell
from napari_emmil.errors import EmmilError, SlideError, StoreError
from napari_emmil.export.formats import slide_outputs
from napari_emmil.pipeline.checking import check
from napari_emmil.pipeline.lookup import RESULTS_FOLDER, portable_result_path
from napari_emmil.store.cache import Cache
from napari_emmil.store.choices import forget_choices
from napari_emmil.store.embedded_slides import SUFFIX, read_origin
from napari_emmil.store.evaluations import FOLDS_FOLDER, files_about
from napari_emmil.store.files import write_bytes, writing
from napari_emmil.store.ledger import noted_outputs
from napari_emmil.store.reviews import Reviews
from napari_emmil.store.runs import INDEX, Run
from napari_emmil.store.typed import forget_typed, slides_typed_as

_SLIDES = "slides.csv"
_SIGNS = (INDEX, _SLIDES, FOLDS_FOLDER)  # of a folder that the product wrote


@dataclass(frozen=True)
class Forgotten:
    slides: int
    reviews: int
    """How many entries of the review record were erased."""
    results: list[Path]
    """The output folders from which the patient was removed."""
    runs: list[Path]
    """Runs that were trained on the patient. A finished run never changes, so they are only listed."""


def forget(
    patient: str,
    *,
    labels: PathLike | None = None,
    slides: PathLike | None = None,
    search: Sequence[PathLike] = (),
    **options: Any,
) -> Forgotten:
    """The patient's slides are found in the label table, and in the runs and results that this user made.

    `search` adds folders that were made elsewhere or moved.
    """
    if (labels is None) != (slides is None):
        raise EmmilError("Give the label table and its folder of slides together: --labels and --slides.")
    if not (key := text_key(patient)):
        raise EmmilError("The patient's id is empty. Give it as the label table has it.")
    folders = list(dict.fromkeys([*noted_outputs(), *_outputs_under(search)]))
    runs = list(_runs(folders))
    outputs = [folder for folder in folders if _is_ours(folder / _SLIDES)]

    known = [
        (slide.patient, slide.slide_id) for run in runs if run.training for slide in run.training.slides
    ] + [(row["patient"], row["slide_id"]) for out in outputs for row in _rows(out / _SLIDES)]
    if labels and slides:
        known += [(entry.patient, entry.slide_id) for entry in check(labels, slides, **options).entries]
    ids = {slide_id for name, slide_id in known if text_key(name) == key and slide_id.isalnum()}
    ids |= slides_typed_as(patient)
    results = [out for out in folders if _remove(files_about(out, ids))]  # evaluations, finished or not
    results += [out for out in outputs if _erase_from(out, key, ids) and out not in results]
    results += [folder for folder in folders if _erase_embedded(folder, ids) and folder not in results]
    if not (ids or results):
        raise EmmilError(
            f"No slide of the patient '{patient}' is known here. Check the id, or give --labels and --slides."
        )

    for slide_id in ids:
        Cache().clear(slide_id)
        forget_choices(slide_id)
        forget_typed(slide_id)
    reviews = sum(Reviews().forget(slide_id) for slide_id in ids)
    trained = [run.folder for run in runs if any(map(run.training_slide, ids))]
    return Forgotten(len(ids), reviews, results, trained)


def _outputs_under(roots: Sequence[PathLike]) -> Iterator[Path]:
    for root in map(Path, roots):
        if not root.is_dir():
            raise EmmilError(f"{root} is not a folder. Give --search a folder that holds runs or results.")
        yield from (path.parent.absolute() for name in _SIGNS for path in root.rglob(name))
        yield from (path.parent.absolute() for path in root.rglob(f"*{SUFFIX}"))


def _erase_embedded(folder: Path, ids: set[str]) -> bool:
    erased = False
    for path in folder.rglob(f"*{SUFFIX}"):
        with suppress(SlideError), writing(path):
            if read_origin(path).slide_id in ids:
                path.unlink()
                erased = True
    return erased


def _is_ours(table: Path) -> bool:
    """A label table may be called slides.csv too, and is the user's to edit."""
    columns = {"slide", "slide_id", "patient", "prediction", "unfamiliar"}
    return table.is_file() and any(columns <= set(header) for header in _cells(table)[:1])


def _runs(folders: Sequence[Path]) -> Iterator[Run]:
    for folder in folders:
        with suppress(StoreError):
            yield Run(folder)


def _erase_from(out: Path, key: str, ids: set[str]) -> bool:
    """Files go before the rows that name them, so that an interrupted call can be repeated."""
    theirs = [
        row for row in _rows(out / _SLIDES) if row["slide_id"] in ids or text_key(row["patient"]) == key
    ]
    files = [portable_result_path(out / RESULTS_FOLDER, slide_id) for slide_id in ids]
    files += [path for row in theirs for path in slide_outputs(out, row["slide"])]
    files = [path for path in files if path.is_file() and path.resolve().is_relative_to(out.resolve())]
    _remove(files)
    names = {row["slide"] for row in theirs}
    patients = {row["patient"] for row in theirs} - {""}
    for table in (out / "cases.csv", out / _SLIDES) if theirs else ():
        _drop_rows(table, names, patients)
    return bool(files or theirs)


def _remove(files: Sequence[Path]) -> bool:
    for path in files:
        with writing(path):
            path.unlink(missing_ok=True)
    return bool(files)


def _rows(table: Path) -> list[dict[str, str]]:
    header, *rows = _cells(table) or [[]]
    return [dict(zip_longest(header, map(unguard_cell, row), fillvalue="")) for row in rows]


def _cells(table: Path) -> list[list[str]]:
    with writing(table), table.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        return list(csv.reader(file))


def _drop_rows(table: Path, slides: set[str], patients: set[str]) -> None:
    if not table.is_file():
        return
    header, *cells = _cells(table)
    pairs = zip(cells, _rows(table), strict=True)
    kept = [
        line for line, row in pairs if row.get("slide") not in slides and row.get("patient") not in patients
    ]
    text = io.StringIO(newline="")
    csv.writer(text).writerows([header, *kept])
    write_bytes(table, text.getvalue().encode(errors="surrogateescape"))
