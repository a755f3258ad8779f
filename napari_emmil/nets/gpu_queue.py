"""A GPU's one queue, which merges the patches of all blocks and slides into batches.

Every batch of a network is padded to one size. A GPU's rounding depends on the size, so a
patch's outputs then owe nothing to its company. cuDNN also plans anew for each size, and in each thread.
"""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from threading import Lock

from torch import Tensor

from napari_emmil.arrays import Floats, Pixels
from napari_emmil.nets.batches import BatchedNetwork, upload
from napari_emmil.nets.device import Device


@dataclass
class _Batch:
    size: int
    parts: list[Pixels] = field(default_factory=list)
    outputs: list[tuple[Future[Floats], slice]] = field(default_factory=list)
    filled: int = 0


class GpuQueue:
    """Threads may share it. One batch is computed while the next is copied."""

    def __init__(self, device: Device) -> None:
        self._device, self._lock = device, Lock()
        self._copier, self._computer = (
            ThreadPoolExecutor(1, f"emmil-gpu-{job}", device.enter_thread) for job in ("copy", "compute")
        )
        self._filling: dict[BatchedNetwork, _Batch] = {}
        self._sent: list[Future[None]] = []

    def add(self, network: BatchedNetwork, pixels: Pixels) -> list[Future[Floats]]:
        """The outputs in pieces, each due once its batch is full. Cancel any that are not wanted."""
        pieces: list[Future[Floats]] = []
        with self._lock:
            while len(pixels):
                batch = self._filling.setdefault(network, _Batch(network.limit.patches))
                rows = slice(batch.filled, min(batch.size, batch.filled + len(pixels)))
                part, pixels = pixels[: rows.stop - rows.start], pixels[rows.stop - rows.start :]
                pieces.append(Future())
                batch.parts.append(part)
                batch.outputs.append((pieces[-1], rows))
                batch.filled = rows.stop
                if batch.filled == batch.size:
                    self._send(network)
        return pieces

    def flush(self, networks: Iterable[BatchedNetwork]) -> None:
        """Send their batches as they are."""
        with self._lock:
            for network in self._filling.keys() & networks:
                self._send(network)

    def is_down_to(self, batches: int, seconds: float) -> bool:
        """Wait that long for no more than so many of the batches sent until now to be left."""
        sent = self._sent
        return len(sent) <= batches or not wait([sent[-1 - batches]], seconds).not_done

    def _send(self, network: BatchedNetwork) -> None:
        batch = self._filling.pop(network)
        copied = self._copier.submit(upload, batch.parts, batch.size, self._device)
        computed = self._computer.submit(_compute, network, copied, batch.outputs)
        self._sent = [*(each for each in self._sent if not each.done()), computed]


def _compute(
    network: BatchedNetwork, copied: Future[Tensor], outputs: list[tuple[Future[Floats], slice]]
) -> None:
    if not (wanted := [(piece, rows) for piece, rows in outputs if piece.set_running_or_notify_cancel()]):
        return
    try:
        found = network(copied.result())
    except BaseException as error:
        for piece, _ in wanted:
            piece.set_exception(error)
    else:
        for piece, rows in wanted:
            piece.set_result(found[rows])


_queues: dict[Device, GpuQueue] = {}


def gpu_queue(device: Device) -> GpuQueue:
    return _queues.setdefault(device, GpuQueue(device))  # a spare one starts no thread
