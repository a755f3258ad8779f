"""What a run says about one slide, and how that is kept."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, ValidationError

from napari_emmil.arrays import Floats, Ints, Mask
from napari_emmil.errors import StoreError
from napari_emmil.features.recipe import IMPORTED
from napari_emmil.mil.smoothing import Smoother
from napari_emmil.mil.thresholds import Selection, Thresholds, percentile
from napari_emmil.model.answer import Answer
from napari_emmil.model.detail import Detail
from napari_emmil.model.foci import LesionFocus
from napari_emmil.model.record import Model
from napari_emmil.model.run import Run
from napari_emmil.nets.precision import Precision
from napari_emmil.slides.geometry import Grid
from napari_emmil.store.files import read_arrays, write_arrays
from napari_emmil.store.records import HexId, Record


class Inputs(Record):
    """What a result depends on beside the slide and the run."""

    mpp: float | None = None
    """The scale that the user gave, if any."""
    plane: int = 0
    exclusions: str = ""
    """A digest of the reviewer's artefacts and outlines."""
    covariates: dict[str, str] = Field(default_factory=dict)
    precision: Precision = "auto"


class Summary(Record):
    """The part of a result that lists need; it is read without the maps."""

    version: Literal[1] = 1
    slide_id: HexId
    run_id: HexId
    inputs: Inputs
    grid: Grid
    bounds_origin: tuple[float, float]
    """Level-0 x, y of the scanned area, from which QuPath counts."""
    scale_weights: tuple[float, ...]
    locations: int = 1
    """How many cells were analysed."""
    answer: Answer
    note: str
    """What the reader should know, such as an unreadable area."""
    foci: tuple[LesionFocus, ...] = ()
    """The largest first."""
    colour: tuple[float, float, float] | None = None
    """The tissue's mean RGB, where it is known."""

    def full_note(self, model: Model) -> str:
        """With whatever people entered that bears on the answer."""
        inputs, notes = self.inputs, [self.note]
        if inputs.mpp and not model.settings.encoder.startswith(IMPORTED):  # features were cut already
            notes.append(f"Read at a typed scale of {inputs.mpp:g} µm/px.")
        if inputs.plane:
            notes.append(f"Focal plane {inputs.plane} was analysed, counting from 0.")
        if inputs.exclusions:
            notes.append("A reviewer's marks (outlines or artefacts) limited the tissue that was analysed.")
        return " ".join(filter(None, notes))


@dataclass(frozen=True, eq=False)
class SlideResult:
    summary: Summary
    quality: NDArray[np.uint8]
    """(rows, columns) `Quality` codes; `cells` are those marked as tissue."""
    cells: Ints
    by_scale: Floats
    """(scales, n, patch classes) probabilities."""
    novelty: Floats
    """(n,) how unlike the training tissue a location is; 5% of held-out training locations exceed 1."""
    influence: Floats
    """(n, classes) each location's part of the logits. The sum is that of the image's terms."""
    descriptors: Floats
    """(n, d) appearance: near in Euclidean distance means similar."""
    boxes: Ints | None = None
    """(n, 4) level-0 x, y, width, height of imported patches that do not fill their cells."""
    focus_numbers: Ints | None = None
    """(n,) each location's place in `Summary.foci`, or -1."""
    ruled_cells: Ints | None = None
    """The tissue that rules and artefact marks left out of `cells`; its probabilities and descriptors."""
    ruled_probabilities: Floats | None = None
    ruled_descriptors: Floats | None = None
    detail: Detail | None = None
    """Only on its way to a map: `prediction.detail` adds it, and it is not stored."""

    @property
    def grid(self) -> Grid:
        return self.summary.grid

    @property
    def answer(self) -> Answer:
        return self.summary.answer

    def with_id(self, slide_id: str) -> "SlideResult":
        return replace(self, summary=self.summary.model_copy(update={"slide_id": slide_id}))

    @cached_property
    def probabilities(self) -> Floats:
        """(n, patch classes), from each location's own patches."""
        return blend_scales(self.by_scale, self.summary.scale_weights)

    @property
    def histogram(self) -> Floats:
        histogram: Floats = self.probabilities.mean(axis=0)
        return histogram

    def smoothed(self, sigma: float) -> Floats:
        return Smoother(self.cells, sigma)(self.probabilities)


def blend_scales(by_scale: Floats, weights: tuple[float, ...]) -> Floats:
    return np.tensordot(np.array(weights, np.float32), by_scale, axes=1)


def thresholds_for(run: Run, scores: Floats, label: int, selection: Selection) -> Thresholds:
    """Both thresholds for one slide's smoothed scores of class `label`."""
    of_class = run.class_threshold(label, selection.p2, selection.sigma)
    return Thresholds(float(percentile(scores, selection.p1)), of_class)


def discriminative(run: Run, scores: Floats, label: int, selection: Selection) -> Mask:
    """What an E step would keep of a slide with that label: everything, for the background class."""
    if label == run.model.background_index:
        return np.ones(len(scores), bool)
    return thresholds_for(run, scores, label, selection).keeps(scores)


def write_result(path: Path, result: SlideResult) -> None:
    fields = {name: getattr(result, name) for name in result.__dataclass_fields__}
    arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    write_arrays(path, arrays, result.summary.model_dump_json())


def read_summary(path: Path) -> Summary:
    try:
        return Summary.model_validate_json(read_arrays(path, None)[1])
    except ValidationError:
        raise StoreError(f"{path} is damaged or from a newer napari-emmil. Predict again.") from None


def read_result(path: Path) -> SlideResult:
    try:
        return SlideResult(read_summary(path), detail=None, **read_arrays(path)[0])
    except TypeError:
        raise StoreError(f"{path} is damaged. Predict again.") from None
