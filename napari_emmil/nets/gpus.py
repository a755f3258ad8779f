"""One GPU for each worker process, where several workers on a computer see the same GPUs."""

import os
import socket
import tempfile
from contextlib import suppress
from pathlib import Path
from threading import Lock

import torch
from filelock import BaseFileLock, FileLock

_claiming = Lock()
_held: list[BaseFileLock] = []  # until the process ends, however it ends
_index: int | None = None


def claim_gpu() -> None:
    """Keep this process to one GPU that no other has claimed, and if possible hide the rest from it."""
    global _index
    with _claiming:
        listed = os.environ.get("CUDA_VISIBLE_DEVICES")
        if listed is not None and "," not in listed:
            return
        count = torch.cuda.device_count()
        if count < 2:
            return
        gpus = listed.split(",")[:count] if listed else [str(number) for number in range(count)]
        os.environ["CUDA_VISIBLE_DEVICES"] = own = next(filter(_claim, gpus), gpus[os.getpid() % count])
        # CUDA reads the variable once, when it starts. On Windows, counting has just started it.
        _index = gpus.index(own) if torch.cuda.device_count() > 1 else None


def claimed_index() -> int | None:
    """Which of the GPUs that this process sees is its own. None leaves the choice to PyTorch."""
    return _index


def _claim(gpu: str) -> bool:
    path = Path(tempfile.gettempdir()) / f"emmil-{socket.gethostname()}-gpu-{gpu.strip()}.lock"
    lock = FileLock(path, blocking=False, thread_local=False, mode=0o666)
    with suppress(OSError):
        lock.acquire()
        _held.append(lock)
    return lock.is_locked
