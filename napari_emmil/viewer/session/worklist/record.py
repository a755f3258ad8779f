"""The whole list at one moment, and what a thread can make of it. Blinding holds in all of it."""

import codecs
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from napari_emmil.errors import SlideError, StoreError
from napari_emmil.export.pseudonyms import Pseudonyms
from napari_emmil.export.tables import Row, slide_row, table_bytes
from napari_emmil.model.result import Summary
from napari_emmil.review.agreement import Agreement, Reading, agreements
from napari_emmil.store.files import write_bytes
from napari_emmil.text import text_key
from napari_emmil.viewer.session.state import Blinding, State
from napari_emmil.viewer.session.worklist.catalogue import Catalogue
from napari_emmil.viewer.session.worklist.items import UNREVIEWED, Item
from napari_emmil.viewer.session.worklist.loading import KeptResults

_HIDDEN, _WAITING = "Hidden until your verdict.", "Not analysed yet."


@dataclass(frozen=True)
class ListRecord:
    listed: tuple[Item, ...]
    unlisted: Counter[str]
    kept: KeptResults
    blinding: Blinding
    pseudonyms: Pseudonyms

    @classmethod
    def of(cls, session: State, catalogue: Catalogue) -> Self:
        listed = tuple(catalogue.items.values())
        return cls(listed, catalogue.unlisted, catalogue.kept, session.blinding, session.pseudonyms)

    def items(self) -> list[Item]:
        """Read afresh, since the list fills in a little at a time."""
        run, reviews, items = self.kept.run, self.kept.study.reviews.overview(), []
        for listed in self.listed:
            facts = self.kept.facts(listed)
            item = replace(listed, slide_id=facts.slide_id, kept=facts.finding)
            item.typed, item.problem = listed.typed or facts.typed, listed.problem or facts.problem
            item.trained = run.training_slide(item.slide_id) if run else None
            item.review = reviews.get(item.slide_id, UNREVIEWED)
            item.hidden = self.blinding.hides(item.review)
            items.append(item)
        return items

    def write_spreadsheet(self, path: Path) -> None:
        if (
            path.exists()
            and (labels := self.kept.study.setup.labels)
            and labels.exists()
            and path.samefile(labels)
        ):
            raise StoreError(f"{path.name} is the study's label table. Choose another name.")
        write_bytes(path, codecs.BOM_UTF8 + table_bytes(self.rows()))  # the mark tells Excel that it is UTF-8

    def rows(self) -> list[Row]:
        items, blinded = self.items(), self.kept.study.reviews.blinded_verdicts()
        summaries = {item: None if item.hidden else self.kept.summary(item, item.slide_id) for item in items}
        cases, rows = self._cases(summaries), []
        for item, summary in summaries.items():
            name = self.pseudonyms.name(item.name)
            row: Row = {"slide": name, "patient": self.pseudonyms.name(item.patient), "label": _label(item)}
            row |= self._answer(item, name, summary) | cases.get(text_key(item.patient), {})
            if not item.hidden:
                row["disputed"] = "disputed" in item.flags
                row |= {f"verdict_{who}": said.note.text for who, said in item.review.verdicts.items()}
                row |= {
                    f"blinded_verdict_{who}": said for who, said in blinded.get(item.slide_id, {}).items()
                }
            rows.append(row)
        # In the list's order, codes could be matched to names.
        return sorted(rows, key=lambda row: str(row["slide"])) if self.pseudonyms.key else rows

    def agreements(self) -> list[Agreement]:
        blinded, readings = self.kept.study.reviews.blinded_verdicts(), []
        for item in {each.slide_id: each for each in self.items()}.values():  # a copy counts once
            if item.slide_id in blinded and not item.hidden:
                said = item.finding
                answer = said.prediction if said and not (said.score and said.score.is_value) else ""
                readings.append(
                    Reading(item.patient or item.slide_id, item.label, answer, blinded[item.slide_id])
                )
        return agreements(readings)

    def _answer(self, item: Item, name: str, summary: Summary | None) -> Row:
        from napari_emmil.prediction.batch import unanswered  # not needed to open the window

        if (run := self.kept.run) is None:
            return {"note": _HIDDEN * item.hidden}
        if item.problem and not (summary or item.hidden):
            row = unanswered(name, item.path, run.model, SlideError(item.problem)).row
        else:
            row = slide_row(name, run.model, summary, "" if summary else _HIDDEN if item.hidden else _WAITING)
        return {column: cell for column, cell in row.items() if not column.endswith("_mm2")}

    def _cases(self, summaries: dict[Item, Summary | None]) -> dict[str, Row]:
        """By patient. There is none while one of their slides is hidden."""
        from napari_emmil.prediction.cases import case_row

        patients, cases = defaultdict(list), {}
        for item in summaries:
            patients[text_key(item.patient)].append(item)
        for key, items in patients.items():
            if key and self.kept.run and not any(item.hidden for item in items):
                absent = dict.fromkeys(map(str, range(self.unlisted[key])))
                row = case_row(
                    self.kept.run.model, key, absent | {str(each.path): summaries[each] for each in items}
                )
                cases[key] = {
                    f"case_{column}": row[column] for column in ("prediction", "uncertain", "unanswered")
                }
        return cases


def _label(item: Item) -> str:
    """For a number or a time, the value and not its group."""
    return item.entry.label_text if item.entry and not item.hidden else item.label
