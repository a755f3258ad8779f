"""Many blocks at once. One thread per core, each running a whole network, beats sharing each layer."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import islice

import torch

from napari_emmil.errors import StoppedError
from napari_emmil.nets.device import Device

_MOST_STREAMS = 32  # beyond this the threads mostly wait for Python's lock, and memory grows
WAIT_SECONDS = 0.25
_this_stream = threading.local()


def stream_count(device: Device) -> int:
    """On a GPU the streams mostly read, and one more than the cores keeps the card fed."""
    return min(device.cores if device.is_cpu else device.cores + 1, _MOST_STREAMS)


@contextmanager
def stream_pool(device: Device, count: int | None = None) -> Iterator[ThreadPoolExecutor]:
    """Threads in which torch uses one core each. Leaving drops the tasks that have not begun."""
    threads = torch.get_num_threads()
    # Freeing one large block teaches glibc's malloc to reuse blocks up to that size. Otherwise it
    # returns every feature map to the system, and page faults take a third of the time.
    torch.empty(31 * 2**20, dtype=torch.uint8)
    abandoned = threading.Event()
    pool = ThreadPoolExecutor(
        count or stream_count(device), "emmil-stream", _start_stream, (abandoned, device)
    )
    try:
        yield pool
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # threads started later inherit the last value set anywhere


@contextmanager
def one_core() -> Iterator[None]:
    """For tensors so small that sharing an operation among cores costs more than it saves."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def run_streams[T, R](
    work: Callable[[T], R],
    items: Iterable[T],
    device: Device,
    meanwhile: Callable[[], None] = lambda: None,
) -> Generator[R, None, None]:
    """Yield `work(item)` for each item, as they finish.

    Items are taken in the caller's thread, and only just before they are needed. When the
    generator ends or is closed, no `work` is running any more. During a long wait `meanwhile` is called
    now and then, and may raise to stop the work.
    """
    waiting = iter(items)
    in_flight = 2 * stream_count(device)
    running: list[Future[R]] = []
    with stream_pool(device) as pool:
        while True:
            running += [pool.submit(work, item) for item in islice(waiting, in_flight - len(running))]
            if not running:
                return
            finished = wait(running, WAIT_SECONDS, FIRST_COMPLETED).done
            if not finished:
                meanwhile()
            for future in finished:
                running.remove(future)
                yield future.result()


def stop_if_abandoned() -> None:
    """For long work to call now and then: raises in a stream whose result nobody awaits any more."""
    if hasattr(_this_stream, "abandoned") and _this_stream.abandoned.is_set():
        raise StoppedError("Stopped.")


def _start_stream(abandoned: threading.Event, device: Device) -> None:
    device.enter_thread()
    _this_stream.abandoned = abandoned
    torch.get_num_threads()  # a thread's first call resets its count, so get that over with
    torch.set_num_threads(1)
