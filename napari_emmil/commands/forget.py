"""Erasing a patient from everything that the product keeps."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari_emmil.arrays import PathLike
from napari_emmil.errors import EmmilError, SlideError, StoreError
from napari_emmil.evaluation.record import FOLDS_FOLDER, files_about
from napari_emmil.export.formats import slide_outputs
from napari_emmil.features.emmil_files import SUFFIX, read_origin
from napari_emmil.model.run import INDEX, Run
from napari_emmil.prediction.kept_results import RESULTS_FOLDER, portable_result_path
from napari_emmil.prediction.output_folder import (
    CASES_TABLE,
    SLIDES_TABLE,
    Cells,
    drop_rows,
    slides_named_in,
)
from napari_emmil.slides.files import BATCH_INDEX
from napari_emmil.store.cache import Cache
from napari_emmil.store.files import remove, writing
from napari_emmil.study.choices import forget_choices
from napari_emmil.study.ledger import noted_outputs
from napari_emmil.study.reviews import Reviews
from napari_emmil.study.typed import forget_typed, slides_typed_as
from napari_emmil.text import listing, text_key
from napari_emmil.training.check import check

_TYPED = "the labels typed in the viewer"
_SIGNS = (INDEX, SLIDES_TABLE, RESULTS_FOLDER, FOLDS_FOLDER)  # of a folder that the product wrote


@dataclass(frozen=True)
class Forgotten:
    slides: int
    reviews: int
    """How many entries of the review record were erased."""
    results: list[Path]
    """The output folders from which the patient was removed."""
    runs: list[Path]
    """Runs that were trained on the patient. A finished run never changes, so they are only listed."""
    others: list[Path | str]
    """Where the same id has only other slides than in the label table. Those were left alone."""


def forget(
    patient: str,
    *,
    labels: PathLike | None = None,
    slides: PathLike | None = None,
    search: Sequence[PathLike] = (),
    everywhere: bool = False,
    **options: Any,
) -> Forgotten:
    """The patient's slides are found in the label table, and in the runs and results that this user made.

    `search` adds folders that were made elsewhere or moved. Cohorts reuse ids, so two places mean the same
    patient only if they have one of the patient's slides in common, or with `everywhere`.
    """
    if (labels is None) != (slides is None):
        raise EmmilError("Give the label table and its folder of slides together: --labels and --slides.")
    if not (key := text_key(patient)):
        raise EmmilError("The patient's id is empty. Give it as the label table has it.")
    folders = list(dict.fromkeys([*noted_outputs(), *_outputs_under(search)]))
    runs = list(_runs(folders))
    outputs = {folder: rows for folder in folders if (rows := slides_named_in(folder))}

    def theirs(known: Iterable[tuple[str, str]]) -> set[str]:
        return {slide_id for name, slide_id in known if text_key(name) == key and slide_id.isalnum()}

    claims: dict[Path | str, set[str]] = {_TYPED: slides_typed_as(patient)}
    for folder, rows in outputs.items():
        claims[folder] = theirs((row["patient"], row["slide_id"]) for row in rows)
    for run in runs:
        trained_on = theirs((s.patient, s.slide_id) for s in (run.training.slides if run.training else ()))
        claims[run.folder] = trained_on | claims.get(run.folder, set())
    entries = check(labels, slides, **options).entries if labels and slides else ()
    in_table = theirs((entry.patient, entry.slide_id) for entry in entries)
    ids = in_table.union(*claims.values()) if everywhere else _linked(in_table, claims)
    others = [place for place, claim in claims.items() if claim - ids]
    if others and not in_table:
        raise EmmilError(
            f"The id '{patient}' has different slides in {listing([p for p in claims if claims[p]])}, so it "
            "may be several people. Say which with --labels and --slides, or add --everywhere if it is one."
        )
    evaluations = {out: files for out in folders if (files := files_about(out, ids))}  # finished or not
    remove(path for files in evaluations.values() for path in files)
    results = list(evaluations)
    for out, rows in outputs.items():
        if _erase_from(out, rows, None if out in others else key, ids) and out not in results:
            results.append(out)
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
    return Forgotten(len(ids), reviews, results, trained, others)


def _linked(start: set[str], claims: Mapping[Path | str, set[str]]) -> set[str]:
    """Those slides, or else any one place's, and all that the places which have one of them add."""
    ids = set(next((claim for claim in (start, *claims.values()) if claim), start))
    while more := [claim for claim in claims.values() if claim & ids and claim - ids]:
        ids.update(*more)
    return ids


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


def _runs(folders: Sequence[Path]) -> Iterator[Run]:
    for folder in folders:
        with suppress(StoreError):
            yield Run(folder)


def _erase_from(out: Path, rows: Sequence[Cells], key: str | None, ids: set[str]) -> bool:
    """Files go before the rows that name them, so that an interrupted call can be repeated."""

    def is_theirs(row: Cells) -> bool:
        return row["slide_id"] in ids or text_key(row["patient"]) == key

    theirs = list(filter(is_theirs, rows))
    files = [portable_result_path(out / RESULTS_FOLDER, slide_id) for slide_id in ids]
    files += [path for row in theirs for path in slide_outputs(out, row["slide"])]
    files = [path for path in files if path.is_file() and path.resolve().is_relative_to(out.resolve())]
    remove(files)
    if theirs:
        patients = {row["patient"] for row in theirs}
        drop_rows(out / CASES_TABLE, ["patient", "deciding_slide"], lambda row: row["patient"] in patients)
        drop_rows(out / SLIDES_TABLE, ["patient", "slide_id", "unfamiliar"], is_theirs)
        drop_rows(out / BATCH_INDEX, ["patient", "slide_id"], is_theirs)
    return bool(files or theirs)
