"""Names for the types that cross module boundaries."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
Pixels = NDArray[np.uint8]
"""sRGB, with the colour axis last."""
Arrays = dict[str, NDArray[Any]]
"""Named arrays, as a safetensors file holds them."""
PathLike = str | os.PathLike[str]


def as_paths(given: PathLike | Sequence[PathLike] | None) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else list(map(Path, given or ()))
