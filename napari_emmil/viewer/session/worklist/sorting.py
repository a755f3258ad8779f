"""The orders and filters of the worklist."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from napari_emmil.viewer.session.worklist.items import Item, natural_key

Rank = tuple[Any, ...]


class Heading(NamedTuple):
    """Stands above the slides of a patient who has several."""

    patient: str
    """Its `text_key`."""


Line = Heading | Item


class Context(NamedTuple):
    """What an order or a filter may know beside the slide."""

    reviewer: str
    disagrees: Callable[[Item], bool]


def _worth(item: Item, context: Context) -> Rank:
    """Least sure first among equals, and what this reviewer has judged last."""
    finding = item.finding
    judged = context.reviewer in item.review.verdicts
    return judged, -len(item.flags), not context.disagrees(item), finding.confidence if finding else 2


def _text(text: str) -> Rank:
    return not text, natural_key(text)


ORDERS: dict[str, Callable[[Item, Context], Rank]] = {
    "By name": lambda item, _: (),
    "Worth my time": _worth,
    "By patient": lambda item, _: _text(item.patient),
    "By label": lambda item, _: _text(item.label),
    "By prediction": lambda item, _: _text(item.finding.prediction if item.finding else ""),
    "Least confident first": lambda item, _: (item.finding.confidence if item.finding else 2,),
    "By review status": lambda item, _: (("", "started", "reviewed").index(item.status),),
}
FILTERS: dict[str, Callable[[Item, Context], bool]] = {
    "All slides": lambda item, _: True,
    "Not reviewed": lambda item, _: item.status != "reviewed",
    "Reviewed": lambda item, _: item.status == "reviewed",
    "Uncertain": lambda item, _: "uncertain" in item.flags,
    "Unfamiliar": lambda item, _: "unfamiliar" in item.flags,
    "Disputed": lambda item, _: "disputed" in item.flags,
    "Slides disagree": lambda item, context: context.disagrees(item),
    "Not labelled": lambda item, _: not item.label,
    "No answer": lambda item, _: not item.kept,
}


def mentions(item: Item, words: Iterable[str]) -> bool:
    """Whether each of the case-folded words is somewhere in the slide's line."""
    prediction = item.finding.prediction if item.finding else ""
    text = "\n".join((item.name, item.patient, item.label, prediction, item.verdict)).casefold()
    return all(word in text for word in words)


def arrange(ranks: Mapping[Item, Rank], patient_of: Mapping[Item, str]) -> list[Line]:
    """The slides in order of rank, except that a patient's slides follow the first of them."""
    groups: dict[str | Item, list[Item]] = {}
    for item in sorted(ranks, key=ranks.__getitem__):
        groups.setdefault(patient_of.get(item, item), []).append(item)
    lines: list[Line] = []
    for patient, items in groups.items():
        if isinstance(patient, str):
            lines.append(Heading(patient))
        lines += items
    return lines
