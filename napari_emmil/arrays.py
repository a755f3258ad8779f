"""Names for the types that cross module boundaries."""

import os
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
