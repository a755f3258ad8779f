"""Do one function for many slides: here, or on a dask.distributed cluster."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from napari_emmil.errors import EmmilError, SlideError
from napari_emmil.progress import Progress, Reporter
from napari_emmil.workers.local import run_locally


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
    jobs = [partial(_attempt, work, task) for task in tasks]
    if scheduler is None:
        yield from run_locally(jobs, lambda done: report(Progress(stage, done, len(tasks))))
        return
    try:
        from napari_emmil.workers.dask_client import run_remotely
    except ModuleNotFoundError:
        raise EmmilError("--scheduler needs dask.distributed: pip install 'dask[distributed]'.") from None
    with closing(run_remotely(jobs, scheduler, report)) as outcomes:
        for done, outcome in enumerate(outcomes, start=1):
            yield outcome
            report(Progress(stage, done, len(tasks)))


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
