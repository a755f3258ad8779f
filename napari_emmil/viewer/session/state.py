"""What the user is working on, as fields that announce their changes. It knows no Qt."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from psygnal import Signal, SignalGroupDescriptor

from napari_emmil.arrays import Floats, Ints
from napari_emmil.cohort.cohort import Cohort, Entry
from napari_emmil.errors import EmmilError, StoppedError
from napari_emmil.export.drawing.cell_maps import CellMap
from napari_emmil.export.pseudonyms import Pseudonyms
from napari_emmil.mil.thresholds import Selection
from napari_emmil.model.detail import Detail
from napari_emmil.model.record import RoundSummary
from napari_emmil.model.result import SlideResult
from napari_emmil.model.run import Run
from napari_emmil.review.preview import Preview
from napari_emmil.slides.geometry import Grid
from napari_emmil.slides.ref import SlideRef
from napari_emmil.slides.slide import Slide
from napari_emmil.study.reviews import SlideReview
from napari_emmil.study.setup import Setup
from napari_emmil.study.study import NO_STUDY, Study
from napari_emmil.viewer.session.jobs import Job, Jobs
from napari_emmil.viewer.session.maps import RESEMBLANCE, Look
from napari_emmil.viewer.session.training_plan import Plan


@dataclass(frozen=True, kw_only=True)
class OpenSlide(SlideRef):
    reader: Slide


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
    study_changed = Signal()
    """Any of the study's reviews, labels and scales may be others now."""
    study_wanted = Signal(str, object)
    """Why a study is needed, and what to call once there is one, or None."""
    leaving = Signal()
    """The study or the window is about to close: hand in what is still being typed."""
    checked = Signal()
    """A check of the set-up has begun or ended."""

    jobs: Jobs
    study: Study = NO_STUDY
    unsaved: tuple[Callable[[Study], object], ...] = ()
    """What was entered with no study. It is written to the next one that is started or opened."""
    slide: OpenSlide | None = None
    setup: Setup = field(default_factory=Setup)
    plan: Plan | None = None
    """What `setup` amounts to; None while it is incomplete, or being edited or checked."""
    cohort: Cohort | None = None
    device: str = "auto"
    folder: Path | None = None
    """The folder of slides that the user opened."""
    paths: tuple[Path, ...] = ()
    """Slides that the user asked to see, for the worklist when there is no cohort."""
    run: Run | None = None
    previous_run: Run | None = None
    """The run from which `run` was retrained."""
    training: Job | None = None
    evaluating: Job | None = None
    evaluation: Path | None = None
    """The folder of the evaluation on show."""
    history: tuple[RoundSummary, ...] = ()
    """The EM rounds of the training that is under way, or else of `run`."""
    result_folders: tuple[Path, ...] = ()
    """The `results` folders of `emmil predict`, searched before a slide is analysed."""
    analysis: Job | None = None
    unfinished: Unfinished | None = None
    result: SlideResult | None = None
    detail: Detail | None = None
    """Of `result`, as far as it is known."""
    no_answer: str = ""
    """Why the open slide has no result, if its analysis failed."""
    shown_class: str | None = None
    shown_map: str | None = RESEMBLANCE
    shown_scale: int | None = None
    """Whose probabilities to draw; None blends the scales, as the model does."""
    shown_round: int | None = None
    preview: Preview | None = None
    """The open slide's map as the marks would change it."""
    extra_map: CellMap | None = None
    selection: Selection | None = None
    selected_cell: tuple[int, int] | None = None
    reviewer: str = ""
    blinded: bool = False
    pseudonyms: Pseudonyms = field(default_factory=Pseudonyms)
    """For every export. The key is never stored."""
    hidden: bool = False
    """`hides` for the open slide, kept up to date. Nothing may then hint at the answer or the label."""
    overlays: bool = True
    opacity: float = 0.4
    look: Look = field(default_factory=Look)
    choices: dict[str, Any] = field(default_factory=dict)
    """What the tabs' own controls are set to, by name. It is replaced when a study is opened."""
    error: str = ""
    _entries: dict[str, Entry] = field(default_factory=dict, init=False)
    disclosed: set[tuple[str, str]] = field(default_factory=set, init=False)
    """(reader, slide id)"""

    def __post_init__(self) -> None:
        self.events.cohort.connect(self._index_cohort, priority=2)
        for signal in (
            self.events.slide,
            self.events.blinded,
            self.events.reviewer,
            self.reviews_changed,
            self.study_changed,
        ):
            signal.connect(self._update_hidden, priority=3)
        for name in ("result", "unfinished", "hidden", "reviewer"):
            self.events[name].connect(self._disclose_open_slide, max_args=0)

    def entry(self, of_slide: str) -> Entry | None:
        """The cohort's row for a slide id."""
        return self._entries.get(of_slide)

    @property
    def blinding(self) -> Blinding:
        return Blinding(self.reviewer if self.blinded else None)

    def hides(self, of_slide: str) -> bool:
        return self.blinded and self.blinding.hides(self.study.reviews.of_slide(of_slide))

    def disclose(self, of_slide: str) -> None:
        """The reader has that slide's answer or label before their eyes."""
        self.disclosed.add((self.reviewer, of_slide))

    def was_disclosed(self, of_slide: str) -> bool:
        """To this reader, since the window opened. Hiding it afterwards blinds nobody."""
        return (self.reviewer, of_slide) in self.disclosed

    def locate(self, slide: SlideRef) -> Path:
        """Where a slide that a run or an evaluation names is now."""
        return self.locate_all([slide])[0]

    def locate_all(self, slides: Sequence[SlideRef]) -> tuple[Path, ...]:
        return tuple(self.study.locate([self.entry(each.slide_id) or each for each in slides]))

    def enter(self, write: Callable[[Study], object], reason: str) -> None:
        """Write to the study; or keep it until there is one, and offer to start one for that `reason`."""
        if self.study.folder:
            write(self.study)
        else:
            self.unsaved = (*self.unsaved, write)
            if len(self.unsaved) == 1:
                self.study_wanted.emit(reason, None)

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
        row = self.entry(self.slide.slide_id) or (
            self.run.training_slide(self.slide.slide_id) if self.run else None
        )
        return row.label if row else None

    @property
    def known_text(self) -> str | None:
        """`known_label`, or the number or the time whose group it is."""
        row = self.entry(self.slide.slide_id) if self.slide else None
        return row.label_text if row else self.known_label

    @property
    def visible_result(self) -> SlideResult | None:
        return None if self.hidden else self.result

    def _update_hidden(self) -> None:
        self.hidden = self.hides(self.slide.slide_id) if self.slide else False

    def _disclose_open_slide(self) -> None:
        if self.slide and not self.hidden and (self.result or self.unfinished):
            self.disclose(self.slide.slide_id)

    def _index_cohort(self) -> None:
        self._entries = {entry.slide_id: entry for entry in self.cohort.entries} if self.cohort else {}
