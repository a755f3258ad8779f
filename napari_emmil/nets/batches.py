"""Taking patches to a device in batches that suit it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_emmil.arrays import Pixels
from napari_emmil.errors import EmmilError
from napari_emmil.nets.device import Device
from napari_emmil.nets.streams import stop_if_abandoned

PatchNetwork = Callable[[Pixels], NDArray[np.float32]]
"""(n, S, S, 3) patches to (n, width) outputs, each from its own patch only. Thread-safe on a CPU."""

_CPU_BATCH_PIXELS = 200_000  # activations of this many input pixels stay in the cache
_GPU_BATCH_PIXELS = 64 * 400 * 400
_MPS_BATCH_PIXELS = 32 * 400 * 400  # it shares the computer's memory, and swaps long before it runs out
_MOST_GPU_PATCHES = 256  # or a heatmap of small patches would wait long for its batch


def to_device(array: NDArray[np.generic], device: Device | torch.device) -> Tensor:
    """Copy without waiting where the device can. Send pixels as bytes: a quarter of the traffic."""
    tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    target = device.torch if isinstance(device, Device) else device
    if target.type == "cuda":
        return tensor.pin_memory().to(target, non_blocking=True)
    return tensor.to(target)


def upload(parts: Sequence[Pixels], size: int, device: Device) -> Tensor:
    """The parts joined and padded to `size`. On CUDA they are copied beside whatever the card computes."""
    is_cuda, count = device.torch.type == "cuda", sum(map(len, parts))
    joined = torch.empty((size, *parts[0].shape[1:]), dtype=torch.uint8, pin_memory=is_cuda)
    np.concatenate(parts, out=joined.numpy()[:count])
    joined.numpy()[count:] = 0
    if is_cuda:
        with suppress(torch.OutOfMemoryError):  # it then goes in pieces, each as it is computed
            with torch.cuda.stream(_copying(device.torch)):
                joined = joined.to(device.torch)  # waits for this stream alone
            joined.record_stream(torch.cuda.default_stream(device.torch))
    return joined


@cache
def _copying(gpu: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(gpu)  # type: ignore[no-untyped-call]


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, RuntimeError) and "out of memory" in str(error)  # MPS has no type for it


class BatchLimit:
    """How many patches a device takes at once. It halves, for good, when GPU memory runs out."""

    def __init__(self, patch_size: int, device: Device) -> None:
        on_gpu = _MPS_BATCH_PIXELS if device.torch.type == "mps" else _GPU_BATCH_PIXELS
        on_gpu = min(on_gpu, _MOST_GPU_PATCHES * patch_size**2)
        self.patches = max(1, (_CPU_BATCH_PIXELS if device.is_cpu else on_gpu) // patch_size**2)
        self._device = device

    def attempt[R](self, work: Callable[[int], R], patches: int) -> R:
        """Call `work(batch size)` on that many patches, again with smaller batches until it fits."""
        while True:
            size = min(self.patches, patches)
            try:
                return work(size)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            if size == 1:
                raise EmmilError(
                    f"There is too little free memory for even one patch on {self._device.description}. "
                    "Close other programs that use it, or use --device cpu."
                )
            self.patches = size // 2
            torch.cuda.empty_cache()


class BatchedNetwork:
    """A `PatchNetwork` from a function on uint8 (n, S, S, 3) tensors.

    `finish` takes the joined outputs: layers with large weights then read them once per call.
    """

    def __init__(
        self,
        forward: Callable[[Tensor], Tensor],
        width: int,
        patch_size: int,
        device: Device,
        finish: Callable[[Tensor], Tensor] = lambda outputs: outputs,
    ) -> None:
        self.width = width
        self._forward, self._finish, self._device = forward, finish, device
        self.limit = BatchLimit(patch_size, device)

    def __call__(self, pixels: Pixels | Tensor) -> NDArray[np.float32]:
        """A tensor is one from `upload`."""
        if not len(pixels):
            return np.empty((0, self.width), np.float32)
        return self.limit.attempt(lambda size: self.on_device(pixels, size).cpu().numpy(), len(pixels))

    @torch.inference_mode()
    def on_device(self, pixels: Pixels | Tensor, batch_size: int) -> Tensor:
        """The float32 outputs, still on the device."""
        outputs = []
        for start in range(0, len(pixels), batch_size):
            stop_if_abandoned()
            part = pixels[start : start + batch_size]
            batch = part.to(self._device.torch) if isinstance(part, Tensor) else to_device(part, self._device)
            outputs.append(self._forward(batch))
        return self._finish(torch.cat(outputs)).float()
