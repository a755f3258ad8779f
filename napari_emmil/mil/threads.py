"""Matrix products here are thin, so cores are better spent on separate fits than on sharing each product."""

from contextlib import AbstractContextManager
from functools import cache
from typing import cast

from threadpoolctl import ThreadpoolController


def serial_blas() -> AbstractContextManager[object]:
    """Idle BLAS threads spin, and so take the cores from the threads that have work."""
    return cast(AbstractContextManager[object], _controller().limit(limits=1, user_api="blas"))


@cache
def _controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401 (it has a BLAS of its own, which must be loaded to be found)

    return ThreadpoolController()
