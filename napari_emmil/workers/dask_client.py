"""Our side of a dask.distributed cluster. It only connects out, and opens no port."""

import logging
import os
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from itertools import islice
from typing import Any

import cloudpickle
import distributed
from distributed.utils import silence_logging_cmgr

from napari_emmil.errors import EmmilError, SlideError
from napari_emmil.progress import Event, Notice, Reporter
from napari_emmil.workers.dask_worker import VERSION, perform

_CONNECT_SECONDS = 10
_WORKER_WAIT_SECONDS = 30
_PULSE_SECONDS = 0.25
_IN_FLIGHT_PER_THREAD = 2
_RESUME = "Finished slides are kept: repeat the command to go on."


def run_remotely[Outcome](
    jobs: Sequence[Callable[[Reporter], Outcome]], address: str, report: Reporter
) -> Generator[tuple[int, Outcome | SlideError], None, None]:
    """Yield each job's index and outcome. Few are out at a time, so memory stays flat on both sides.

    Closing the generator, as Stop and Ctrl-C do, also stops the slides that the workers have begun.
    """
    waiting = iter(enumerate(jobs))
    running: dict[Any, int] = {}
    client = _connect(address)
    try:
        for _ in jobs:
            while not (finished := next((future for future in running if future.done()), None)):
                room = _IN_FLIGHT_PER_THREAD * _await_threads(client, address, report) - len(running)
                for index, job in islice(waiting, max(0, room)):
                    # As bytes, or the scheduler would unpickle the job, and import torch to do so.
                    running[client.submit(perform, cloudpickle.dumps(job), VERSION, pure=False)] = index
                with suppress(TimeoutError), client.as_current():
                    distributed.wait(list(running), _PULSE_SECONDS, "FIRST_COMPLETED")  # type: ignore[no-untyped-call]
                report(Event())  # a chance to stop
            yield running.pop(finished), _outcome(finished)
    except (CancelledError, OSError, distributed.client.ClosedClientError) as error:
        raise EmmilError(f"The dask scheduler at {address} was lost. Start it again. {_RESUME}") from error
    finally:
        with silence_logging_cmgr(logging.CRITICAL):  # or a lost scheduler is logged as a traceback
            client.close()


def _connect(address: str) -> Any:
    remedy = "Give the address that `dask scheduler` printed (tcp://host:8786), or leave out --scheduler."
    if not address.strip():
        raise EmmilError(f"--scheduler is empty. {remedy}")
    try:
        return distributed.Client(address.strip(), timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, TypeError, RuntimeError, AssertionError) as error:
        raise EmmilError(f"No dask scheduler answers at {address} ({error}). {remedy}") from error


def _await_threads(client: Any, address: str, report: Reporter) -> int:
    """How many slides the cluster can take at once. Workers may be queued, or restarting."""
    typed = os.environ.get("EMMIL_WORKER_WAIT") or _WORKER_WAIT_SECONDS
    try:
        patience = float(typed)
    except ValueError:
        raise EmmilError(f"EMMIL_WORKER_WAIT is {typed!r}. Set it to a number of seconds.") from None
    deadline = time.monotonic() + patience
    event: Event = Notice(f"The scheduler has no workers. Waiting up to {patience:g} s for one.")
    while not (threads := sum(_ask_threads(client))):
        report(event)
        event = Event()
        if time.monotonic() > deadline:
            raise EmmilError(
                f"The dask scheduler at {address} has no workers. Start some with `dask worker {address}`, "
                f"or set EMMIL_WORKER_WAIT to the seconds to wait for queued ones. {_RESUME}"
            )
        time.sleep(_PULSE_SECONDS)
    return threads


def _ask_threads(client: Any) -> list[int]:
    if client.status != "running":
        raise ConnectionError
    return list(client.nthreads().values())


def _outcome(future: Any) -> Any:
    try:
        return future.result()
    except distributed.KilledWorker:
        return SlideError("Every worker that took this slide died. Give them more memory (--memory-limit).")
    except ImportError as error:
        raise EmmilError(
            f"The cluster cannot run napari-emmil ({error}). Install it for the scheduler and every worker."
        ) from error
