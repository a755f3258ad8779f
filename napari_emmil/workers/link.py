"""The viewer's end of the pipes to one worker process."""

import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any


class Link:
    """`heard(link, kind, content)` is called on a reading thread; the last kind is "exited"."""

    def __init__(self, heard: Callable[["Link", str, Any], None]) -> None:
        self._heard = heard
        # -P: a stray numpy.py in the user's folder must not be imported.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "napari_emmil.workers.process"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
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
