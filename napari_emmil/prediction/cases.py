"""The rows of cases.csv."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from napari_emmil.export.tables import Row
from napari_emmil.model.record import Model
from napari_emmil.model.result import Summary
from napari_emmil.prediction.index import Index, Listed
from napari_emmil.text import listing, text_key

_COLUMNS = ("deciding_slide", "disagree", "slides", "unanswered", "uncertain", "unfamiliar", "note")
"""They follow the patient, the prediction and its probabilities."""
Answers = Mapping[str, Summary | None]
"""By the slide's name; None where it is absent or has no answer."""


def case_row(model: Model, patient: str, slides: Answers, unassigned: Answers | None = None) -> Row:
    """`unassigned` slides may be this patient's. They leave a doubt, unless they would change nothing."""
    answered = {name: summary for name, summary in slides.items() if summary}
    lacking = [name for name in slides if name not in answered]
    by_class = [f"p_{name}" for name in model.classes]
    row: Row = dict.fromkeys(["patient", "prediction", *by_class, *_COLUMNS])
    row |= {"patient": patient, "slides": len(slides), "unanswered": len(lacking)}
    notes = [f"No answer for {listing(lacking)}."] if lacking else []
    if answered:
        summaries = list(answered.values())
        case = model.target.case(summaries, len(lacking))
        open_ended = model.target.case(summaries, len(lacking) + 1)
        rivals = [name for name, each in (unassigned or {}).items() if not _agrees(each, case.prediction)]
        if rivals and open_ended.uncertain:
            notes.append(f"The table gives no patient for {listing(rivals)}, which may be of this case.")
        row |= zip(by_class, case.probabilities, strict=True)
        row |= {"prediction": case.prediction, "disagree": case.disagree, "unfamiliar": case.unfamiliar}
        row["uncertain"] = open_ended.uncertain if rivals else case.uncertain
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
    for key, entries in cases.items():
        slides = {each.slide: summary(each) for each in _current(entries)}
        yield case_row(model, entries[0].patient, awaited[key] | slides, unassigned)


def _current(entries: Sequence[Listed]) -> Sequence[Listed]:
    return [each for each in entries if not each.replaced] or entries


def _agrees(summary: Summary | None, prediction: str) -> bool:
    return summary is not None and summary.answer.prediction == prediction and not summary.answer.uncertain
