"""Calls made in a helper process, for a C library that a damaged file can hang or crash."""

import atexit
import faulthandler
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from threading import Lock

from napari_emmil.errors import EmmilError
from napari_emmil.workers.child import start_module

_turn = Lock()
_helpers: list["subprocess.Popen[bytes]"] = []  # one at most, kept for the next call


def call_apart[Result](call: Callable[[], Result], seconds: float, failure: EmmilError) -> Result:
    """What a picklable call returns or raises. Raises `failure` if it crashes, or takes longer than that."""
    with _turn:
        if not _helpers or _helpers[0].poll() is not None:
            _dismiss()
            _helpers.append(start_module(__name__, stderr=subprocess.DEVNULL))
        requests, replies = _helpers[0].stdin, _helpers[0].stdout
        assert requests
        assert replies
        try:
            pickle.dump((call, seconds), requests)
            requests.flush()
            outcome: Result | EmmilError = pickle.load(replies)
        except (EOFError, OSError, pickle.UnpicklingError):
            _dismiss()
            raise failure from None
        except BaseException:  # after Ctrl-C, the next call must not get this one's reply
            _dismiss()
            raise
    if isinstance(outcome, EmmilError):
        raise outcome
    return outcome


@atexit.register
def _dismiss() -> None:
    while _helpers:
        with suppress(OSError), _helpers.pop() as helper:
            helper.kill()


def _serve() -> None:
    """Ends with an error when its pipe closes, or when a call raises anything but an `EmmilError`."""
    while True:
        call, seconds = pickle.load(sys.stdin.buffer)
        faulthandler.dump_traceback_later(seconds, exit=True)  # works even while C code holds Python's lock
        try:
            outcome = call()
        except EmmilError as error:
            outcome = error
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(outcome, sys.stdout.buffer, protocol=5)
        sys.stdout.buffer.flush()
        del outcome


if __name__ == "__main__":
    _serve()
