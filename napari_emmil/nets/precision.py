"""The precision that the user asks for. No torch, so that what was kept can be looked up by it."""

import os
import re
from typing import Literal

from napari_emmil.errors import EmmilError

Precision = Literal["auto", "float32", "no-cpu-bfloat16"]
"""`auto` leaves it to the device. So does `no-cpu-bfloat16`, with that one exception."""

_ISA_WITH_BF16 = re.compile(r"ALL|DEFAULT|AVX512_CORE_(BF16|FP16|AMX.*)|AVX10.*")


def asked_precision() -> Precision:
    """Embeddings and results are kept under this, and serve only those who ask for the same."""
    typed = os.environ.get("EMMIL_PRECISION", "").strip().lower() or "auto"
    if typed not in ("auto", "float32"):
        raise EmmilError(f"EMMIL_PRECISION is {typed!r}. Set it to float32 or auto, or unset it.")
    if typed == "float32":
        return "float32"
    cap = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or "ALL"
    return "auto" if _ISA_WITH_BF16.fullmatch(cap.upper()) else "no-cpu-bfloat16"
