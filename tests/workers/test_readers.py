"""What the processes run is from the standard library, since they cannot import the tests."""

import operator
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import pytest

from napari_emmil.errors import SlideError
from napari_emmil.workers.readers import read_apart

CALLER = partial(nullcontext, operator.call)


def processes_of_two_threads():
    together = threading.Barrier(2, timeout=30)

    def ask(_):
        together.wait()
        return read(os.getpid)

    with read_apart(CALLER) as read, ThreadPoolExecutor(2) as pool:
        return set(pool.map(ask, range(4)))


def test_each_thread_has_a_process_which_serves_the_next_slide_too():
    first = processes_of_two_threads()
    assert len(first - {os.getpid()}) == 2
    assert processes_of_two_threads() == first


def test_errors_come_back_and_printing_spoils_nothing():
    with read_apart(CALLER) as read:
        assert read(partial(os.write, 1, b"a decoder's warning")) == 19
        with pytest.raises(ZeroDivisionError):
            read(partial(divmod, 1, 0))


def test_a_process_that_ends_fails_one_slide_and_not_the_next():
    with read_apart(CALLER) as read:
        for _ in range(2):
            with pytest.raises(SlideError, match="reading this slide ended"):
                read(sys.exit)
    with read_apart(CALLER) as read:
        assert read(int) == 0
