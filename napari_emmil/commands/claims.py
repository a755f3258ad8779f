"""Which slides are a patient's, by all that tables, studies, runs and outputs say."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from napari_emmil.commands.erasure import rows_in
from napari_emmil.errors import EmmilError
from napari_emmil.export.pseudonyms import Pseudonyms, is_pseudonym
from napari_emmil.model.run import Run
from napari_emmil.study.ledger import coded_ids
from napari_emmil.study.old_record import old_labels
from napari_emmil.study.slides import TypedSlides
from napari_emmil.study.study import Study
from napari_emmil.text import text_key

_TYPED = "the labels typed before there were studies"
Place = Path | str


class Claim(NamedTuple):
    """A place says that a slide is a patient's."""

    place: Place
    slide_id: str
    name: str
    patient: str


def claims_in(studies: Sequence[Study], folders: Sequence[Path], runs: Sequence[Run]) -> Iterator[Claim]:
    stores: dict[Place, TypedSlides] = {_TYPED: old_labels()} | {s.folder or "": s.typed for s in studies}
    for place, store in stores.items():
        yield from (Claim(place, slide_id, "", store[slide_id].patient) for slide_id in store.ids())
    for study in studies:
        names, patients = study.index.names(), study.index.patients()
        yield from (Claim(study.folder or "", each, names[each], patients[each]) for each in names)
    for folder in folders:
        rows = (row for row in rows_in(folder) if row.slide_id.isalnum())
        yield from (Claim(folder, row.slide_id, row.slide, row.patient) for row in rows)
    for run in runs:
        for slide in run.training.slides if run.training else ():
            for each in filter(None, (slide.slide_id, slide.features_id)):
                yield Claim(run.folder, each, slide.name, slide.patient)


def decoded(claims: Sequence[Claim], patient: str, pseudonyms: Pseudonyms) -> list[Claim]:
    """With the real slide ids and this patient's own id in place of their codes, where those are known."""
    ids = coded_ids() | {pseudonyms.id(each.slide_id): each.slide_id for each in claims if pseudonyms.key}
    spellings = {patient, *(each.patient for each in claims if text_key(each.patient) == text_key(patient))}
    own = dict.fromkeys(map(pseudonyms.name, spellings), patient)
    return [
        each._replace(
            slide_id=ids.get(each.slide_id, each.slide_id), patient=own.get(each.patient, each.patient)
        )
        for each in claims
    ]


def slides_by_place(patient: str, claims: Sequence[Claim]) -> dict[Place, set[str]]:
    key, by_place = text_key(patient), defaultdict(set)
    for claim in claims:
        if text_key(claim.patient) == key:
            by_place[claim.place].add(claim.slide_id)
    return dict(by_place)


def coded_fellows(ids: set[str], claims: Sequence[Claim]) -> list[Claim]:
    """Of other slides that have the same patient's code as one of those. Only the key could confirm it."""
    codes = {each.patient for each in claims if each.slide_id in ids and is_pseudonym(each.patient)}
    return [each for each in claims if each.patient in codes and each.slide_id not in ids]


def linked(start: set[str], by_place: Mapping[Place, set[str]]) -> set[str]:
    """Those slides, or else any one place's, and all that the places which have one of them add."""
    ids = set(start or next(iter(by_place.values()), start))
    while more := [claimed for claimed in by_place.values() if claimed & ids and claimed - ids]:
        ids.update(*more)
    return ids


def require_agreement(patient: str, ids: set[str], claims: Sequence[Claim]) -> None:
    """A slide that stood for its own patient, for want of a column, contradicts nothing. Nor does a code."""
    key = text_key(patient)
    theirs = {each.slide_id: each for each in reversed(claims) if text_key(each.patient) == key}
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
