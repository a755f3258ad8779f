"""Work that runs beside the window: pipeline calls in worker processes, and light reading in threads."""

import pickle
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from typing import Any

from psygnal import Signal

from napari_emmil.errors import EmmilError, StoppedError
from napari_emmil.progress import Event, Notice, Progress, Reporter, silent
from napari_emmil.slides.geometry import Box
from napari_emmil.workers.process import Link, unexpected

Post = Callable[[Callable[[], None]], None]
"""Takes a function from any thread, and calls it later on the main one."""

STOP_SECONDS = 1.2
"""How long a worker has to obey Stop before it is killed."""
YIELD_SECONDS = 20.0
"""The same when nobody pressed Stop: a worker that is still importing is worth keeping."""


class Priority(IntEnum):
    OPEN_SLIDE = 0
    """Starts at once, in a second worker if a task occupies the first."""
    TASK = 1
    BACKGROUND = 2
    """Runs while nothing else does. It gives way to other work, and starts again afterwards."""


@dataclass(eq=False)
class Job:
    """A call of `function` ("module:name"). The worker supplies its `report` and `focus`, if it has them.

    The callbacks run on the main thread. Exactly one of `on_done` and `on_error` is called; Stop counts as
    a `StoppedError`. With no `on_error`, `Jobs.failed` announces a failure.
    """

    title: str
    function: str
    arguments: tuple[Any, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)
    on_done: Callable[[Any], object] | None = None
    on_error: Callable[[EmmilError], object] | None = None
    on_event: Reporter = silent
    priority: Priority = Priority.TASK
    progress: Progress | None = field(default=None, init=False)
    notices: list[str] = field(default_factory=list, init=False)
    stopping: bool = field(default=False, init=False)
    _stage_start: tuple[float, float] = field(default=(0, 0), init=False)

    @property
    def seconds_left(self) -> float | None:
        """Of the present stage, once its pace is known."""
        elapsed, first = time.monotonic() - self._stage_start[0], self._stage_start[1]
        if self.progress is None or self.progress.done <= first or elapsed < 1:
            return None
        return elapsed * (self.progress.total - self.progress.done) / (self.progress.done - first)

    def receive(self, event: Event) -> None:
        if isinstance(event, Progress):
            if not self.progress or self.progress.stage != event.stage or event.done < self.progress.done:
                self._stage_start = time.monotonic(), event.done
            self.progress = event
        elif isinstance(event, Notice):
            self.notices.append(event.text)
        self.on_event(event)


class Jobs:
    """One job of each priority runs at a time. Workers start when first needed, and stay warm."""

    changed = Signal()
    """A job was added, advanced or ended."""
    failed = Signal(EmmilError)

    def __init__(self, post: Post) -> None:
        self.waiting: dict[Priority, deque[Job]] = {priority: deque() for priority in Priority}
        self.workers: dict[Link, Job | None] = {}
        self.post = post
        self._yielding: set[Job] = set()
        self._focus: Box | None = None
        self._threads = ThreadPoolExecutor(4, "emmil-reading")
        self._may_work = threading.Event()
        self._may_work.set()
        self._closed = False

    @property
    def running(self) -> list[Job]:
        """The most urgent first."""
        return sorted(filter(None, self.workers.values()), key=lambda job: job.priority)

    @property
    def busy(self) -> bool:
        return bool(self.running or any(self.waiting.values()))

    def submit(self, job: Job, *, first: bool = False) -> Job:
        line = self.waiting[job.priority]
        line.insert(0 if first else len(line), job)
        self._advance()
        return job

    def stop(self, job: Job, patience: float = STOP_SECONDS) -> None:
        job.stopping = True
        if job in self.waiting[job.priority]:
            self.waiting[job.priority].remove(job)
            self._end(job, "failed", None)
        self._interrupt(job, patience)
        self.changed.emit()

    def stop_all(self, priority: Priority) -> None:
        dropped, self.waiting[priority] = self.waiting[priority], deque()
        for job in dropped:
            job.stopping = True
            self._end(job, "failed", None)
        for job in self.running:
            if job.priority == priority:
                self.stop(job)
        self.changed.emit()

    def in_thread[Value](
        self,
        work: Callable[[], Value],
        on_done: Callable[[Value], object],
        on_error: Callable[[EmmilError], object] | None = None,
    ) -> Future[Value]:
        """Run something short that needs no torch. One callback follows, unless the future is cancelled."""

        def finish(future: Future[Value]) -> None:
            if self._closed or future.cancelled():
                return
            if (error := future.exception()) is not None:
                (on_error or self.failed.emit)(error if isinstance(error, EmmilError) else unexpected(error))
            else:
                on_done(future.result())

        def begin() -> Value:
            self._may_work.wait()
            return work()

        future = self._threads.submit(begin)
        future.add_done_callback(lambda done: self.post(partial(finish, done)))
        return future

    @contextmanager
    def holding_threads(self) -> Iterator[None]:
        """For a burst of changes, each of which would start work that the next one outdates."""
        self._may_work.clear()
        try:
            yield
        finally:
            self._may_work.set()

    def look_at(self, box: Box | None) -> None:
        """Tell the analysis of the open slide what is on screen."""
        self._focus = box
        for link, job in self.workers.items():
            if job and job.priority == Priority.OPEN_SLIDE:
                link.send("focus", box)

    def warm_up(self, *run: object) -> None:
        """Have an idle worker ready, with the network loaded if a run's folder and id are given."""
        if not self.busy and not self._closed:
            link = next(iter(self.workers), None) or self._start_worker()
            link.send("prepare", pickle.dumps(("napari_emmil.prediction.analyse:prepare", run, {})))

    def close(self) -> None:
        self._closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for line in self.waiting.values():
            line.clear()
        while self.workers:
            link, _ = self.workers.popitem()
            link.kill()
            link.process.wait()

    def _start_worker(self) -> Link:
        link = Link(lambda *answer: self.post(partial(self._heard, *answer)))
        self.workers[link] = None
        return link

    def _advance(self) -> None:
        for priority, line in self.waiting.items():
            running = {job.priority: job for job in self.running}
            if not line or priority in running or self._closed:
                continue
            if background := running.get(Priority.BACKGROUND):
                if background not in self._yielding:
                    self._yielding.add(background)
                    self._interrupt(background, YIELD_SECONDS)
            elif priority != Priority.BACKGROUND or not running:
                job = line.popleft()
                link = next((link for link in self.workers if not self.workers[link]), None)
                link = link or self._start_worker()
                self.workers[link] = job
                link.send("focus", self._focus if priority == Priority.OPEN_SLIDE else None)
                link.send("call", pickle.dumps((job.function, job.arguments, job.options)))
        self.changed.emit()

    def _interrupt(self, job: Job, patience: float) -> None:
        def insist(link: Link) -> None:
            if self.workers.get(link) is job and (job.stopping or job in self._yielding):
                link.kill()
                self._heard(link, "exited", None)

        for link in (link for link in self.workers if self.workers[link] is job):
            link.send("stop")
            timer = threading.Timer(patience, self.post, [partial(insist, link)])
            timer.daemon = True
            timer.start()

    def _heard(self, link: Link, kind: str, content: Any) -> None:
        job = self.workers.get(link)
        if kind == "exited":
            self.workers.pop(link, None)
            content = EmmilError(
                f"{job and job.title} failed: the process that did the work ended unexpectedly (status "
                f"{content}), most likely for lack of memory. Close other programs and try again."
            )
        if job is None:
            return
        if kind == "event":
            if not job.stopping:
                job.receive(content)
            if isinstance(content, Progress | Notice):
                self.changed.emit()
            return
        if kind != "exited":
            self.workers[link] = None
        try:
            self._end(job, kind, content)
        finally:
            self._advance()

    def _end(self, job: Job, kind: str, content: Any) -> None:
        gave_way = job in self._yielding
        self._yielding.discard(job)
        if kind == "done":
            if job.on_done:
                job.on_done(content)
        elif job.stopping:
            if job.on_error:
                job.on_error(StoppedError("Stopped."))
        elif gave_way:
            self.waiting[job.priority].appendleft(job)
        else:
            (job.on_error or self.failed.emit)(content)
