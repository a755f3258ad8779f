"""Patch features in the files of other programs: what a file says, and nothing inferred.

| Program | Datasets             | `coords` (x, y of the top left) | Attributes                             |
| TRIDENT | `features`, `coords` | level-0 pixels                  | sizes and magnifications on `coords`   |
| CLAM    | `features`, `coords` | level-0 pixels                  | none; some forks copy the patch file's |
| STAMP   | `feats`, `coords`    | µm                              | tile size and extractor on the file    |

A `.pt` or `.npy` file, or an HDF5 file with no `coords`, says nothing about where its patches lay.
"""

import math
import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from napari_emmil.arrays import Floats, Ints
from napari_emmil.errors import SlideError
from napari_emmil.slides.geometry import MPP_AT_1X
from napari_emmil.workers.isolated import call_apart

HDF5_SUFFIXES = (".h5", ".hdf5")
ARRAY_SUFFIXES = (".pt", ".npy")
SUFFIXES = (*HDF5_SUFFIXES, *ARRAY_SUFFIXES)
MOST_PATCHES = 2_000_000
MOST_WIDTH = 8192
_MOST_VALUES = 2**30
_FEW_PATCHES = 1000
_LAYOUT_SECONDS, _VECTORS_SECONDS = 20, 600
_DAMAGE = (OSError, EOFError, RuntimeError, LookupError, ValueError, TypeError, OverflowError, MemoryError)
_NAMES = ("feats", "features", "embeddings")


@dataclass(frozen=True, eq=False)
class FeatureFile:
    """A value is None where the file does not state it."""

    path: Path
    program: Literal["TRIDENT", "CLAM", "STAMP", ""]
    """Empty for a file with no coordinates."""
    encoder: str
    width: int
    patches: int
    corners: Floats | None = None
    """(n, 2) x, y, in the program's unit."""
    side: float | None = None
    """Of a patch, in the unit of `corners`."""
    patch_size: float | None = None
    """Of a patch, in the pixels that were cut."""
    patch_mpp: float | None = None
    nominal_mpp: float | None = None
    """Of level 0, from the magnification that TRIDENT recorded."""


class _Fault(Exception):
    pass


_layouts: dict[Path, tuple[object, FeatureFile]] = {}
"""A training asks for each several times, and opening a small file costs more than all that is done to it."""


def read_layout(path: Path) -> FeatureFile:
    """Files are read in another process, which may hang or crash, and may import PyTorch."""
    path, stamp = path.absolute(), None
    with suppress(OSError):
        status = path.stat()
        stamp = (status.st_ino, status.st_size, status.st_ctime_ns, status.st_mtime_ns)
    if (known := _layouts.get(path)) and known[0] == stamp:
        return known[1]
    seconds = _LAYOUT_SECONDS if is_hdf5(path) else _VECTORS_SECONDS
    file = call_apart(partial(_read_layout, path), seconds, _damaged(path))
    if file.corners is None or file.patches <= _FEW_PATCHES:
        _layouts[path] = (stamp, file)
    return file


def is_hdf5(path: Path) -> bool:
    return path.suffix.lower() in HDF5_SUFFIXES


def twin_of(path: Path) -> Path | None:
    """CLAM saves each slide's features twice: in pt_files, and with their coordinates in h5_files."""
    own, other = ("h5", "pt") if is_hdf5(path) else ("pt", "h5")
    folder = path.absolute().parent
    folders = [folder, *([folder.with_name(f"{other}_files")] if folder.name == f"{own}_files" else [])]
    return next(filter(Path.is_file, (each / f"{path.stem}.{other}" for each in folders)), None)


def read_vectors(path: Path, rows: Ints) -> Floats:
    """(len(rows), width), for rows in rising order. Half precision stays as it is."""
    return call_apart(partial(_read_vectors, path.absolute(), rows), _VECTORS_SECONDS, _damaged(path))


def _damaged(path: Path) -> SlideError:
    return SlideError(
        f"{path} cannot be read: it is damaged, incomplete or of another format, or its drive does not "
        "answer. Copy or extract it again."
    )


def _read_layout(path: Path) -> FeatureFile:
    with _opened(path) as (file, features, coords):
        common = {"path": path, "patches": len(features), "width": features.shape[-1]}
        if coords is None:
            stated = file and (_text(features.attrs, "encoder") or _stamp_encoder(file.attrs))
            return FeatureFile(program="", encoder=stated or "", **common)
        corners = np.asarray(coords[:], np.float64).reshape(-1, 2)
        if not (np.abs(corners) < 2**31).all():
            raise _Fault("its coordinates are not all numbers of a possible size. Extract it again")
        common["corners"] = corners
        if features.name == "/feats":
            side, size = _stamp_side(file.attrs), _number(file.attrs, "tile_size_px")
            encoder, mpp = _stamp_encoder(file.attrs), size and side / size
            return FeatureFile(
                program="STAMP", encoder=encoder, side=side, patch_size=size, patch_mpp=mpp, **common
            )
        encoder, size = _text(features.attrs, "encoder"), _number(coords.attrs, "patch_size")
        if level0_side := _number(coords.attrs, "patch_size_level0"):
            target, own = (_number(coords.attrs, f"{each}_magnification") for each in ("target", "level0"))
            common |= {"patch_mpp": target and MPP_AT_1X / target, "nominal_mpp": own and MPP_AT_1X / own}
            return FeatureFile(
                program="TRIDENT", encoder=encoder, side=level0_side, patch_size=size, **common
            )
        zoom = _number(coords.attrs, "downsample")
        stated = size * round(zoom) if size and zoom else None
        return FeatureFile(program="CLAM", encoder=encoder, side=stated, patch_size=size, **common)


def _read_vectors(path: Path, rows: Ints) -> Floats:
    with _opened(path) as (_, features, _):
        vectors: Floats = features[:] if len(rows) == len(features) else features[rows]
        vectors = np.asarray(vectors, np.float16 if vectors.itemsize == 2 else np.float32)
        if not np.isfinite(vectors).all():
            raise _Fault("some of its features are NaN or infinite. Extract it again, in float32")
        return vectors


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any, Any]]:
    """The HDF5 file, the features and the coordinates. Only the features are never None."""
    try:
        if not path.is_file():
            raise _Fault("there is no such file. Check the name, and that its drive is connected")
        with ExitStack() as stack:
            file = coords = None
            if is_hdf5(path):
                import h5py

                file = stack.enter_context(h5py.File(path, "r", locking=False))  # network drives cannot lock
                names = list(file)
                features = _own_dataset(file, _features_among(names))
                coords = _own_dataset(file, "coords") if "coords" in names else None
            else:
                features = _array(path)
            if coords is None and features.ndim == 3 and len(features) == 1:  # a batch of one slide
                features = features[0]
            _require_patches(features, coords)
            yield file, features, coords
    except _Fault as fault:
        raise SlideError(f"{path} cannot be used: {fault}.") from None
    except _DAMAGE:
        raise _damaged(path) from None


def _array(path: Path) -> Any:
    if path.suffix.lower() == ".npy":
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    else:
        from napari_emmil.nets.tensor_files import load_tensors

        if not (tensors := load_tensors(path)):
            raise _Fault(
                "it is not a plain tensor, or predates PyTorch 1.6, and loading such files could run code. "
                "Save the tensor alone, with a newer PyTorch"
            )
        array = tensors[_features_among(tensors)]
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "fiu":
        raise _Fault("it is not an array of numbers. Extract it again")
    return array


def _features_among(names: Collection[str]) -> str:
    found = [name for name in _NAMES if name in names][:1] or [name for name in names if "coord" not in name]
    if len(found) != 1:
        raise _Fault("it needs an array named features (or feats). Choose patch features")
    return found[0]


def _require_patches(features: Any, coords: Any) -> None:
    if features.shape[:1] == (0,) and (coords is None or not coords.size):  # no tissue: TRIDENT saves (0,)
        return
    if features.ndim != 2 or not features.shape[1] or (coords and coords.shape != (len(features), 2)):
        raise _Fault(
            f"its features {features.shape}{f' and coords {coords.shape}' if coords else ''} are not one row "
            "for each patch. Choose patch features, not slide features, or extract them again"
        )
    if coords is None and features.shape[1] == 2 and features.dtype.kind != "f":
        raise _Fault("it holds two whole numbers for each patch, as coordinates are. Choose patch features")
    if len(features) > MOST_PATCHES or features.shape[1] > MOST_WIDTH or features.size > _MOST_VALUES:
        raise _Fault(
            f"its features {features.shape} pass the limit of {MOST_PATCHES:,} patches, "
            f"{MOST_WIDTH:,} columns or {_MOST_VALUES:,} values. Extract fewer"
        )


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


def _stamp_encoder(attributes: Any) -> str:
    """Some versions append a hash of their own code, which says nothing about the encoder."""
    return re.sub(r"-[0-9a-f]{8}$", "", _text(attributes, "extractor"))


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
