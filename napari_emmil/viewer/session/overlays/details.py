"""The open slide's detail: what its analysis left, and otherwise what the user looks at closely."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from napari_emmil.arrays import Ints, Mask
from napari_emmil.errors import EmmilError, SlideError, StoppedError
from napari_emmil.features.parts import Parts
from napari_emmil.features.sources.pixels import cached_parts
from napari_emmil.model.detail import Detail, may_have_detail
from napari_emmil.model.result import SlideResult
from napari_emmil.model.run import Run
from napari_emmil.prediction.analyse import Request
from napari_emmil.prediction.detail import with_detail
from napari_emmil.slides.geometry import Box
from napari_emmil.slides.ref import SlideRef
from napari_emmil.study.marks import Marks
from napari_emmil.viewer.session.jobs import YIELD_SECONDS, Job, Jobs, Priority
from napari_emmil.viewer.session.latest import Latest
from napari_emmil.viewer.session.state import State

_TITLE, _SERVE = "Adding detail to the map", "napari_emmil.prediction.detail:serve_many"
_MOST_CELLS = 400  # in view; with more, a part is hardly larger than a pixel or two


class Details:
    """Keeps `session.detail`. Reading more of it gives way to all other work."""

    def __init__(self, session: State) -> None:
        self._session = session
        self._loading = Latest(session.jobs)
        self._request: Request | None = None
        self._job: Job | None = None
        self._view: Box | None = None
        self._without: Run | None = None
        """A run that gave no detail when it was asked."""
        session.events.result.connect(self._on_result, max_args=0, priority=2)

    @property
    def busy(self) -> bool:
        return bool(self._job) or self._loading.pending

    def look_at(self, view: Box | None) -> None:
        """None while no map that has detail is on show."""
        self._view = view
        self._read_view()

    def _on_result(self) -> None:
        session, job = self._session, self._job
        self._request = self._job = None
        self._loading.cancel()
        with session.events.detail.blocked():  # the maps follow the result in a moment
            session.detail = None
        if job:
            session.jobs.stop(job, YIELD_SECONDS)
        if session.run and session.slide and session.result and may_have_detail(session.run.model):
            request = request_for(session.run, session.slide.path, session.result, session.device)
            self._load(request, lambda: _kept_parts(request))

    def _load(self, request: Request, parts: Callable[[], Parts | None]) -> None:
        def show(detail: Detail | None) -> None:
            self._request, self._session.detail = request, detail
            self._read_view()

        result = self._session.result
        assert result
        self._loading.ask(lambda: with_detail(result, parts()).detail, show, lambda _: None)

    def _read_view(self) -> None:
        session, request = self._session, self._request
        if self.busy or not (request and session.result and self._view) or session.run is self._without:
            return
        cells, detail = session.result.cells, session.detail
        seen = _within(session.result, self._view, 0.5)
        # With the cells around them, on which their edges depend.
        wanted = _within(session.result, self._view, 1.5) & (~detail.known if detail else True)
        if 0 < seen.sum() <= _MOST_CELLS and wanted.any():
            self._job = job = Job(_TITLE, _SERVE, ([(request, cells[wanted])],), priority=Priority.BACKGROUND)
            job.on_done = job.on_error = partial(self._finish, job, request)
            session.jobs.submit(job, first=True)

    def _finish(self, job: Job, request: Request, outcome: list[Parts | None] | EmmilError) -> None:
        """On a failure the map stays in cells, as its legend says. An export would name the cause."""
        if job is not self._job:
            return
        self._job = None
        if isinstance(outcome, list) and (parts := outcome[0]):
            self._load(request, lambda: parts)
        elif not isinstance(outcome, StoppedError):
            self._request = None
            self._without = None if isinstance(outcome, SlideError) else self._session.run


def request_for(run: Run, path: Path, result: SlideResult, device: str) -> Request:
    """That reads the slide as it was read for the result."""
    identity, inputs = result.summary.slide_id, result.summary.inputs
    slide = SlideRef(name=path.name, path=path, slide_id=identity, mpp=inputs.mpp, plane=inputs.plane)
    return Request(run.folder, run.model.id, slide, Marks(), device=device, precision=inputs.precision)


def _kept_parts(request: Request) -> Parts | None:
    task = request.detail_task
    return None if task.readout is None else cached_parts(task)


def gather_parts(
    jobs: Jobs,
    wanted: Callable[[], list[tuple[Request, Ints]]],
    on_done: Callable[[dict[str, Parts]], object],
    on_error: Callable[[EmmilError], object],
) -> None:
    """The parts of all those cells, by slide id, for an export. A worker reads what is not kept."""

    def look() -> tuple[list[tuple[Request, Ints]], list[Parts | None]]:
        asked = wanted()
        return asked, [_kept_parts(request) for request, _ in asked]

    def finish(asked: list[tuple[Request, Ints]], found: list[Parts | None]) -> None:
        on_done({each.slide.slide_id: parts for (each, _), parts in zip(asked, found, strict=True) if parts})

    def complete(asked: list[tuple[Request, Ints]], kept: list[Parts | None]) -> None:
        if all(
            parts and parts.rows_of(cells).min() >= 0 for (_, cells), parts in zip(asked, kept, strict=True)
        ):
            finish(asked, kept)
        else:
            # Beside a training, and not hours later.
            is_taken = any(job.priority == Priority.TASK for job in jobs.running)
            priority = Priority.OPEN_SLIDE if is_taken else Priority.TASK
            jobs.submit(
                Job(_TITLE, _SERVE, (asked,), {}, partial(finish, asked), on_error, priority=priority)
            )

    jobs.in_thread(look, lambda found: complete(*found), on_error)


def _within(result: SlideResult, view: Box, margin: float) -> Mask:
    """The cells whose middles lie in the view, or that many cells around it."""
    grid, half = result.grid, np.array(view[2:]) / 2
    reach = half + margin * np.array([grid.cell_width, grid.cell_height])
    return np.asarray((np.abs(grid.centres_from_cells(result.cells) - view[:2] - half) <= reach).all(axis=1))
