"""Do one function for many slides: here, one after another, or on a dask.distributed cluster."""

from collections.abc import Callable, Generator, Sequence
from functools import partial
from pathlib import Path

from napari_emmil.errors import EmmilError, SlideError
from napari_emmil.progress import READING_PATCHES, Event, Progress, Reporter


def map_slides[Task, Outcome](
    work: Callable[[Task, Reporter], Outcome],
    tasks: Sequence[Task],
    stage: str,
    scheduler: str | None,
    report: Reporter,
) -> Generator[tuple[int, Outcome | SlideError], None, None]:
    """Yield each task's index with its outcome, or with what is wrong with its slide, in any order.

    A worker has its own cache and none of the user's reviews or choices: a task carries what it needs.
    """
    report(Progress(stage, 0, len(tasks)))
    if scheduler is None:
        outcomes = (
            (index, _attempt(work, task, partial(_as_part, report, stage, index, len(tasks))))
            for index, task in enumerate(tasks)
        )
    else:
        try:
            from napari_emmil.workers.dask_client import run_remotely
        except ModuleNotFoundError:
            raise EmmilError("--scheduler needs dask.distributed: pip install 'dask[distributed]'.") from None
        outcomes = run_remotely([partial(_attempt, work, task) for task in tasks], scheduler, report)
    try:
        for done, outcome in enumerate(outcomes, start=1):
            yield outcome
            report(Progress(stage, done, len(tasks)))
    finally:
        outcomes.close()


def require_shared(folder: Path) -> None:
    """For a task that writes into a folder which the client made. A worker's own disk would lose the work."""
    if not folder.is_dir():
        raise EmmilError(f"The folder {folder} is not there.")


def _attempt[Task, Outcome](
    work: Callable[[Task, Reporter], Outcome], task: Task, report: Reporter
) -> Outcome | SlideError:
    try:
        return work(task, report)
    except SlideError as error:
        return error.with_traceback(None)  # a kept traceback would keep the slide's arrays


def _as_part(report: Reporter, stage: str, done: int, total: int, event: Event) -> None:
    if isinstance(event, Progress):
        share = event.done / event.total if event.stage == READING_PATCHES else 0
        report(Progress(stage, done + share, total))
