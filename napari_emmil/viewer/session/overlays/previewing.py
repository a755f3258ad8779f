"""Keeping the open slide's preview, and the reach of the marks, up to date."""

from dataclasses import dataclass
from functools import partial

from psygnal import Signal

from napari_emmil.errors import EmmilError
from napari_emmil.model.result import SlideResult
from napari_emmil.review.preview import Preview, preview_of
from napari_emmil.review.reach import MarkedCohort, Reach
from napari_emmil.review.training_tissue import Source
from napari_emmil.training.rules import Learnt
from napari_emmil.viewer.session import maps
from napari_emmil.viewer.session.session import Session


@dataclass(frozen=True)
class Taught:
    learnt: Learnt
    reach: list[Reach]


class Previewing:
    changed = Signal()
    """`taught` is new."""
    marked = Signal()
    """The preview has caught up with a mark or an undo."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.cohort: MarkedCohort | None = None
        self.taught: Taught | None = None
        self.result: SlideResult | None = None
        """The open slide's last one. It outlasts the new analysis that an artefact mark brings."""
        self.busy = False
        self._turn = self._marked_at = 0

    def on_run(self) -> None:
        """Or on another study."""
        session = self._session
        self.cohort = MarkedCohort(session.run, session.study) if session.run else None
        self.taught = None
        if session.shown_map == maps.PREVIEW:
            session.shown_map = maps.RESEMBLANCE
        self.changed.emit()
        self.on_slide()

    def on_slide(self) -> None:
        self.result = self._session.preview = None
        self._marked_at = 0
        self.on_result()

    def on_result(self) -> None:
        self.result = self._session.result or self.result
        self._ask()

    def on_marks(self, slide_id: str) -> None:
        if self.cohort:
            self.cohort.refresh(slide_id)
        self._marked_at = self._turn + 1
        self._ask()

    def _ask(self) -> None:
        """One at a time, and once the dozens of slides of a bulk mark have all been announced."""
        self._turn += 1
        if not self.busy:
            self.busy = True
            self._session.jobs.post(self._start)

    def _start(self) -> None:
        session, cohort, result = self._session, self.cohort, self.result
        self.busy = bool(cohort)
        if cohort:
            slide = session.slide
            source = Source.of(slide, result.grid, session.known_label) if slide and result else None
            done = partial(self._finish, self._turn, cohort, result)
            session.jobs.in_thread(partial(_work, cohort, source, result), done, done)

    def _finish(
        self,
        turn: int,
        cohort: MarkedCohort,
        result: SlideResult | None,
        outcome: tuple[Taught, Preview | None] | EmmilError,
    ) -> None:
        session, self.busy = self._session, False
        if isinstance(outcome, EmmilError):
            session.report_error(outcome)
        elif cohort is self.cohort and result is self.result:
            self.taught, session.preview = outcome
            if session.preview and session.shown_map and 0 < self._marked_at <= turn:
                self._marked_at = 0
                self.marked.emit()
            self.changed.emit()
        if turn != self._turn:
            self._start()


def _work(
    cohort: MarkedCohort, source: Source | None, result: SlideResult | None
) -> tuple[Taught, Preview | None]:
    learnt = cohort.learn(source, result)
    preview = preview_of(cohort, learnt, source, result) if source and result else None
    return Taught(learnt, cohort.reach(learnt)), preview
