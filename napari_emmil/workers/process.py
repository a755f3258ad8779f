"""The process that does the viewer's heavy work, and both ends of the pipes to it.

It reads pickled `(kind, content)` orders from standard input, answers on standard output, runs one call at a
time, and exits when its input closes. A call of the kind "prepare" gets no answer.
"""

import gc
import inspect
import os
import pickle
import pkgutil
import queue
import signal
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO

import psutil

from napari_emmil.errors import EmmilError, StoppedError
from napari_emmil.progress import Event, Progress
from napari_emmil.workers.child import start_module

_PROGRESS_SECONDS = 0.1


def unexpected(error: BaseException) -> EmmilError:
    """A fault of ours as a message for the window. Its traceback goes to the terminal."""
    traceback.print_exception(error)
    return EmmilError(f"Unexpected {type(error).__name__}: {error}")


class Link:
    """The viewer's end. `heard(link, kind, content)` is called on a thread; the last kind is "exited"."""

    def __init__(self, heard: Callable[["Link", str, Any], None]) -> None:
        self._heard = heard
        self.process = start_module("napari_emmil.workers.process")
        threading.Thread(target=self._read, name="emmil-link", daemon=True).start()

    def send(self, kind: str, content: object = None) -> None:
        assert self.process.stdin
        with suppress(OSError, ValueError):  # the reading thread reports a dead worker
            pickle.dump((kind, content), self.process.stdin)
            self.process.stdin.flush()

    def kill(self) -> None:
        self.process.kill()

    def _read(self) -> None:
        assert self.process.stdout
        try:
            with suppress(EOFError, OSError, pickle.UnpicklingError):
                while True:
                    self._heard(self, *pickle.load(self.process.stdout))
        finally:
            self.kill()
            with suppress(OSError), self.process:  # closes the pipes, and waits
                pass
            self._heard(self, "exited", self.process.returncode)


class Worker:
    """The other end."""

    def __init__(self, orders: BinaryIO, answers: BinaryIO) -> None:
        self._orders, self._answers = orders, answers
        self._calls: queue.SimpleQueue[tuple[str, bytes]] = queue.SimpleQueue()
        self._stopping = threading.Event()
        self._sending = threading.Lock()
        self._focus: object = None
        self._stage, self._reported = "", 0.0

    def listen(self) -> None:
        try:
            while True:
                kind, content = pickle.load(self._orders)
                if kind in ("call", "prepare"):
                    self._stopping.clear()
                    self._calls.put((kind, content))
                elif kind == "stop":
                    self._stopping.set()
                else:
                    self._focus = content
        finally:
            os._exit(0)  # at once, whatever is running: every file is written atomically

    def serve(self) -> None:
        while True:
            kind, call = self._calls.get()
            if kind == "prepare":
                with suppress(Exception):  # the call that needs the same will say what is wrong
                    self._run(*pickle.loads(call))
                continue
            try:
                self._send("done", self._run(*pickle.loads(call)))
            except EmmilError as error:
                self._send("failed", error)
            except Exception as error:
                # As text: unpickling another library's exception would import that library into the viewer.
                self._send("failed", unexpected(error))

    def _run(self, name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> object:
        function = pkgutil.resolve_name(name)
        offered = {"report": self._report, "focus": lambda: self._focus}
        wanted = inspect.signature(function).parameters
        return function(*arguments, **options, **{key: offered[key] for key in offered if key in wanted})

    def _report(self, event: Event) -> None:
        if self._stopping.is_set():
            raise StoppedError("Stopped.")
        if isinstance(event, Progress):
            now = time.monotonic()
            midway = event.stage == self._stage and event.done < event.total
            if midway and now - self._reported < _PROGRESS_SECONDS:
                return
            self._stage, self._reported = event.stage, now
        self._send("event", event)

    def _send(self, kind: str, content: object) -> None:
        message = pickle.dumps((kind, content), pickle.HIGHEST_PROTOCOL)
        with self._sending:
            self._answers.write(message)
            self._answers.flush()


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C in the terminal is for the viewer
    # Below the viewer, so that panning stays smooth. Threads started from here on inherit it.
    process = psutil.Process()
    process.nice(psutil.BELOW_NORMAL_PRIORITY_CLASS if psutil.WINDOWS else process.nice() + 5)
    # The pipes get descriptors of their own, so that a library which prints cannot garble an answer.
    worker = Worker(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    with open(os.devnull, "r+b") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), 0)  # on Windows, loading a DLL waits for a blocked read of standard input
        os.dup2(nowhere.fileno(), 1)
    threading.Thread(target=worker.listen, daemon=True).start()
    gc.set_threshold(50_000)  # or collections would take a quarter of the time of its imports
    worker.serve()


if __name__ == "__main__":
    main()
