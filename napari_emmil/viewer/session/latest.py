"""Background work whose older answers must never be shown."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from napari_emmil.errors import EmmilError, StoppedError
from napari_emmil.progress import Event, Reporter
from napari_emmil.viewer.session.jobs import Jobs


class Latest:
    """Runs one question at a time in a thread. Asking again discards the answer to the earlier one."""

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self._future: Future[Any] | None = None
        self._turn = 0  # if a callback knew its own future, that cycle would keep the answer alive

    @property
    def pending(self) -> bool:
        return self._future is not None

    def ask[Value](
        self,
        work: Callable[[], Value],
        show: Callable[[Value], object],
        fail: Callable[[EmmilError], object] | None = None,
    ) -> None:
        self.ask_at_length(lambda _: work(), show, fail)

    def ask_at_length[Value](
        self,
        work: Callable[[Reporter], Value],
        show: Callable[[Value], object],
        fail: Callable[[EmmilError], object] | None = None,
    ) -> None:
        """`work` gets a reporter, which stops it once its answer is no longer wanted."""

        def give_way(event: Event) -> None:
            if self._turn != turn:
                raise StoppedError("Stopped.")

        def begin() -> Value:
            give_way(Event())
            return work(give_way)

        def deliver(to: Callable[[Any], object], outcome: object) -> None:
            if self._turn == turn:
                self._future = None
                to(outcome)

        self.cancel()
        turn = self._turn
        self._future = self._jobs.in_thread(
            begin,
            lambda value: deliver(show, value),
            lambda error: deliver(fail or self._jobs.failed.emit, error),
        )

    def cancel(self) -> None:
        if self._future:
            self._future.cancel()
        self._future, self._turn = None, self._turn + 1
