"""Slides on this computer: one after another, or a few side by side where that keeps a GPU fed."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from threading import Lock

from threadpoolctl import threadpool_limits

from napari_emmil.errors import StoppedError
from napari_emmil.progress import READING_PATCHES, Event, Progress, Reporter

_MOST_AT_ONCE = 4
_PULSE_SECONDS = 0.25


@dataclass(frozen=True)
class RoomForAnother(Event):
    """A slide has begun to feed a GPU. Another may start, to have found its tissue when this one ends."""


def run_locally[Outcome](
    jobs: Sequence[Callable[[Reporter], Outcome]], report: Callable[[float], None]
) -> Generator[tuple[int, Outcome], None, None]:
    """Yield each job's index and outcome. `report` hears how many are done, in the caller's thread alone.

    When the generator ends or is closed, no job is running any more.
    """
    waiting, lock = deque(range(len(jobs))), Lock()
    finished: SimpleQueue[tuple[int, Future[Outcome]]] = SimpleQueue()
    shares: dict[int, float] = {}  # of those that were begun and not yet yielded
    done, at_once, stopped = 0, 1, False

    def begin() -> int:
        shares[index := waiting.popleft()] = 0
        return index

    def fill() -> None:
        with lock:
            while waiting and not stopped and at_once > 1 and len(shares) < at_once:
                index = begin()
                future = pool.submit(jobs[index], partial(hear, index))
                future.add_done_callback(partial(lambda *both: finished.put(both), index))

    def hear(index: int, event: Event) -> None:
        nonlocal at_once
        if stopped:
            raise StoppedError("Stopped.")
        if isinstance(event, RoomForAnother):
            at_once = min(at_once + 1, _MOST_AT_ONCE)
            fill()
        elif isinstance(event, Progress):
            shares[index] = event.done / event.total if event.stage == READING_PATCHES else 0

    def tell() -> None:
        with lock:
            progress = done + sum(shares.values())
        report(progress)

    def hear_here(index: int, event: Event) -> None:
        hear(index, event)
        if isinstance(event, Progress):
            tell()

    def next_outcome() -> tuple[int, Outcome]:
        if at_once == 1:
            index = begin()
            return index, jobs[index](partial(hear_here, index))
        while True:
            with suppress(Empty):
                index, future = finished.get(timeout=_PULSE_SECONDS)
                return index, future.result()
            tell()

    # Threads that limit BLAS side by side would each put back what another had set.
    with threadpool_limits(), ThreadPoolExecutor(_MOST_AT_ONCE, "emmil-slide") as pool:
        try:
            for _ in jobs:
                index, outcome = next_outcome()
                with lock:
                    del shares[index]
                    done += 1
                fill()
                yield index, outcome
                tell()
        finally:
            with lock:
                stopped = True
