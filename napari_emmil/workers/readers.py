"""Reading in a process for each thread. Threads alone wait for Python's lock beyond about ten cores."""

import atexit
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

from napari_emmil.errors import EmmilError, SlideError

_PIPE_BYTES = 2**20  # the most that Linux allows a user; each pipeful takes Python's lock once

_idle: list["_Reader"] = []  # kept for the next slide, since starting one takes a while


class _Reader:
    def __init__(self) -> None:
        command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
        alone = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        self.process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=alone, pipesize=_PIPE_BYTES
        )

    def ask(self, *request: object) -> Any:
        requests, replies = self.process.stdin, self.process.stdout
        assert requests
        assert replies
        try:
            pickle.dump(request, requests)
            requests.flush()
            reply = pickle.load(replies)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):  # ValueError: it had ended before
            self.end()
            raise SlideError(
                "A process that was reading this slide ended. The slide may be damaged, or memory short: "
                "OMP_NUM_THREADS=8 reads with less."
            ) from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def end(self) -> None:
        with suppress(OSError), self.process:
            self.process.kill()


@contextmanager
def read_apart[Part, Content](
    opened: Callable[[], AbstractContextManager[Callable[[Part], Content]]],
) -> Iterator[Callable[[Part], Content]]:
    """Like `opened()`, which must be picklable, but each calling thread reads in a process of its own."""
    readers: dict[int, _Reader] = {}

    def read(part: Part) -> Content:
        if (thread := threading.get_ident()) not in readers:
            readers[thread] = _idle_or_new()
            readers[thread].ask("open", opened)
        content: Content = readers[thread].ask("read", part)
        return content

    try:
        yield read
    finally:
        for reader in readers.values():
            with suppress(EmmilError):
                if reader.process.poll() is None:
                    reader.ask("close", None)
                    _idle.append(reader)


def _idle_or_new() -> _Reader:
    with suppress(IndexError):
        while (reader := _idle.pop()).process.poll() is not None:
            reader.end()
        return reader
    return _Reader()


@atexit.register
def _end_idle() -> None:
    while _idle:
        _idle.pop().end()


def _serve() -> None:
    """Ends with an error when its pipe closes."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a decoder that prints must not spoil a reply
    opened, read = ExitStack(), None
    while True:
        verb, argument = pickle.load(sys.stdin.buffer)
        reply = None
        try:
            if verb == "open":
                read = opened.enter_context(argument())
            elif verb == "read" and read:
                reply = read(argument)
            else:
                read = None
                opened.close()
        except Exception as error:
            reply = error
        pickle.dump(reply, replies, protocol=5)
        replies.flush()


if __name__ == "__main__":
    _serve()
