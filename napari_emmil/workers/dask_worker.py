"""What runs on a dask worker. The scheduler imports this module too, so it is light."""

import pickle
from importlib.metadata import version
from typing import Any

import distributed

from napari_emmil.errors import EmmilError, StoppedError
from napari_emmil.progress import Event

VERSION = version("napari-emmil")


def perform(job: bytes, client_version: str) -> Any:
    """Call a pickled job with a reporter that stops it once no client wants it any more."""
    from napari_emmil.nets.gpus import claim_gpu

    worker: Any = distributed.get_worker()
    if client_version != VERSION:
        raise EmmilError(
            f"The worker {worker.address} has napari-emmil {VERSION}, and this computer {client_version}. "
            "Install one version on both."
        )
    task = worker.state.tasks[worker.get_current_task()]

    def stop_if_cancelled(_: Event) -> None:
        if task.state == "cancelled":
            raise StoppedError("Stopped.")

    claim_gpu()
    try:
        return pickle.loads(job)(stop_if_cancelled)
    except StoppedError:
        raise
    except EmmilError as error:
        raise EmmilError(
            f"On the worker {worker.address}: {error} (Workers must see the slides, the run, the encoder and "
            "the output folder at the same paths as this computer.)"
        ) from None
