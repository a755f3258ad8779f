"""Where the networks run, and in which precision."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import joblib
import torch
from torch import device as TorchDevice
from torch import dtype as TorchType

from napari_emmil.errors import EmmilError
from napari_emmil.nets.gpus import claimed_index
from napari_emmil.nets.precision import Precision, asked_precision
from napari_emmil.nets.private_torch import cpu_has_bfloat16, cpu_has_int8, load_compiler_apart

# Read once: single-thread streams change torch's count later. It honours OMP_NUM_THREADS,
# and joblib honours a container's quota.
_CORES: int = min(torch.get_num_threads(), joblib.cpu_count())
_AMPERE = 8  # the first CUDA generation with bfloat16 arithmetic


@dataclass(frozen=True)
class Device:
    """`dtype` is the type of convolutions and matrix products; `cores` counts usable CPU cores.

    With `int8`, frozen networks that have such a form run in it instead.
    """

    torch: TorchDevice
    dtype: TorchType
    description: str
    cores: int = _CORES
    int8: bool = False

    @property
    def is_cpu(self) -> bool:
        return self.torch.type == "cpu"

    def enter_thread(self) -> None:
        """CUDA's current GPU is a setting of each thread, and page-locked memory goes through it."""
        if self.torch.type == "cuda" and self.torch.index is not None:
            torch.cuda.set_device(self.torch)


def choose_device(name: str = "auto", precision: Precision = "auto") -> Device:
    """The device called `cpu`, `cuda` or `mps`, or for `auto` the fastest one that works.

    `precision` is what another process asked for. What this one asks for holds as well.
    """
    load_compiler_apart()  # every network gets its device before it is loaded
    asked = {precision, asked_precision()}
    if "float32" in asked:  # or a recent NVIDIA card would still multiply with ten bits
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    present: dict[str, Callable[[], bool]] = {
        "cuda": torch.cuda.is_available,
        "mps": torch.backends.mps.is_available,
    }
    gpus = [kind for kind, is_present in present.items() if name in ("auto", kind) and is_present()]
    if not gpus and name not in ("auto", "cpu"):
        raise EmmilError(
            f"PyTorch finds no {name} device on this computer. Use --device auto or --device cpu, "
            "or install a PyTorch build and a driver that support your GPU."
        )
    passed_over = ""
    for kind in gpus:
        gpu = _try_gpu(kind, "float32" in asked)
        if isinstance(gpu, Device):
            gpu.enter_thread()
            return gpu
        if name != "auto":
            raise EmmilError(f"{gpu}, or use --device cpu.")
        passed_over += f". {gpu}"
    dtype = torch.bfloat16 if asked == {"auto"} and cpu_has_bfloat16() else torch.float32
    title = f"CPU, {_CORES} {'core' if _CORES == 1 else 'cores'}"
    int8 = dtype == torch.float32 and "float32" not in asked and cpu_has_int8()
    description = _described(title, dtype) + " and int8" * int8 + passed_over
    return Device(torch.device("cpu"), dtype, description, int8=int8)


def mixed_precision(device: Device) -> torch.autocast:
    """A context in which float32 modules convolve and multiply in the device's type."""
    if device.dtype == torch.float32 or device.torch.type == "meta":
        return torch.autocast("cpu", enabled=False)
    return torch.autocast(device.torch.type, device.dtype)


@cache  # so that one command does not change its device between slides
def _try_gpu(kind: str, float32: bool) -> Device | str:
    """Or else why it cannot be used. PyTorch also calls a card available that it has no kernels for."""
    place, title, dtype = torch.device(kind), "Apple GPU", torch.float32
    try:
        if kind == "cuda":
            index, title = claimed_index(), "NVIDIA GPU"
            place = place if index is None else torch.device(kind, index)
            title = torch.cuda.get_device_name(place)
            if not float32:
                recent = torch.cuda.get_device_capability(place)[0] >= _AMPERE
                dtype = torch.bfloat16 if recent else torch.float16
        _run_kernels(place, dtype)
    except Exception as error:  # each layer between PyTorch and the driver has its own type
        cause = str(error).strip().partition("\n")[0].rstrip(". ")
        remedy = (
            "Close other programs that use it"
            if "memory" in cause or "busy" in cause
            else "Install a PyTorch build and a driver that support it (docs/install.md)"
        )
        return f"The {title} cannot be used ({cause}). {remedy}"
    return Device(place, dtype, _described(title, dtype))


def _run_kernels(place: TorchDevice, dtype: TorchType) -> None:
    ones = torch.ones(8, 8, 3, 3, dtype=dtype, device=place)
    sums = torch.nn.functional.conv2d(ones, ones).flatten(1)
    (sums @ sums).cpu()  # a kernel's failure shows only when its result is fetched


def _described(title: str, dtype: TorchType) -> str:
    return f"{title}, {str(dtype).removeprefix('torch.')}"
