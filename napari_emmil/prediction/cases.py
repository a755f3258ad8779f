"""The rows of cases.csv."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial

from napari_emmil.export.answers import answer_cells
from napari_emmil.export.tables import Row
from napari_emmil.model.record import Model
from napari_emmil.model.result import Summary
from napari_emmil.prediction.index import Index, Listed
from napari_emmil.text import listing, text_key

_COLUMNS = ("deciding_slide", "disagree", "slides", "unanswered", "uncertain", "unfamiliar", "note")
"""They follow the patient, the prediction and its probabilities."""
Answers = Mapping[str, Summary | None]
"""By the slide's name; None where it is absent or has no answer."""


Doubt = Callable[[str], str]
"""Given a case's prediction, a sentence about slides that may be of the case and do not agree; or nothing."""


def case_row(model: Model, patient: str, slides: Answers, doubts: Sequence[Doubt] = ()) -> Row:
    """`doubts` count unless one more slide could change nothing."""
    answered = {name: summary for name, summary in slides.items() if summary}
    lacking = [name for name in slides if name not in answered]
    row: Row = dict.fromkeys(["patient", *answer_cells(model, None), *_COLUMNS])
    row |= {"patient": patient, "slides": len(slides), "unanswered": len(lacking)}
    notes = [f"No answer for {listing(lacking)}."] if lacking else []
    if answered:
        summaries = list(answered.values())
        case = model.target.case(summaries, len(lacking))
        open_ended = model.target.case(summaries, len(lacking) + 1)
        raised = [said for doubt in doubts if open_ended.uncertain and (said := doubt(case.prediction))]
        notes += raised
        row |= answer_cells(model, case) | {"disagree": case.disagree, "unfamiliar": case.unfamiliar}
        row["uncertain"] = case.uncertain or bool(raised)
        row["deciding_slide"] = None if case.deciding is None else list(answered)[case.deciding]
        notes.append(model.target.case(summaries).note)
    return row | {"note": " ".join(filter(None, notes))}


def case_rows(model: Model, index: Index, summary: Callable[[Listed], Summary | None]) -> Iterator[Row]:
    """Of every patient with a slide in a results folder."""
    cases: dict[str, list[Listed]] = defaultdict(list)
    for entry in index.slides:
        if entry.patient:
            cases[text_key(entry.patient)].append(entry)
    awaited: dict[str, dict[str, None]] = defaultdict(dict)
    for each in index.awaited:
        awaited[text_key(each.patient)][each.slide] = None
    unassigned = {each.slide: summary(each) for each in index.slides if each.unassigned} | awaited[""]
    strays = cache(
        partial(_doubt, "The table gives no patient for {}, which may be of this case.", unassigned)
    )
    owners: dict[str, set[str]] = defaultdict(set)
    for key, entries in cases.items():
        for entry in entries:
            if entry.slide_id and not entry.replaced:
                owners[entry.slide_id].add(key)
    for key, entries in cases.items():
        current = [each for each in entries if not each.replaced] or entries
        slides = {each.slide: summary(each) for each in current}
        ids = {each.slide_id for each in current}
        earlier = {
            each.slide: summary(each) for each in entries if each.slide_id not in ids and each.replaced
        }
        replaced = partial(_doubt, "Another file has taken the place of {}, which may still count.", earlier)
        row = case_row(model, entries[0].patient, awaited[key] | slides, [strays, replaced])
        if shared := [each.slide for each in current if len(owners[each.slide_id]) > 1]:
            note = f"Another patient here has the same image as {listing(shared)}. {row['note']}"
            row |= {"uncertain": True, "note": note.strip()}
        yield row


def _doubt(sentence: str, slides: Answers, prediction: str) -> str:
    rivals = [name for name, summary in slides.items() if not _agrees(summary, prediction)]
    return sentence.format(listing(rivals)) if rivals else ""


def _agrees(summary: Summary | None, prediction: str) -> bool:
    return summary is not None and summary.answer.prediction == prediction and not summary.answer.uncertain
