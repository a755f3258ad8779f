"""What a table says about a batch: each slide's row, and which of a patient's slides have not come."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from napari_emmil.cohort.names import SlideNames
from napari_emmil.cohort.options import TableOptions
from napari_emmil.cohort.slide_rows import SlideRows, read_slide_rows
from napari_emmil.errors import EmmilError
from napari_emmil.export.pseudonyms import Pseudonyms
from napari_emmil.model.run import Run
from napari_emmil.prediction.index import Awaited, Index, Listed
from napari_emmil.progress import Notice, Reporter
from napari_emmil.study.study import Study
from napari_emmil.text import listing, text_key

_MOST_NAMED = 20


def table_rows(
    run: Run,
    paths: Sequence[Path],
    ids: Sequence[str],
    table: Path | None,
    options: TableOptions,
    study: Study,
) -> SlideRows:
    """From `table`, or else from the study's own, which speaks only of the study's slides."""
    covariates, setup = [each.name for each in run.model.covariates], study.setup
    if table:
        return read_slide_rows(table, paths, options, covariates)
    names, real = study.index.names(), {}
    for path, slide_id in zip(paths, ids, strict=True):
        if any(path.resolve().is_relative_to(folder.resolve()) for folder in setup.slides):
            real[path] = path
        if slide_id in names and Path(names[slide_id]).name != path.name:  # renamed since
            real.setdefault(path.parent / names[slide_id], path)
        elif slide_id in names:
            real[path] = path
    if setup.labels and real:
        rows = read_slide_rows(setup.labels, list(real), setup.table, covariates, required=False)
        return replace(rows, found={real[path]: match for path, match in rows.found.items()})
    if covariates:
        raise EmmilError(f"The run {run.folder} also uses {', '.join(covariates)}. Give them with --table.")
    return SlideRows()


def assign_patients(
    index: Index, batch: dict[Path, Listed], rows: SlideRows, coded: Pseudonyms, report: Reporter
) -> None:
    """A slide with no row keeps the patient that it had, or takes that of an earlier row which awaits it."""
    ours = {id(entry) for entry in batch.values()}
    earlier = {Path(e.slide): e for e in index.slides if id(e) not in ours and not e.replaced}
    by_row, names = {entry.named_as: entry for entry in earlier.values()}, SlideNames(list(earlier))

    def assign(entry: Listed, name: str, patient: str) -> None:
        entry.patient, entry.named_as = coded.name(patient) or entry.patient, coded.name(name)
        entry.unassigned = rows.has_patients and not entry.patient

    absent = []
    for row in rows.absent:
        found = names.find(row.name) or names.find(coded.name(row.name))
        if row.name and (entry := earlier[found[0]] if len(found) == 1 else by_row.get(coded.name(row.name))):
            assign(entry, row.name, row.patient)
        else:
            absent.append(row)
    for path, match in rows.found.items():
        assign(batch[path], match.name, match.patient)

    rowless = [path for path in batch if path not in rows.found]
    patients = [match.patient for match in rows.found.values()] + [row.patient for row in rows.absent]
    listed = {text_key(coded.name(patient)) for patient in patients}
    waiting, late = [], SlideNames(rowless)
    for each in index.awaited:  # the latest table that has a patient says which slides they have
        if len(found := late.find(each.slide)) == 1:
            entry = batch[found[0]]
            entry.patient, entry.named_as, entry.unassigned = each.patient, each.slide, not each.patient
        elif text_key(each.patient) not in listed and not (rows.found and not each.patient):
            waiting.append(each)
    here = {text_key(entry.patient) for entry in index.slides if entry.patient} | (
        {""} if rows.has_patients else set()
    )
    named = (Awaited(coded.name(row.name or f"row {row.row}"), coded.name(row.patient)) for row in absent)
    index.awaited = waiting + [each for each in named if text_key(each.patient) in here]

    if absent:
        first = sorted(absent, key=lambda row: text_key(coded.name(row.patient)) not in here)
        told = listing(first, lambda row: f"{row.name!r} (row {row.row})", _MOST_NAMED)
        report(Notice(f"Rows of the table whose slide is not here ({len(absent):,}): {told}."))
    if rows.found and rowless:
        told = listing(rowless, lambda path: path.name, _MOST_NAMED)
        report(Notice(f"Slides with no row in the table ({len(rowless):,}): {told}."))
    if blank := [path.name for path, entry in batch.items() if entry.unassigned]:
        report(Notice(f"The table gives no patient for {listing(blank, most=_MOST_NAMED)}."))
