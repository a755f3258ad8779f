"""An answer in words and in a table's cells, for every kind of target."""

import math
from typing import Protocol

from napari_emmil.model.answer import Answer, Score
from napari_emmil.model.record import Model
from napari_emmil.model.target import Case
from napari_emmil.text import percent, rounded

_VALUE_COLUMNS = {"number": ("low", "high"), "survival": ("risk",)}


class Said(Protocol):
    @property
    def prediction(self) -> str: ...

    @property
    def confidence(self) -> float: ...

    @property
    def score(self) -> Score | None: ...


def headline(said: Said, form: str = "{} {}") -> str:
    """The answer and its qualifier."""
    score = said.score
    if score is None or not score.is_value:
        return form.format(said.prediction, percent(said.confidence))
    if score.kind == "survival":
        return f"{said.prediction} (hazard ×{rounded(math.exp(min(score.value, 50)), 2)})"
    ends = f" ({' to '.join(map(rounded, score.interval))})" if score.interval else ""
    return rounded(score.value) + ends


def meaning(model: Model, score: Score | None) -> str:
    """How to read the headline of an ordered target."""
    if not (score and (scale := model.scale)):
        return ""
    name = scale.columns[0]
    if scale.horizon:
        return (
            f"The hazard is against an average training patient's. The model expects the event in "
            f"{percent(scale.event_chance(score.value))} of such patients by {scale.horizon[0]:g} ({name}). "
            "It cannot say in which."
        )
    if score.is_value:
        covers = " Nine in ten such intervals hold the true value." * bool(score.interval)
        return f"The estimate of “{name}”.{covers}"
    return (
        f"Score {score.value:.2f}, where {model.classes[0]} is 1 and {model.classes[-1]} is "
        f"{len(model.classes)}. Grades are cut at their shares in training, so a neighbour can be likelier."
    )


def answer_cells(model: Model, said: Answer | Case | None) -> dict[str, object]:
    """The prediction, and the columns that follow it."""
    own = _VALUE_COLUMNS.get(model.scale.kind) if model.scale else None
    columns = ["prediction", *(own or (f"p_{name}" for name in model.classes))]
    cells: tuple[object, ...]
    if said is None:
        return dict.fromkeys(columns)
    if not (own and (score := said.score)):
        cells = (said.prediction, *said.probabilities)
    elif score.kind == "survival":
        cells = (said.prediction, score.value)
    else:
        cells = (score.value, *(score.interval or (None, None)))
    return dict(zip(columns, cells, strict=True))
