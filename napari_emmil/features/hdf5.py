"""Patch features in the HDF5 files of TRIDENT, CLAM and STAMP: what a file says, and nothing inferred.

| Program | Datasets             | `coords` (x, y of the top left) | Attributes                             |
| TRIDENT | `features`, `coords` | level-0 pixels                  | sizes and magnifications on `coords`   |
| CLAM    | `features`, `coords` | level-0 pixels                  | none; some forks copy the patch file's |
| STAMP   | `feats`, `coords`    | µm                              | tile size and extractor on the file    |
"""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from napari_emmil.arrays import Floats, Ints
from napari_emmil.errors import SlideError
from napari_emmil.workers.isolated import call_apart

SUFFIXES = (".h5", ".hdf5")
MOST_PATCHES = 2_000_000
MOST_WIDTH = 8192
_MOST_VALUES = 2**30
_UM_AT_1X = 10.0
_LAYOUT_SECONDS, _VECTORS_SECONDS = 20, 600


@dataclass(frozen=True, eq=False)
class FeatureFile:
    """A value is None where the file does not state it."""

    path: Path
    program: Literal["TRIDENT", "CLAM", "STAMP"]
    encoder: str
    width: int
    corners: Floats
    """(n, 2) x, y, in the program's unit."""
    side: float | None
    """Of a patch, in the unit of `corners`."""
    patch_size: float | None
    """Of a patch, in the pixels that were cut."""
    patch_mpp: float | None = None
    nominal_mpp: float | None = None
    """Of level 0, from the magnification that TRIDENT recorded."""


class _Fault(Exception):
    pass


def read_layout(path: Path) -> FeatureFile:
    return call_apart(partial(_read_layout, path.absolute()), _LAYOUT_SECONDS, _damaged(path))


def read_vectors(path: Path, rows: Ints) -> Floats:
    """(len(rows), width), for rows in rising order. Half precision stays as it is."""
    return call_apart(partial(_read_vectors, path.absolute(), rows), _VECTORS_SECONDS, _damaged(path))


def _damaged(path: Path) -> SlideError:
    return SlideError(
        f"{path} cannot be read: it is damaged, incomplete or not HDF5, or its drive does not answer. "
        "Copy or extract it again."
    )


def _read_layout(path: Path) -> FeatureFile:
    with _opened(path) as (file, features, coords):
        corners = np.asarray(coords[:], np.float64)
        if not (np.abs(corners) < 2**31).all():
            raise _Fault("its coordinates are not all numbers of a possible size. Extract it again")
        common = {"width": features.shape[1], "corners": corners, "path": path}
        if features.name == "/feats":
            side, size = _stamp_side(file.attrs), _number(file.attrs, "tile_size_px")
            # Some versions append a hash of their own code, which says nothing about the encoder.
            encoder = re.sub(r"-[0-9a-f]{8}$", "", _text(file.attrs, "extractor"))
            mpp = size and side / size
            return FeatureFile(
                program="STAMP", encoder=encoder, side=side, patch_size=size, patch_mpp=mpp, **common
            )
        encoder, size = _text(features.attrs, "encoder"), _number(coords.attrs, "patch_size")
        if level0_side := _number(coords.attrs, "patch_size_level0"):
            target, own = (_number(coords.attrs, f"{each}_magnification") for each in ("target", "level0"))
            common |= {"patch_mpp": target and _UM_AT_1X / target, "nominal_mpp": own and _UM_AT_1X / own}
            return FeatureFile(
                program="TRIDENT", encoder=encoder, side=level0_side, patch_size=size, **common
            )
        zoom = _number(coords.attrs, "downsample")
        stated = size * round(zoom) if size and zoom else None
        return FeatureFile(program="CLAM", encoder=encoder, side=stated, patch_size=size, **common)


def _read_vectors(path: Path, rows: Ints) -> Floats:
    with _opened(path) as (_, features, _):
        vectors: Floats = features[:] if len(rows) == len(features) else features[rows]
        vectors = vectors.astype(np.float16 if vectors.itemsize == 2 else np.float32, copy=False)
        if not np.isfinite(vectors).all():
            raise _Fault("some of its features are NaN or infinite. Extract it again, in float32")
        return vectors


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any, Any]]:
    import h5py

    try:
        if not path.is_file():
            raise _Fault("there is no such file. Check the name, and that its drive is connected")
        with h5py.File(path, "r", locking=False) as file:  # network drives often cannot lock
            names = list(file)
            name = "feats" if "feats" in names else "features"
            if name not in names or "coords" not in names:
                raise _Fault("it needs the datasets coords and features (or feats). Choose patch features")
            features, coords = _own_dataset(file, name), _own_dataset(file, "coords")
            if features.ndim != 2 or coords.shape != (len(features), 2) or not features.shape[1]:
                raise _Fault(
                    f"its features {features.shape} and coords {coords.shape} are not one row for each "
                    "patch. Choose patch features, not slide features, or extract them again"
                )
            if len(features) > MOST_PATCHES or features.shape[1] > MOST_WIDTH or features.size > _MOST_VALUES:
                raise _Fault(
                    f"its features {features.shape} pass the limit of {MOST_PATCHES:,} patches, "
                    f"{MOST_WIDTH:,} columns or {_MOST_VALUES:,} values. Extract fewer"
                )
            yield file, features, coords
    except _Fault as fault:
        raise SlideError(f"{path} cannot be used: {fault}.") from None
    except (OSError, RuntimeError, KeyError, ValueError, TypeError, IndexError, OverflowError, MemoryError):
        raise _damaged(path) from None


def _own_dataset(file: Any, name: str) -> Any:
    """HDF5 has three ways to point at another file, and a soft link can lead to any of them."""
    import h5py

    elsewhere = _Fault(f"'{name}' is a link, and links are not followed. Save the values in the file itself")
    if not isinstance(file.get(name, getlink=True), h5py.HardLink):
        raise elsewhere
    dataset = file[name]
    if isinstance(dataset, h5py.Dataset) and (dataset.is_virtual or dataset.external):
        raise elsewhere
    if not isinstance(dataset, h5py.Dataset) or dataset.dtype.kind not in "fiu":
        raise _Fault(f"'{name}' is not an array of numbers. Extract it again")
    return dataset


def _stamp_side(attributes: Any) -> float:
    in_um = _text(attributes, "unit") == "um"
    if side := _number(attributes, "tile_size_um") or (in_um and _number(attributes, "tile_size")):
        return side
    raise _Fault("it does not state the unit of its coordinates. Extract it again with STAMP 2 or later")


def _number(attributes: Any, name: str) -> float | None:
    if name not in attributes:
        return None
    value = float(np.ravel(attributes[name])[0])
    if not (math.isfinite(value) and 0 < value < 2**31):
        raise _Fault(f"its {name} is {value:g}. Extract it again")
    return value


def _text(attributes: Any, name: str) -> str:
    """Fit to show anywhere. Of a path only the end is kept, since it goes into runs that are shared."""
    value = attributes.get(name, "")
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return re.sub(r"[^\w.-]+", "_", re.split(r"[/\\]", text)[-1])[:80]
