"""Analysis in the background: the next slide always, and all of them on request."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from psygnal import SignalInstance

from napari_emmil.errors import EmmilError, SlideError
from napari_emmil.model.result import SlideResult
from napari_emmil.slides.files import slide_id
from napari_emmil.slides.slide import open_slide
from napari_emmil.viewer.session.jobs import Priority
from napari_emmil.viewer.session.session import Session
from napari_emmil.viewer.session.worklist.items import Item

Listen = Callable[[SignalInstance, Callable[..., object], int], object]
"""Connects a slot that takes that many arguments, for as long as the owner lives."""
_SCREEN_PIXELS = 1024


class AnalysisQueue:
    """Hands the worker one slide at a time, so that a queue of thousands costs nothing and can be jumped."""

    def __init__(self, session: Session, listen: Listen) -> None:
        self._session, self._worklist = session, session.worklist
        self._queue: deque[Item] = deque()
        self._running: Path | None = None
        self._fault = ""
        self.analysing_all = False
        listen(session.worklist.changed, self._feed, 0)
        listen(session.analysed, self._on_analysed, 2)
        listen(session.jobs.changed, self._notice_stop, 0)

    def analyse_all(self) -> None:
        """The slides on show come first. Those that failed get another try."""
        items = dict.fromkeys([*self._worklist.slides, *self._worklist.catalogue.items.values()])
        for item in items:
            item.problem = ""
        self._queue, self.analysing_all = deque(items), True
        self._worklist.catalogue.changed.emit()

    def stop(self) -> None:
        self._drop()
        self._session.jobs.stop_all(Priority.BACKGROUND)

    def read_ahead(self) -> None:
        if item := self._worklist.neighbour(1):
            self._session.jobs.in_thread(lambda: _warm(item.path), lambda _: None)
            if not self.analysing_all:
                self._queue.clear()
            self._queue.appendleft(item)
            self._feed()

    def _feed(self) -> None:
        session, catalogue = self._session, self._worklist.catalogue
        while self._queue and not self._running:
            item = self._queue[0]
            listed = catalogue.items.get(item.path)
            if listed and not listed.surveyed:
                return catalogue.hurry([listed])
            self._queue.popleft()
            under_way = session.analysis and listed is catalogue.current
            if session.run and listed and listed.awaits_analysis and not under_way:
                self._running = listed.path
                session.analyse_in_background([(listed.path, listed.slide_id)])
        self.analysing_all &= bool(self._running)
        return None

    def _on_analysed(self, path: Path, outcome: SlideResult | EmmilError) -> None:
        if path != self._running:
            return
        fault = "" if isinstance(outcome, SlideResult | SlideError) else str(outcome)
        if fault and fault == self._fault:  # a missing encoder, say: every other slide would fail alike
            self._session.error = fault
            self._queue.clear()
        self._running, self._fault = None, fault
        self._feed()

    def _notice_stop(self) -> None:
        """The panel's Stop button, or a new run, ends our job without an announcement."""
        jobs = self._session.jobs
        alive = (job.priority == Priority.BACKGROUND and not job.stopping for job in jobs.running)
        if self._running and not jobs.waiting[Priority.BACKGROUND] and not any(alive):
            self._drop()

    def _drop(self) -> None:
        self._queue.clear()
        self._running, self.analysing_all = None, False
        self._worklist.changed.emit()


def _warm(path: Path) -> None:
    """Bring what opening the slide will read into the system's file cache, which tells on a network drive."""
    with suppress(SlideError), open_slide(path) as slide:
        slide_id(path)
        slide.thumbnail(_SCREEN_PIXELS)
