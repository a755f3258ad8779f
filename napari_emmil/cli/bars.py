"""Progress on standard error: bars in a terminal, and a line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich import progress as rich
from rich.console import Console

from napari_emmil.progress import Event, Notice, Progress, Reporter, Writing
from napari_emmil.training.events import RoundFinished

_LOG_SECONDS = 15


@contextmanager
def progress_bars(on_folder: Callable[[Path], None] = lambda _: None) -> Iterator[Reporter]:
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    bars = rich.Progress(
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.TaskProgressColumn(),
        rich.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    running: dict[str, rich.TaskID] = {}
    logged: dict[str, float] = {}

    def advance(event: Progress) -> None:
        if event.stage not in running:
            running[event.stage] = bars.add_task(event.stage)
        bars.update(running[event.stage], completed=event.done, total=event.total)
        if event.done >= event.total:
            bars.remove_task(running.pop(event.stage))
        elif bars.disable and time.monotonic() - logged.get(event.stage, -_LOG_SECONDS) >= _LOG_SECONDS:
            logged[event.stage] = time.monotonic()
            console.print(f"{event.stage}: {event.done / event.total:.0%}")

    def report(event: Event) -> None:
        match event:
            case Progress():
                advance(event)
            case Writing(folder):
                on_folder(folder)
            case Notice(text):
                console.print(text)
            case RoundFinished(done):
                accuracy = done.validation_accuracy
                console.print(
                    f"Round {done.index}: loss {done.loss:.3f}, {done.kept_share:.0%} of locations kept, "
                    + (
                        "too few patients to validate"
                        if accuracy is None
                        else f"validation accuracy {accuracy:.0%}"
                    )
                )

    with bars:
        yield report
