"""Where the networks run, and in which precision."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass

import joblib
import torch
from torch import device as TorchDevice
from torch import dtype as TorchType

from napari_emmil.errors import EmmilError

# Read once: single-thread streams change torch's count later. It honours OMP_NUM_THREADS,
# and joblib honours a container's quota.
_CORES: int = min(torch.get_num_threads(), joblib.cpu_count())
_ISA_WITH_BF16 = re.compile(r"ALL|DEFAULT|AVX512_CORE_(BF16|FP16|AMX.*)|AVX10.*")
_AMPERE = 8  # the first CUDA generation with bfloat16 arithmetic


@dataclass(frozen=True)
class Device:
    """`dtype` is the type of convolutions and matrix products; `cores` counts usable CPU cores."""

    torch: TorchDevice
    dtype: TorchType
    description: str
    cores: int = _CORES

    @property
    def is_cpu(self) -> bool:
        return self.torch.type == "cpu"


def choose_device(name: str = "auto") -> Device:
    """The device called `cpu`, `cuda` or `mps`, or for `auto` the fastest one present."""
    present: dict[str, Callable[[], bool]] = {
        "cuda": torch.cuda.is_available,
        "mps": torch.backends.mps.is_available,
        "cpu": lambda: True,
    }
    if name == "auto":
        name = next(kind for kind, is_present in present.items() if is_present())
    elif name not in present or not present[name]():
        raise EmmilError(
            f"PyTorch finds no {name} device on this computer. Use --device auto or --device cpu, "
            "or install a PyTorch build and a driver that support your GPU."
        )
    if name == "cuda":
        title = torch.cuda.get_device_name()
        dtype = torch.bfloat16 if torch.cuda.get_device_capability()[0] >= _AMPERE else torch.float16
    elif name == "mps":
        title, dtype = "Apple GPU", torch.float32
    else:
        title = f"CPU, {_CORES} {'core' if _CORES == 1 else 'cores'}"
        dtype = torch.bfloat16 if _cpu_has_bfloat16() else torch.float32
    if _float32_is_forced():
        dtype = torch.float32
    return Device(torch.device(name), dtype, f"{title}, {str(dtype).removeprefix('torch.')}")


def mixed_precision(device: Device) -> torch.autocast:
    """A context in which float32 modules convolve and multiply in the device's type."""
    if device.dtype == torch.float32 or device.torch.type == "meta":
        return torch.autocast("cpu", enabled=False)
    return torch.autocast(device.torch.type, device.dtype)


def _cpu_has_bfloat16() -> bool:
    """Only real instructions count: oneDNN also emulates bfloat16, more slowly than float32."""
    cap = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or "ALL"
    return (
        bool(torch.backends.mkldnn.is_available())  # type: ignore[no-untyped-call]
        and torch.cpu._is_avx512_bf16_supported()
        and _ISA_WITH_BF16.fullmatch(cap.upper()) is not None
    )


def _float32_is_forced() -> bool:
    precision = os.environ.get("EMMIL_PRECISION", "").strip().lower() or "auto"
    if precision not in ("auto", "float32"):
        raise EmmilError(f"EMMIL_PRECISION is {precision!r}. Set it to float32 or auto, or unset it.")
    return precision == "float32"
