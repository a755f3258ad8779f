"""The classes by which answers are scored: the model's own, or some of them merged under one name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from napari_emmil.arrays import Floats
from napari_emmil.errors import CohortError
from napari_emmil.text import listing, text_key, tidy


@dataclass(frozen=True, eq=False)
class Classes:
    names: tuple[str, ...]
    merged: bool
    members: Floats
    """(the model's classes, `names`): 1 where the first counts as the second."""
    _places: dict[str, int]

    def place(self, label: str) -> int:
        """Of a model's class, or of a merged name."""
        return self._places[text_key(label)]

    def unknown(self, labels: Sequence[str]) -> list[str]:
        return sorted({label for label in labels if text_key(label) not in self._places})


def scored_classes(
    classes: Sequence[str], score_as: Mapping[str, Sequence[str]], labels: Sequence[str]
) -> list[Classes]:
    """Each way to score that has a class for every label: a table may know only a merged name."""
    ways = [_merge(classes, {}), *([_merge(classes, score_as)] if score_as else [])]
    if unknown := ways[-1].unknown(labels):
        raise CohortError(
            f"The model has no class {listing(unknown, repr)}; its classes are {listing(classes, repr)}. "
            "Rename the label (--merge), leave it out (--leave-out), or name its classes (--score-as)."
        )
    return [way for way in ways if not way.unknown(labels)]


def _merge(classes: Sequence[str], score_as: Mapping[str, Sequence[str]]) -> Classes:
    becomes = {text_key(name): name for name in classes}
    taken: dict[str, str] = {}
    for name, parts in score_as.items():
        if not (tidy(name) and parts):
            raise CohortError("Write --score-as as a name and its classes, as in LGG=OD,OA.")
        for part in parts:
            if text_key(part) not in becomes:
                raise CohortError(f"--score-as names '{part}', but the classes are {listing(classes, repr)}.")
            if taken.setdefault(text_key(part), tidy(name)) != tidy(name):
                raise CohortError(f"--score-as puts '{part}' under two names. Keep one.")
    becomes |= taken
    names = {text_key(name): name for name in becomes.values()}
    if any(key in becomes and text_key(becomes[key]) != key for key in names):
        raise CohortError("--score-as gives a name that is also a class merged elsewhere. Choose a new name.")
    if len(names) < 2:
        raise CohortError("--score-as merges all the classes into one, which leaves nothing to score.")
    places = {key: place for place, key in enumerate(names)}
    places |= {key: places[text_key(name)] for key, name in becomes.items()}
    members = np.eye(len(names))[[places[text_key(name)] for name in classes]]
    return Classes(tuple(names.values()), bool(score_as), members, places)
