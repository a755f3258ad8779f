"""Matrix products here are thin, so cores are better spent on separate fits than on sharing each product."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock

from threadpoolctl import ThreadpoolController

_lock, _limit, _holders = Lock(), ExitStack(), 0


@contextmanager
def serial_blas() -> Iterator[None]:
    """Idle BLAS threads spin, and so take the cores from the threads that have work.

    The limit is the whole process's, so it lasts until the last thread has left.
    """
    global _holders
    with _lock:
        if not _holders:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limit.close()


@cache
def _controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401 (it has a BLAS of its own, which must be loaded to be found)

    return ThreadpoolController()
