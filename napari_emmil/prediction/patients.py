"""Whose each slide of a results folder is, and which of a patient's slides have not come."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from napari_emmil.cohort.matching import Absent, Match
from napari_emmil.cohort.names import SlideNames
from napari_emmil.errors import StoreError
from napari_emmil.export.pseudonyms import Pseudonyms
from napari_emmil.prediction.index import Awaited, Index, Listed
from napari_emmil.prediction.table_rows import BatchTable
from napari_emmil.progress import Notice, Reporter
from napari_emmil.store.files import digest
from napari_emmil.text import listing, text_key

_MOST_NAMED = 20


@dataclass(frozen=True)
class Patients:
    """One call's table, applied to a folder's index. Names in the index are coded, and the table's not."""

    index: Index
    batch: Mapping[Path, Listed]
    table: BatchTable
    coded: Pseudonyms

    def assign(self, report: Reporter) -> None:
        """A slide with no row keeps the patient that it had, or takes that of a row which awaits it."""
        rows, coded, table_id = self.table.rows, self.coded, self._table_id
        earlier, edition = list(self._earlier_slides()), coded.id(self.table.edition)
        named = [(self.batch[path], row) for path, row in rows.found.items()] + earlier
        corrected = {entry.edition for entry, row in named if rows.has_patients or row.patient} - {""}
        listed = {entry.patient for entry, _ in named} | set(map(self._patient, rows.absent))
        for entry, row in named:
            entry.patient, entry.named_as = self._patient(row) or entry.patient, coded.name(row.name)
            entry.unassigned = not entry.patient and (rows.has_patients or entry.unassigned)
            if rows.has_patients or row.patient:
                entry.table, entry.edition = table_id, edition
        for path, entry in self.batch.items():
            entry.named_as = entry.named_as or coded.name(path.stem)

        waiting = self._still_awaited(corrected, {"", *map(text_key, listed)})
        met = {id(row) for _, row in earlier}
        absent = [row for row in rows.absent if id(row) not in met]
        here = {text_key(entry.patient) for entry in self.index.slides if entry.patient}
        here |= {""} if rows.has_patients else set()
        theirs = [row for row in absent if text_key(self._patient(row)) in here]
        waiting += [Awaited(coded.name(r.name or f"row {r.row}"), self._patient(r), edition) for r in theirs]
        self.index.awaited = list(dict.fromkeys(waiting))
        self._name_gaps(list(dict.fromkeys([*theirs, *absent])), report)

    @property
    def _table_id(self) -> str:
        return self.coded.id(digest(self.table.name))

    def _patient(self, row: Match | Absent) -> str:
        """As the folder has them. Two spellings of one id would get two codes, so the first one counts."""
        if not (self.coded.key and row.patient):
            return row.patient
        return self.index.codes.setdefault(self.coded.id(text_key(row.patient)), self.coded.name(row.patient))

    def _earlier_slides(self) -> Iterator[tuple[Listed, Match | Absent]]:
        """The slides of other calls, each with the row of this table that means it."""
        table, coded, table_id = self.table, self.coded, self._table_id
        rows: list[Match | Absent] = [
            *table.rows.absent,
            *(table.rows.found.values() if table.by_prefix else ()),
        ]
        if not rows:
            return
        ours, ids = set(map(id, self.batch.values())), set(map(coded.id, table.about or ()))
        entries = {
            Path(e.slide): e
            for e in self.index.slides
            if not (id(e) in ours or e.replaced)
            and (table.about is None or e.slide_id in ids or e.table == table_id)
        }
        names, by_row = SlideNames(list(entries)), defaultdict(list)
        for path, entry in entries.items():
            by_row[entry.named_as].append(path)
        find = names.starting_with if table.by_prefix else names.find
        for row in filter(lambda row: row.name, rows):
            name, patient = coded.name(row.name), text_key(self._patient(row))
            found = [entries[path] for path in dict.fromkeys([*find(name), *by_row[name]])]
            if not table.by_prefix and len(found) > 1:
                found = [entry for entry in found if patient and text_key(entry.patient) == patient]
            for entry in found:
                if patient and text_key(entry.patient) not in ("", patient) and entry.table != table_id:
                    raise StoreError(
                        f"The table gives {row.name!r} to '{row.patient}', but the folder holds a slide of "
                        f"that name which another table gave to '{entry.patient}'. Give the slide that the "
                        "row means in this call too, or choose a new folder with --out."
                    )
                yield entry, row

    def _still_awaited(self, corrected: Collection[str], patients: Collection[str]) -> list[Awaited]:
        """A table withdraws a row only for its own `patients`, and only from an edition that it `corrected`.

        It corrects those whose slides it names again. A table of further slides corrects none.
        """
        names, by_code = SlideNames(list(self.batch) if self.index.awaited else []), defaultdict(list)
        for path in self.batch if self.coded.key else ():
            for name in {path.name, path.stem}:
                by_code[self.coded.name(name)].append(path)
        waiting = []
        for each in self.index.awaited:
            patient = text_key(each.patient)
            if len(found := by_code[each.slide] or names.find(each.slide)) == 1:
                entry = self.batch[found[0]]
                if not entry.patient:
                    entry.patient, entry.named_as, entry.unassigned = each.patient, each.slide, not patient
                if patient in ("", text_key(entry.patient)):
                    continue
            if not (each.edition in corrected and patient in patients):
                waiting.append(each)
        return waiting

    def _name_gaps(self, absent: Sequence[Absent], report: Reporter) -> None:
        found = self.table.rows.found
        if absent:
            told = listing(absent, lambda row: f"{row.name!r} (row {row.row})", _MOST_NAMED)
            report(Notice(f"Rows of the table whose slide is not here ({len(absent):,}): {told}."))
        if found and (rowless := [path.name for path in self.batch if path not in found]):
            told = listing(rowless, most=_MOST_NAMED)
            report(Notice(f"Slides with no row in the table ({len(rowless):,}): {told}."))
        if blank := [path.name for path, entry in self.batch.items() if entry.unassigned]:
            report(Notice(f"The table gives no patient for {listing(blank, most=_MOST_NAMED)}."))
