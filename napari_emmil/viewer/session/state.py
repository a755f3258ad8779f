"""What the user is working on, as fields that announce their changes. It knows no Qt."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from psygnal import Signal, SignalGroupDescriptor

from napari_emmil.arrays import Floats, Ints
from napari_emmil.cohort.cohort import Cohort, Entry
from napari_emmil.errors import EmmilError, StoppedError
from napari_emmil.export.cell_maps import CellMap
from napari_emmil.mil.thresholds import Selection
from napari_emmil.model.record import RoundSummary
from napari_emmil.model.result import SlideResult
from napari_emmil.model.run import Run
from napari_emmil.slides.geometry import Grid
from napari_emmil.slides.slide import Slide
from napari_emmil.study.reviews import Reviews, SlideReview
from napari_emmil.viewer.session.jobs import Job, Jobs
from napari_emmil.viewer.session.maps import PROBABILITY
from napari_emmil.viewer.session.training_plan import Plan, Setup


@dataclass(frozen=True, eq=False)
class OpenSlide:
    reader: Slide
    id: str
    mpp: float | None
    """The scale that the user gave, in a table or by hand. None means the file's own."""
    typed_scale: bool
    """The file states no scale, and `mpp` stands in."""
    plane: int

    @property
    def path(self) -> Path:
        return self.reader.path

    @property
    def name(self) -> str:
        return self.path.name


@dataclass(frozen=True, eq=False)
class Unfinished:
    """The open slide's analysis so far. A cell's probabilities are NaN until it is scored."""

    grid: Grid
    quality: NDArray[np.uint8]
    cells: Ints
    probabilities: Floats


@dataclass(frozen=True)
class Blinding:
    """Blinded reading hides a slide's answer, label and reviews until the reader has given a verdict."""

    reader: str | None
    """None while nothing is hidden."""

    def hides(self, review: SlideReview) -> bool:
        return self.reader is not None and self.reader not in review.verdicts


@dataclass(eq=False)
class State:
    """Assigning a field emits `events.<field>`. A result is cleared before its slide or run changes."""

    events: ClassVar[SignalGroupDescriptor] = SignalGroupDescriptor()
    cells_scored = Signal()
    """More of `unfinished` is filled in."""
    analysed = Signal(Path, object)
    """A slide's path, and its `SlideResult` or `EmmilError` under the present run. Any slide, open or not."""
    reviews_changed = Signal(str)
    """Emit it with a slide id after each write to the review record."""

    jobs: Jobs
    slide: OpenSlide | None = None
    setup: Setup = field(default_factory=Setup)
    plan: Plan | None = None
    """What `setup` amounts to; None while it is incomplete, or being edited or checked."""
    cohort: Cohort | None = None
    paths: tuple[Path, ...] = ()
    """Slides that the user asked to see, for the worklist when there is no cohort."""
    run: Run | None = None
    previous_run: Run | None = None
    """The run from which `run` was retrained."""
    training: Job | None = None
    history: tuple[RoundSummary, ...] = ()
    """The EM rounds of the training that is under way, or else of `run`."""
    result_folders: tuple[Path, ...] = ()
    """The `results` folders of `emmil predict`, searched before a slide is analysed."""
    analysis: Job | None = None
    unfinished: Unfinished | None = None
    result: SlideResult | None = None
    no_answer: str = ""
    """Why the open slide has no result, if its analysis failed."""
    shown_class: str | None = None
    shown_map: str | None = PROBABILITY
    shown_scale: int | None = None
    """Whose probabilities to draw; None blends the scales, as the model does."""
    shown_round: int | None = None
    extra_map: CellMap | None = None
    selection: Selection | None = None
    selected_cell: tuple[int, int] | None = None
    reviewer: str = ""
    blinded: bool = False
    hidden: bool = False
    """`hides` for the open slide, kept up to date. Nothing may then hint at the answer or the label."""
    overlays: bool = True
    opacity: float = 0.55
    error: str = ""
    _entries: dict[str, Entry] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.events.cohort.connect(self._index_cohort, priority=2)
        for signal in (self.events.slide, self.events.blinded, self.events.reviewer, self.reviews_changed):
            signal.connect(self._update_hidden, priority=3)

    def entry(self, of_slide: str) -> Entry | None:
        """The cohort's row for a slide id."""
        return self._entries.get(of_slide)

    @property
    def blinding(self) -> Blinding:
        return Blinding(self.reviewer if self.blinded else None)

    def hides(self, of_slide: str) -> bool:
        return self.blinded and self.blinding.hides(Reviews().of_slide(of_slide))

    def report_error(self, error: EmmilError) -> None:
        if not isinstance(error, StoppedError):
            self.error = str(error)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Show an `EmmilError` at the foot of the panel, rather than raise it."""
        try:
            yield
        except EmmilError as error:
            self.report_error(error)

    @property
    def known_label(self) -> str | None:
        """The open slide's diagnosis, from the cohort or from the run's training."""
        if self.slide is None:
            return None
        row = self.entry(self.slide.id) or (self.run.training_slide(self.slide.id) if self.run else None)
        return row.label if row else None

    @property
    def visible_result(self) -> SlideResult | None:
        return None if self.hidden else self.result

    def _update_hidden(self) -> None:
        self.hidden = self.hides(self.slide.id) if self.slide else False

    def _index_cohort(self) -> None:
        self._entries = {entry.slide_id: entry for entry in self.cohort.entries} if self.cohort else {}
