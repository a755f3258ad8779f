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


def claim_gpu() -> None:
    """Hide every GPU from this process but one that no other has claimed. Call it before CUDA starts."""
    with _claiming:
        listed = os.environ.get("CUDA_VISIBLE_DEVICES")
        if listed is not None and "," not in listed:
            return
        count = torch.cuda.device_count()
        if count < 2 or torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            return
        gpus = listed.split(",")[:count] if listed else [str(number) for number in range(count)]
        os.environ["CUDA_VISIBLE_DEVICES"] = next(filter(_claim, gpus), gpus[os.getpid() % count])


def _claim(gpu: str) -> bool:
    path = Path(tempfile.gettempdir()) / f"emmil-{socket.gethostname()}-gpu-{gpu.strip()}.lock"
    lock = FileLock(path, blocking=False, thread_local=False, mode=0o666)
    with suppress(OSError):
        lock.acquire()
        _held.append(lock)
    return lock.is_locked
