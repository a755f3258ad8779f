"""Background work whose older answers must never be shown."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from napari_emmil.viewer.session.jobs import Jobs

Value = TypeVar("Value")


class Latest:
    """Runs one question at a time in a thread. Asking again discards the answer to the earlier one."""

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self._future: Future[Any] | None = None
        self._turn = 0  # if a callback knew its own future, that cycle would keep the answer alive

    @property
    def pending(self) -> bool:
        return self._future is not None

    def ask(self, work: Callable[[], Value], show: Callable[[Value], object]) -> None:
        def deliver(to: Callable[[Any], object], outcome: object) -> None:
            if self._future and self._turn == turn:
                self._future = None
                to(outcome)

        self.cancel()
        self._turn = turn = self._turn + 1
        self._future = self._jobs.in_thread(
            work, lambda value: deliver(show, value), lambda error: deliver(self._jobs.failed.emit, error)
        )

    def cancel(self) -> None:
        if self._future:
            self._future.cancel()
        self._future = None
