"""All that is kept about some slides, and its removal."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from napari_emmil.cohort.names import SlideNames
from napari_emmil.errors import SlideError
from napari_emmil.evaluation.record import FOLDS_FOLDER, files_about
from napari_emmil.export.formats import slide_outputs
from napari_emmil.export.pseudonyms import Pseudonyms
from napari_emmil.export.tables import drop_rows, read_rows
from napari_emmil.features.emmil_files import SUFFIX, read_origin
from napari_emmil.model.run import Run
from napari_emmil.prediction.index import (
    CASES_TABLE,
    EMBEDDINGS_TABLE,
    SLIDES_TABLE,
    Listed,
    has_index,
    read_index,
    write_index,
)
from napari_emmil.prediction.kept_results import RESULTS_FOLDER, portable_result_path
from napari_emmil.store.cache import Cache
from napari_emmil.store.files import file_digest, remove
from napari_emmil.store.locked_folder import locked
from napari_emmil.study.ledger import codes_of, drop_codes
from napari_emmil.study.old_record import old_labels, old_reviews
from napari_emmil.study.study import BOOKMARK_FILE, NO_STUDY, Study
from napari_emmil.text import counted, listing, text_key


@dataclass(frozen=True)
class _Output:
    """One folder's share."""

    folder: Path
    rows: Sequence[Listed]
    patients: Collection[str]
    """The keys of the patient's id, where it means them in this folder."""
    files: Sequence[Path]

    def erase(self) -> None:
        """Files go before the rows that name them, so that an interrupted call can be repeated."""
        if not has_index(self.folder):
            remove(self.files)
            self._drop_rows()
            return
        with locked(self.folder, RESULTS_FOLDER, "prediction"):
            remove(self.files)
            index = read_index(self.folder)
            tables = [self.folder / name for name in (SLIDES_TABLE, CASES_TABLE, EMBEDDINGS_TABLE)]
            unedited = [path for path in tables if path.is_file() and file_digest(path) in index.written]
            self._drop_rows()
            index.slides = [each for each in index.slides if each not in self.rows]
            index.awaited = [each for each in index.awaited if text_key(each.patient) not in self.patients]
            index.written = list(map(file_digest, unedited))
            write_index(self.folder, index)

    def _drop_rows(self) -> None:
        if self.rows:
            names, patients = {row.slide for row in self.rows}, {text_key(row.patient) for row in self.rows}
            cases = self.folder / CASES_TABLE
            drop_rows(cases, ["patient", "deciding_slide"], lambda row: text_key(row["patient"]) in patients)
            drop_rows(self.folder / EMBEDDINGS_TABLE, ["slide", "e1"], lambda row: row["slide"] in names)
            drop_rows(self.folder / SLIDES_TABLE, ["slide", "unfamiliar"], lambda row: row["slide"] in names)


@dataclass(frozen=True)
class Erasure:
    patient: str
    names: Mapping[str, str]
    """Of their slides, by id."""
    reviews: int
    """How many marks, verdicts and comments stand on those."""
    studies: list[Study]
    runs: list[Path]
    """Runs that were trained on the patient. A finished run never changes, so they are only listed."""
    others: list[Path | str]
    """Where the same id has other slides too. Those are left alone."""
    spared: list[Path]
    """Other studies than the one that was given, which hold entries about these slides."""
    _outputs: Sequence[_Output]

    @classmethod
    def plan(
        cls,
        patient: str,
        names: Mapping[str, str],
        studies: Sequence[Study],
        only: Study,
        folders: Sequence[Path],
        runs: Sequence[Run],
        others: list[Path | str],
        pseudonyms: Pseudonyms,
    ) -> Self:
        """In the study `only`, or in all of `studies` if that has no folder."""
        ids = set(names).union(*map(codes_of, names), map(pseudonyms.id, names))
        keys = {text_key(patient), pseudonyms.name(patient) if pseudonyms.key else text_key(patient)}
        outputs = [_output(folder, () if folder in others else keys, ids) for folder in folders]
        holding = [study for study in studies if _holds(study, names)]
        erased = [study for study in holding if only.folder in (None, study.folder)]
        records = [old_reviews(), *(study.reviews for study in erased)]
        return cls(
            patient,
            names,
            sum(len(record.entries(slide_id)) for record in records for slide_id in names),
            erased,
            [run.folder for run in runs if any(map(run.training_slide, names))],
            others,
            [study.folder for study in holding if study not in erased and study.folder],
            [each for each in outputs if each.rows or each.files],
        )

    @property
    def slides(self) -> int:
        return len(self.names)

    @property
    def results(self) -> list[Path]:
        """The output folders that hold the patient."""
        return [each.folder for each in self._outputs]

    def carry_out(self) -> None:
        for output in self._outputs:
            output.erase()
        for slide_id in self.names:
            Cache().clear(slide_id)
            for study in (NO_STUDY, *self.studies):
                study.reviews.forget(slide_id)
                study.typed.forget(slide_id)
            old_reviews().forget(slide_id)
            old_labels().forget(slide_id)
            drop_codes(slide_id)
        for study in self.studies:
            _drop_names(study, self.names)

    def __str__(self) -> str:
        slides = (
            f"{counted(self.slides, 'slide')} of '{self.patient}': {listing(self.names.values(), most=100)}"
        )
        lines = [
            f"To erase: the cached work, typed values and {counted(self.reviews, 'review note')} of {slides}"
        ]
        for title, places in (
            ("From these studies:", [study.folder for study in self.studies]),
            ("Their rows and files in:", self.results),
            ("Not erased: these runs were trained on the patient. Retrain or delete them:", self.runs),
            ("Not erased: these studies hold the slides too. Repeat this with each as --study:", self.spared),
            (
                "Not erased: other slides have this id here. If they are theirs, add --everywhere:",
                self.others,
            ),
        ):
            lines += [title, *(f"  {place}" for place in places)] if places else []
        return "\n".join(lines)


def rows_in(folder: Path) -> list[Listed]:
    """The slides in an output of `predict` or `evaluate`."""
    if has_index(folder):
        return read_index(folder).slides
    rows = read_rows(folder / SLIDES_TABLE) if (folder / FOLDS_FOLDER).is_dir() else []
    return [
        Listed(row["slide"], row["patient"], row["slide_id"])
        for row in rows
        if {"slide", "patient", "slide_id"} <= set(row)
    ]


def _output(folder: Path, patients: Collection[str], ids: set[str]) -> _Output:
    """A row with no id, of a slide that could not be read, goes by its patient."""
    listed = rows_in(folder)
    rows = [
        row
        for row in listed
        if row.slide_id in ids or (not row.slide_id and text_key(row.patient) in patients)
    ]
    files = [portable_result_path(folder / RESULTS_FOLDER, slide_id) for slide_id in ids]
    files += [path for row in rows for path in slide_outputs(folder, row.slide)]
    files += files_about(folder, ids)  # of an evaluation, finished or not
    for path in folder.rglob(f"*{SUFFIX}"):
        with suppress(SlideError):
            files += [path] if read_origin(path).slide_id in ids else []
    files = [path for path in files if path.is_file() and path.resolve().is_relative_to(folder.resolve())]
    return _Output(folder, rows, {*patients, *(text_key(row.patient) for row in rows)} - {""}, files)


def _holds(study: Study, ids: Collection[str]) -> bool:
    return not {*study.reviews.slide_ids(), *study.typed.ids(), *study.index.names()}.isdisjoint(ids)


def _drop_names(study: Study, names: Mapping[str, str]) -> None:
    assert study.folder
    setup, theirs = study.setup, SlideNames([Path(name) for name in names.values()])
    relabel = {slide: label for slide, label in setup.table.relabel.items() if not theirs.find(slide)}
    if relabel != setup.table.relabel:
        study.save(replace(setup, table=setup.table.model_copy(update={"relabel": relabel})))
    bookmark = study.folder / BOOKMARK_FILE
    if bookmark.exists() and any(slide_id.encode() in bookmark.read_bytes() for slide_id in names):
        remove([bookmark])
    study.index.forget(names)
