"""Tensors that other programs saved with `torch.save`."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray


def load_tensors(path: Path) -> dict[str, NDArray[Any]]:
    """By name; a lone tensor has none. Nothing is run: a file that holds other objects gives no tensor."""
    try:
        saved = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError:
        return {}
    named = saved if isinstance(saved, dict) else {"": saved}
    return {
        str(name): (value.float() if value.dtype == torch.bfloat16 else value).detach().numpy()
        for name, value in named.items()
        if isinstance(value, torch.Tensor)
    }
