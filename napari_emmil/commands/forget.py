"""Erasing a patient from everything that the product keeps, once it is sure which slides are theirs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from napari_emmil.arrays import PathLike
from napari_emmil.commands.claims import (
    Claim,
    Place,
    claims_in,
    coded_fellows,
    decoded,
    linked,
    require_agreement,
    slides_by_place,
)
from napari_emmil.commands.erasure import Erasure
from napari_emmil.errors import EmmilError, SlideError, StoreError
from napari_emmil.evaluation.record import FOLDS_FOLDER
from napari_emmil.export.pseudonyms import Pseudonyms, is_pseudonym
from napari_emmil.features.emmil_files import SUFFIX
from napari_emmil.features.sources.choose import source_of
from napari_emmil.frames import TableLike
from napari_emmil.model.run import INDEX, Run
from napari_emmil.prediction.index import has_index
from napari_emmil.prediction.kept_results import RESULTS_FOLDER
from napari_emmil.progress import silent
from napari_emmil.study.ledger import drop_outputs, note_output, noted_outputs
from napari_emmil.study.setup import SETUP_FILE
from napari_emmil.study.study import Study
from napari_emmil.text import listing, text_key
from napari_emmil.training.preparation.check import Slides, checked_cohort


def forget(
    patient: str,
    *,
    study: Study | PathLike | None = None,
    labels: "TableLike | None" = None,
    slides: Slides = None,
    search: Sequence[PathLike] = (),
    everywhere: bool = False,
    trust_table: bool = False,
    deleted: bool = False,
    pseudonym_key_file: PathLike | None = None,
    yes: bool | Callable[[Erasure], bool] = False,
    **options: Any,
) -> Erasure:
    """The patient's slides are found in the label table, and in the studies and outputs that this user made.

    Nothing is erased without `yes`, which may be a function that is shown what would go. `search` adds
    folders that were moved or made elsewhere; `deleted` says that recorded ones which are missing are gone
    for good. Cohorts reuse ids, so two places mean the same patient only if they share one of the patient's
    slides, or with `everywhere`. With `trust_table`, the patient's slides are the table's and no others.
    """
    study = Study.open(study)
    if not text_key(patient):
        raise EmmilError("The patient's id is empty. Give it as the label table has it.")
    pseudonyms = Pseudonyms.given(None, Path(pseudonym_key_file) if pseudonym_key_file else None)
    has_table = bool(labels is not None or slides or study.setup.labels)
    table = list(_table_claims(study, labels, slides, options)) if has_table else []
    recorded = noted_outputs()
    searched = [folder for folder in _outputs_under(search) if folder not in recorded]
    gone = [folder for folder in recorded if not folder.is_dir()]
    if not deleted:
        _require_found(gone, searched, [Path(each).absolute() for each in search])
    folders = [folder for folder in (*recorded, *searched) if folder.is_dir()]
    folders = list(
        dict.fromkeys([*folders, *_outputs_under(each for each in folders if not has_index(each))])
    )
    studies = [Study(folder) for folder in folders if (folder / SETUP_FILE).is_file()]
    runs = list(_runs(folders))
    claims = decoded([*table, *claims_in(studies, folders, runs)], patient, pseudonyms)
    ids, others = _their_slides(patient, table, claims, study, everywhere=everywhere, trust_table=trust_table)
    names = {
        each.slide_id: each.name for each in reversed(claims) if each.name and not is_pseudonym(each.name)
    }
    names = {slide_id: names.get(slide_id, slide_id) for slide_id in sorted(ids)}
    erasure = Erasure.plan(patient, names, studies, study, folders, runs, others, pseudonyms)
    if not (ids or erasure.results):
        raise EmmilError(
            f"No slide of the patient '{patient}' is known here. Check the id, or give --labels and --slides."
        )
    if not (yes(erasure) if callable(yes) else yes):
        listed = "" if callable(yes) else f"{erasure}\n"
        raise EmmilError(f"{listed}Nothing was erased. To go ahead without being asked, add --yes.")
    erasure.carry_out()
    for folder in searched:
        note_output(folder)
    drop_outputs(gone)
    return erasure


def _table_claims(
    study: Study, labels: "TableLike | None", slides: Slides, options: Mapping[str, Any]
) -> Iterator[Claim]:
    """A row whose slide cannot be read has no id."""
    setup, cohort = checked_cohort(study.setup, study, silent, labels, slides, options, least_patients=None)
    table = setup.labels or ""
    for entry in cohort.entries:
        for each in filter(None, (entry.slide_id, entry.features_id)):
            yield Claim(table, each, entry.name, entry.patient)
    yield from (Claim(table, "", "", patient) for patient in cohort.lacking)
    for patient, path in cohort.unused:
        with suppress(SlideError):
            slide = source_of(path).ref(path)
            yield Claim(table, slide.slide_id, slide.name, patient or slide.name)


def _their_slides(
    patient: str,
    table: Sequence[Claim],
    claims: Sequence[Claim],
    study: Study,
    *,
    everywhere: bool,
    trust_table: bool,
) -> tuple[set[str], list[Place]]:
    """Their ids, and the places where the patient's id has other slides too. `claims` include the table's."""
    by_place = slides_by_place(patient, [each for each in claims if each.slide_id])
    rows = {each.slide_id for each in table if text_key(each.patient) == text_key(patient)}
    in_table = rows - {""}
    inside = [
        ids for place, ids in by_place.items() if study.folder and Path(place).is_relative_to(study.folder)
    ]
    if trust_table and not in_table:
        raise EmmilError(f"--trust-table needs a label table with a slide of '{patient}' that can be read.")
    if by_place and (table or study.folder) and not (rows or inside or everywhere):
        raise EmmilError(
            f"The study or table that was given has no patient '{patient}', though {listing(by_place)} has. "
            "Check the id, or add --everywhere if that is who you mean."
        )
    start = set().union(*by_place.values()) if everywhere else in_table or next(iter(inside), set())
    ids = in_table if trust_table else linked(start, by_place)
    others = [place for place, claimed in by_place.items() if claimed - ids]
    fellows = coded_fellows(ids, claims)
    if not trust_table:
        require_agreement(patient, ids, claims)
        if others and not start:
            raise EmmilError(
                f"The id '{patient}' has different slides in {listing(by_place)}, so it may be several "
                "people. Say which with --study, or --labels and --slides; or add --everywhere if it is one."
            )
        if everywhere:
            added = [each._replace(patient=patient) for each in fellows]
            ids, fellows = ids | {each.slide_id for each in added}, []
            require_agreement(patient, ids, [*claims, *added])
    return ids, list(dict.fromkeys([*others, *(each.place for each in fellows)]))


def _require_found(gone: Sequence[Path], searched: Sequence[Path], roots: Sequence[Path]) -> None:
    """A folder counts as found if the search has one of its name, or was given one that is new to us."""
    found = set(searched)
    spare, lost = [folder for folder in searched if found.isdisjoint(folder.parents)], []
    for folder in gone:
        if same := next((each for each in spare if each.name == folder.name), None):
            spare.remove(same)
        else:
            lost.append(folder)
    if len(lost) > len(set(spare).intersection(roots)):
        raise EmmilError(
            f"Nothing was erased, because these folders have gone and may hold the patient: "
            f"{listing(lost, most=30)}. Connect their drive, give the new place of each with --search, or "
            "add --deleted if they no longer exist."
        )


def _outputs_under(roots: Iterable[PathLike]) -> list[Path]:
    found = []
    for root in map(Path, roots):
        if not root.is_dir():
            raise EmmilError(f"{root} is not a folder. Give --search a folder that holds runs or results.")
        for path in root.absolute().rglob("*"):
            is_results = path.name == RESULTS_FOLDER and has_index(path.parent)
            if is_results or path.name in (INDEX, SETUP_FILE, FOLDS_FOLDER) or path.suffix == SUFFIX:
                found.append(path.parent)
    return sorted(set(found))


def _runs(folders: Sequence[Path]) -> Iterator[Run]:
    for folder in folders:
        with suppress(StoreError):
            yield Run(folder)
