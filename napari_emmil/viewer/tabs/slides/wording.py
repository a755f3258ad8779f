"""What a line of the worklist says."""

from typing import NamedTuple

from napari_emmil.export.answers import headline
from napari_emmil.viewer.session.worklist.catalogue import Catalogue
from napari_emmil.viewer.session.worklist.items import Item

_FLAG_MEANINGS = {
    "uncertain": "Uncertain: the model cannot settle on one class.",
    "unfamiliar": "Unfamiliar: the tissue is unlike the training slides.",
    "disputed": "Disputed: the model, the label and the reviewers do not all agree.",
    "disagree": "Disagree: this patient's slides have different predictions.",
}


class Wording(NamedTuple):
    title: str
    status: str
    answer: str
    flags: list[str]
    details: str

    @property
    def tooltip(self) -> str:
        """Everything in full, since a line may be cut short."""
        parts = self.title, self.status, self.answer, self.details, *map(_FLAG_MEANINGS.get, self.flags)
        return "\n".join(filter(None, parts))


def slide_wording(item: Item, *, has_model: bool, grouped: bool) -> Wording:
    if item.finding:
        answer = f"Model: {headline(item.finding)}"
    elif item.problem:
        answer = "No answer" if item.opens else "Cannot be opened"
    elif item.hidden and item.kept:
        answer = "Hidden until your verdict"
    else:
        answer = "Not analysed yet" if has_model and item.surveyed else ""
    label = item.entry.label_text if item.entry and item.label else item.label
    facts = {"Label": label, "Verdict": item.verdict, "Patient": "" if grouped else item.patient}
    parts = [f"{kind}: {text}" for kind, text in facts.items() if text]
    details = " · ".join(filter(None, [*parts, item.problem.replace(str(item.path), "It")]))
    status = {"reviewed": "✓ reviewed", "started": "in review", "": ""}[item.status]
    return Wording(item.name, status, answer, item.flags, details)


def case_wording(catalogue: Catalogue, patient: str) -> Wording:
    if not (items := catalogue.patients.get(patient)):  # regrouped since the list was last drawn
        return Wording("", "", "", [], "")
    count, answer, flags, note = f"{len(items)} slides", "No case label yet", [], ""
    if case := catalogue.case(patient):
        answer = f"Case: {headline(case)}"
        flags = (
            ["uncertain"] * case.uncertain + ["unfamiliar"] * case.unfamiliar + ["disagree"] * case.disagree
        )
        note = case.note
    return Wording(f"Patient {items[0].patient}", count, answer, flags, note)
