"""The answers that an evaluation gathers, before any of them is scored."""

from napari_emmil.model.record import Model
from napari_emmil.prediction.batch import Prediction
from napari_emmil.store.records import Record

Scores = dict[str, tuple[float, ...]]
"""One slide's probabilities, by the name of the variant that gave them."""


class Fold(Record):
    """One model, and what it said of the slides that tested it. The keys are slide ids."""

    name: str
    model: Model
    predictions: dict[str, Prediction]
    variants: dict[str, Scores]
