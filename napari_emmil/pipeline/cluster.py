"""Do one function for many slides: here, one after another, or on a dask.distributed cluster."""

from collections.abc import Callable, Generator, Sequence
from functools import partial
from itertools import islice
from typing import TypeVar

from napari_emmil.errors import EmmilError, SlideError
from napari_emmil.pipeline.events import READING_PATCHES
from napari_emmil.progress import Event, Progress, Reporter, silent

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

_CONNECT_SECONDS = 10
_IN_FLIGHT_PER_THREAD = 4


def map_slides(
    work: Callable[[Task, Reporter], Outcome],
    tasks: Sequence[Task],
    stage: str,
    scheduler: str | None,
    report: Reporter,
) -> Generator[tuple[int, Outcome | SlideError], None, None]:
    """Yield each task's index with its outcome, or with what is wrong with its slide, in any order."""
    report(Progress(stage, 0, len(tasks)))
    if scheduler is None:
        outcomes = (
            (index, _attempt(work, task, partial(_as_part, report, stage, index, len(tasks))))
            for index, task in enumerate(tasks)
        )
    else:
        outcomes = _on_cluster(work, tasks, scheduler, lambda: report(Event()))
    try:
        for done, outcome in enumerate(outcomes, start=1):
            yield outcome
            report(Progress(stage, done, len(tasks)))
    finally:
        outcomes.close()


def _attempt(work: Callable[[Task, Reporter], Outcome], task: Task, report: Reporter) -> Outcome | SlideError:
    try:
        return work(task, report)
    except SlideError as error:
        return error.with_traceback(None)  # a kept traceback would keep the slide's arrays


def _as_part(report: Reporter, stage: str, done: int, total: int, event: Event) -> None:
    if isinstance(event, Progress):
        share = event.done / event.total if event.stage == READING_PATCHES else 0
        report(Progress(stage, done + share, total))


def _on_cluster(
    work: Callable[[Task, Reporter], Outcome], tasks: Sequence[Task], address: str, pulse: Callable[[], None]
) -> Generator[tuple[int, Outcome | SlideError], None, None]:
    """Only a few tasks for each worker are out at a time, so the client's memory stays flat."""
    try:
        import distributed
    except ImportError:
        raise EmmilError("--scheduler needs the extra 'cluster': pip install '.[cluster]'.") from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise EmmilError(
            f"No dask scheduler answers at {address} ({error}). Start one with `dask scheduler`, "
            "or leave out --scheduler."
        ) from error
    waiting = iter(enumerate(tasks))
    running: dict[distributed.Future, int] = {}
    with client:
        while True:
            room = _IN_FLIGHT_PER_THREAD * max(1, sum(client.nthreads().values())) - len(running)
            for index, task in islice(waiting, max(0, room)):
                running[client.submit(partial(_attempt, work, task, silent), pure=False)] = index
            if not running:
                return
            try:
                finished = distributed.wait(list(running), timeout=1, return_when="FIRST_COMPLETED").done
            except TimeoutError:
                pulse()
                continue
            for future in finished:
                try:
                    outcome = future.result()
                except distributed.KilledWorker:
                    outcome = SlideError("Every worker that took this slide died. Give them more memory.")
                yield running.pop(future), outcome
