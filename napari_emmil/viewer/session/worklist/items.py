"""One slide of the worklist, and what may be shown of it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

from napari_emmil.cohort.barcodes import barcode_patient
from napari_emmil.cohort.cohort import Cohort, Entry
from napari_emmil.model.answer import Answer, Score
from napari_emmil.model.record import TrainingSlide
from napari_emmil.slides.files import distinct_names
from napari_emmil.study.reviews import SlideReview
from napari_emmil.study.slides import Typed
from napari_emmil.text import text_key

UNREVIEWED = SlideReview()


class Finding(NamedTuple):
    """The few parts of an answer that a list shows. Whole answers are too large to hold by the thousand."""

    prediction: str
    confidence: float
    uncertain: bool
    unfamiliar: bool
    score: Score | None = None

    @classmethod
    def of(cls, answer: Answer) -> Self:
        return cls(answer.prediction, answer.confidence, answer.uncertain, answer.unfamiliar, answer.score)


@dataclass(eq=False, slots=True)
class Item:
    """Views, sorting and filters use `label`, `finding`, `verdict` and `flags`, which obey `hidden`."""

    path: Path
    name: str
    entry: Entry | None = None
    """Its row in the label table."""
    slide_id: str = ""
    trained: TrainingSlide | None = None
    typed: Typed | None = None
    """None until it has been read."""
    kept: Finding | None = None
    problem: str = ""
    """Why it has no answer."""
    surveyed: bool = False
    opens: bool = True
    """False once the file has failed to open."""
    review: SlideReview = UNREVIEWED
    hidden: bool = False

    @property
    def patient(self) -> str:
        """Empty where the slide merely counts as its own patient."""
        if not self.entry and self.typed and self.typed.patient:
            return self.typed.patient
        if row := self.entry or self.trained:
            return "" if row.patient == row.name else row.patient
        return barcode_patient(self.path.name)

    @property
    def label(self) -> str:
        if self.hidden:
            return ""
        if self.entry:
            return self.entry.label
        return (self.typed.label if self.typed else "") or (self.trained.label if self.trained else "")

    @property
    def finding(self) -> Finding | None:
        return None if self.hidden else self.kept

    @property
    def verdict(self) -> str:
        newest = None if self.hidden or not self.review.verdicts else self.review.verdict
        return newest.note.text if newest else ""

    @property
    def status(self) -> str:
        return "" if self.hidden else self.review.status

    @property
    def flags(self) -> list[str]:
        """Disputed: the model, the label and the reviewers do not all say the same."""
        if self.hidden:
            return []
        flags, opinions = [], {self.label}
        if self.review.verdicts:
            opinions.update(verdict.note.text for verdict in self.review.verdicts.values())
        if finding := self.kept:
            if not (finding.score and finding.score.is_value):  # a value's groups meet at its median
                opinions.add(finding.prediction)
            flags += ["uncertain"] * finding.uncertain + ["unfamiliar"] * finding.unfamiliar
        opinions.discard("")
        if len(opinions) > 1 and len(set(map(text_key, opinions))) > 1:
            flags.append("disputed")
        return flags

    @property
    def awaits_analysis(self) -> bool:
        return not (self.kept or self.problem)


def list_items(paths: Sequence[Path], cohort: Cohort | None, old: Mapping[Path, Item]) -> list[Item]:
    """These slides, with their rows where the cohort has them, in natural order. No file is opened."""
    entries = {entry.shown.absolute(): entry for entry in cohort.entries} if cohort else {}
    unique = list(dict.fromkeys(path.absolute() for path in paths))
    items = []
    for path, name in zip(unique, distinct_names(unique), strict=True):
        entry, item = entries.get(path), old.get(path)
        if not (item and item.entry is entry and item.name == name):
            item = Item(path, name, entry, entry.slide_id if entry else item.slide_id if item else "")
        items.append(item)
    return sorted(items, key=lambda item: natural_key(item.name))


@lru_cache(maxsize=1 << 16)
def natural_key(text: str) -> str:
    """Sorts slide 2 before slide 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text.casefold())
