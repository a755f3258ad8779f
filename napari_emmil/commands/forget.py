"""Erasing a patient from everything that the product keeps, once it is sure which slides are theirs."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from napari_emmil.arrays import PathLike
from napari_emmil.commands.erasure import Erasure, rows_in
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
from napari_emmil.study.old_record import old_labels
from napari_emmil.study.setup import SETUP_FILE
from napari_emmil.study.slides import TypedSlides
from napari_emmil.study.study import Study
from napari_emmil.text import listing, text_key
from napari_emmil.training.check import Slides, checked_cohort

_TYPED = "the labels typed before there were studies"
Place = Path | str


class _Claim(NamedTuple):
    """A place says that a slide is a patient's."""

    place: Place
    slide_id: str
    name: str
    patient: str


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
    if not (key := text_key(patient)):
        raise EmmilError("The patient's id is empty. Give it as the label table has it.")
    table: list[_Claim] = []
    if labels is not None or slides or study.setup.labels:
        setup, cohort = checked_cohort(
            study.setup, study, silent, labels, slides, options, least_patients=None
        )
        table = [_Claim(setup.labels or "", e.slide_id, e.name, e.patient) for e in cohort.entries]
        for owner, path in cohort.unused:
            with suppress(SlideError):
                table.append(_Claim(setup.labels or "", source_of(path).slide_id(path), path.name, owner))
    recorded = noted_outputs()
    searched = [folder for folder in _outputs_under(search) if folder not in recorded]
    gone = [folder for folder in recorded if not folder.is_dir()]
    if not deleted:
        _require_found(gone, searched)
    roots = [folder for folder in (*recorded, *searched) if folder.is_dir()]
    studies = [Study(folder) for folder in roots if (folder / SETUP_FILE).is_file()]
    folders = list(dict.fromkeys([*roots, *_outputs_under([each.folder for each in studies if each.folder])]))
    runs = list(_runs(folders))
    claims = [each for each in _claims(studies, folders, runs) if each.slide_id.isalnum()]

    in_table = {claim.slide_id for claim in table if text_key(claim.patient) == key}
    by_place: dict[Place, set[str]] = defaultdict(set)
    for claim in claims:
        if text_key(claim.patient) == key:
            by_place[claim.place].add(claim.slide_id)
    if trust_table and not in_table:
        raise EmmilError(f"--trust-table needs a label table with a slide of '{patient}' that can be read.")
    if trust_table:
        ids = in_table
    else:
        ids = in_table.union(*by_place.values()) if everywhere else _linked(in_table, by_place)
        _require_agreement(patient, ids, [*table, *claims])
    others = [place for place, claimed in by_place.items() if claimed - ids]
    if others and not in_table:
        raise EmmilError(
            f"The id '{patient}' has different slides in {listing(by_place)}, so it may be several people. "
            "Say which with --study, or --labels and --slides; or add --everywhere if it is one."
        )
    names = {
        claim.slide_id: claim.name
        for claim in (*claims, *table)
        if claim.name and not is_pseudonym(claim.name)
    }
    erasure = Erasure.plan(
        patient,
        {slide_id: names.get(slide_id, slide_id) for slide_id in sorted(ids)},
        studies,
        study,
        folders,
        runs,
        others,
        Pseudonyms.given(None, Path(pseudonym_key_file) if pseudonym_key_file else None),
    )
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


def _require_found(gone: Sequence[Path], searched: Sequence[Path]) -> None:
    """Each folder that the search found anew can be one that has moved."""
    if len(gone) > len(searched):
        lost = [folder for folder in gone if folder.name not in {each.name for each in searched}] or gone
        raise EmmilError(
            f"Nothing was erased, because these folders have gone and may hold the patient: "
            f"{listing(lost, most=30)}. Connect their drive, give their new place with --search, or add "
            "--deleted if they no longer exist."
        )


def _require_agreement(patient: str, ids: set[str], claims: Sequence[_Claim]) -> None:
    """A slide that stood for its own patient, for want of a column, contradicts nothing. Nor does a code."""
    key = text_key(patient)
    theirs = {claim.slide_id: claim for claim in reversed(claims) if text_key(claim.patient) == key}
    disputes = [
        f"\n  {claim.name or theirs[claim.slide_id].name} is of '{patient}' in "
        f"{theirs[claim.slide_id].place}, but of '{claim.patient}' in {claim.place}."
        for claim in claims
        if claim.slide_id in ids
        and text_key(claim.patient) not in (key, "", text_key(claim.name))
        and not is_pseudonym(claim.patient)
    ]
    if disputes:
        raise EmmilError(
            f"Nothing was erased, because the sources disagree:{''.join(dict.fromkeys(disputes))}\nCorrect "
            "the one that is wrong; or give the right table, and add --trust-table to erase only its slides."
        )


def _linked(start: set[str], claims: Mapping[Place, set[str]]) -> set[str]:
    """Those slides, or else any one place's, and all that the places which have one of them add."""
    ids = set(next((claim for claim in (start, *claims.values()) if claim), start))
    while more := [claim for claim in claims.values() if claim & ids and claim - ids]:
        ids.update(*more)
    return ids


def _claims(studies: Sequence[Study], folders: Sequence[Path], runs: Sequence[Run]) -> Iterator[_Claim]:
    stores: dict[Place, TypedSlides] = {_TYPED: old_labels()} | {s.folder or "": s.typed for s in studies}
    for place, store in stores.items():
        yield from (_Claim(place, slide_id, "", store[slide_id].patient) for slide_id in store.ids())
    for study in studies:
        names, patients = study.index.names(), study.index.patients()
        yield from (_Claim(study.folder or "", each, names[each], patients[each]) for each in names)
    for folder in folders:
        yield from (_Claim(folder, row.slide_id, row.slide, row.patient) for row in rows_in(folder))
    for run in runs:
        for slide in run.training.slides if run.training else ():
            yield _Claim(run.folder, slide.slide_id, slide.name, slide.patient)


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
