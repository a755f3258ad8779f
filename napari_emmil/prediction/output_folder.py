"""The folder that `predict` writes. Each call adds to it, or else is refused before any work."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from pathlib import Path

from napari_emmil.errors import StoreError
from napari_emmil.export.formats import slide_outputs
from napari_emmil.export.pseudonyms import Pseudonyms
from napari_emmil.export.tables import Row, slide_row, table_bytes
from napari_emmil.model.record import Model
from napari_emmil.model.result import Summary, read_result, read_summary
from napari_emmil.prediction.cases import case_rows
from napari_emmil.prediction.index import (
    CASES_TABLE,
    EMBEDDINGS_TABLE,
    SLIDES_TABLE,
    Awaited,
    Index,
    Listed,
    read_index,
    write_index,
)
from napari_emmil.prediction.kept_results import RESULTS_FOLDER, ResultKey, portable_result_path
from napari_emmil.slides.files import distinct_names
from napari_emmil.store.files import bytes_digest, digest, file_digest, remove, write_bytes, writing
from napari_emmil.store.locked_folder import locked
from napari_emmil.study.ledger import note_output
from napari_emmil.text import listing

_INTERRUPTED = "Not analysed yet. Repeat the command that it was given to."


@dataclass(eq=False)
class ResultsFolder:
    out: Path
    model: Model
    pseudonyms: Pseudonyms
    index: Index
    embeddings: bool
    """Whether their table was asked for. One that is there already is kept up to date."""
    _renamed: list[tuple[str, str]] = field(default_factory=list)
    _outdated: list[Path] = field(default_factory=list)
    """No file changes until `save`, so that a call can still be refused."""

    def enter(self, paths: Sequence[Path], ids: Sequence[str]) -> list[Listed]:
        """The entry of each slide, new or from an earlier call. An unreadable file's id is empty."""
        coded = self.pseudonyms
        places = [coded.id(digest(os.path.abspath(path))) for path in paths]  # noqa: PTH100 (keeps links)
        by_place = {each.place: each for each in self.index.slides}
        taken = {id(by_place[place]) for place in places if place in by_place}
        entries = []
        for path, name, slide_id, place in zip(
            paths, distinct_names(paths), map(coded.id, ids), places, strict=True
        ):
            entry = by_place.get(place) or self._entry_named(_names(path, name), slide_id, taken)
            if slide_id and entry.slide_id not in (slide_id, ""):
                self._set_aside(entry, name)
            entry.slide_id, entry.place, entry.replaced = slide_id or entry.slide_id, place, False
            taken.add(id(entry))
            entries.append(entry)
        others = [each for each in self.index.slides if each.basis and each.run_id not in ("", self.model.id)]
        if left := [each.slide for each in others if id(each) not in taken]:
            raise StoreError(
                f"{self.out} holds another run's answers for {listing(left)}, and one table must not mix "
                "runs. Choose a new folder with --out."
            )
        return entries

    def begin(self, entry: Listed, key: ResultKey) -> None:
        """Files that rest on another run or scale go, so that they cannot pass for this call's."""
        basis = self.pseudonyms.id(key.digest)
        if entry.basis != basis:
            self._outdated += slide_outputs(self.out, entry.slide)
            if basis not in self._bases:  # a copy under another name has the same result
                self._outdated.append(self.result_path(entry))
            entry.run_id, entry.basis, entry.row = key.run_id, basis, None

    def fail(self, entry: Listed, row: Row) -> None:
        """An earlier answer of this run stays if its slide is merely out of reach."""
        if not (entry.run_id == self.model.id and _is_answered(entry)):
            remove(slide_outputs(self.out, entry.slide))
            entry.row, entry.basis = row, ""

    def save(self) -> None:
        for names in self._renamed:
            for old, new in zip(*(slide_outputs(self.out, name) for name in names), strict=True):
                with writing(old), suppress(FileNotFoundError):
                    old.replace(new)
        remove(self._outdated)
        self._renamed, self._outdated = [], []
        write_index(self.out, self.index)

    def publish(self) -> None:
        """Write both tables, with the slides of every call."""
        slides = self.index.slides
        for entry in slides:
            entry.row = entry.row or self._recovered(entry)
        waiting = slide_row("", self.model, None, _INTERRUPTED)
        rows = [
            (e.row or waiting) | {"slide": e.slide, "patient": e.patient, "slide_id": e.slide_id}
            for e in slides
        ]
        tables = {SLIDES_TABLE: table_bytes(rows)}
        if cases := list(case_rows(self.model, self.index, self._summary)):
            tables[CASES_TABLE] = table_bytes(cases)
        if self.embeddings or (self.out / EMBEDDINGS_TABLE).is_file():
            tables[EMBEDDINGS_TABLE] = table_bytes(list(self._embeddings()), ["slide", "patient"])
        digests = list(map(bytes_digest, tables.values()))
        self.index.written += digests  # first, so that a crash leaves no table that looks edited
        self.save()
        for name, content in tables.items():
            write_bytes(self.out / name, content)
        remove([] if cases else [self.out / CASES_TABLE])
        self.index.written = digests
        self.save()

    def result_path(self, entry: Listed) -> Path:
        return portable_result_path(self.out / RESULTS_FOLDER, entry.slide_id)

    @cached_property
    def _by_name(self) -> dict[str, Listed]:
        return {each.slide.casefold(): each for each in self.index.slides}

    @cached_property
    def _bases(self) -> set[str]:
        """Of the earlier calls."""
        return {each.basis for each in self.index.slides}

    def _add(self, entry: Listed) -> Listed:
        self._by_name[entry.slide.casefold()] = entry
        self.index.slides.append(entry)
        return entry

    def _entry_named(self, names: Iterable[str], slide_id: str, taken: Collection[int]) -> Listed:
        """A new one under the first free name, unless the slide has only moved."""
        for name in map(self.pseudonyms.name, names):
            if (entry := self._by_name.get(name.casefold())) is None:
                return self._add(Listed(name))
            if id(entry) not in taken and entry.slide_id in (slide_id, ""):
                if entry.patient and not entry.slide_id:  # it was never read, so this may be a namesake
                    self.index.awaited.append(
                        Awaited(entry.named_as or entry.slide, entry.patient, entry.edition)
                    )
                    entry.patient = entry.edition = ""
                return entry
        raise AssertionError

    def _set_aside(self, entry: Listed, name: str) -> None:
        """A new file at a known path takes the name. The earlier one's answer stays, under another."""
        if entry.basis and self.result_path(entry).exists():
            names = (self.pseudonyms.name(f"{name} (earlier {number})") for number in count(1))
            free = next(each for each in names if each.casefold() not in self._by_name)
            self._add(replace(entry, slide=free, place="", named_as="", replaced=True))
            self._renamed.append((entry.slide, free))
        entry.patient, entry.edition, entry.basis, entry.row = "", "", "", None

    def _recovered(self, entry: Listed) -> Row | None:
        """The row of a slide that an interrupted call had finished."""
        with suppress(StoreError):
            if entry.basis:
                return slide_row(entry.slide, self.model, read_result(self.result_path(entry)))
        return None

    def _embeddings(self) -> Iterator[Row]:
        """The mean appearance of each slide's analysed tissue."""
        for entry in filter(self._summary, self.index.slides):
            mean = read_result(self.result_path(entry)).descriptors.mean(axis=0, dtype="float32")
            yield {"slide": entry.slide, "patient": entry.patient} | {
                f"e{n}": x for n, x in enumerate(mean, 1)
            }

    def _summary(self, entry: Listed) -> Summary | None:
        with suppress(StoreError):
            return read_summary(self.result_path(entry)) if _is_answered(entry) else None
        return None


@contextmanager
def results_folder(
    out: Path, model: Model, pseudonyms: Pseudonyms, embeddings: bool = False
) -> Iterator[ResultsFolder]:
    """Hold `out` for one call."""
    _usable_index(out, pseudonyms)  # before the lock, whose file would stay in somebody's folder
    with locked(out, RESULTS_FOLDER, "prediction"):
        note_output(out)
        folder = ResultsFolder(out, model, pseudonyms, _usable_index(out, pseudonyms), embeddings)
        yield folder
        _require_unedited(out, folder.index)  # again: a batch can take hours
        folder.publish()


def _is_answered(entry: Listed) -> bool:
    return bool(entry.row and entry.row["prediction"])


def _usable_index(out: Path, pseudonyms: Pseudonyms) -> Index:
    index = read_index(out)
    if (index.slides or index.awaited) and index.key != pseudonyms.check:
        if not index.key:
            raise StoreError(
                f"{out} holds results under their real names. For pseudonyms, choose a new folder."
            )
        problem = "another key" if pseudonyms.key else "a key, and this call has none"
        raise StoreError(
            f"{out} holds pseudonyms made with {problem}. Give that key, or choose a new folder."
        )
    index.key = pseudonyms.check
    _require_unedited(out, index)
    return index


def _require_unedited(out: Path, index: Index) -> None:
    for path in (out / SLIDES_TABLE, out / CASES_TABLE, out / EMBEDDINGS_TABLE):
        if path.is_file() and path.stat().st_size and file_digest(path) not in index.written:
            raise StoreError(
                f"Predicting would replace {path}, which is not as predict wrote it. Give that file another "
                "name, and repeat the command; or choose a new folder with --out."
            )


def _names(path: Path, shortest: str) -> Iterator[str]:
    """Ever longer tails of the path, and then numbers."""
    parts = path.absolute().parts[1:]
    yield shortest
    for length in range(shortest.count("/") + 2, min(len(parts), shortest.count("/") + 3) + 1):
        if ".." not in parts[-length:]:
            yield "/".join(parts[-length:])
    yield from (f"{shortest} ({number})" for number in count(2))
