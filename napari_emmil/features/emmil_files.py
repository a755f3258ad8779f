"""The files that `emmil embed` writes: one for each slide, complete in itself, and naming no path."""

import zlib
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import ValidationError

from napari_emmil.arrays import Arrays
from napari_emmil.errors import NoDiagnosisError, SlideError, StoreError
from napari_emmil.features.embeddings import Embeddings, Header, from_arrays, to_arrays
from napari_emmil.features.recipe import Recipe
from napari_emmil.slides.geometry import Spacing
from napari_emmil.store.files import arrays_to_bytes, read_arrays, write_bytes
from napari_emmil.store.records import HexId, Record

SUFFIX = ".emmil"


class Origin(Record):
    """Which slide was embedded, and how."""

    slide_id: HexId
    place: HexId
    """A digest of its path, which tells a slide that was scanned again from another of the same name."""
    depth: int
    """How many subfolders down the file lies in the output folder."""
    scanner: str
    spacing: Spacing
    mpp: float | None
    """The scale that the user gave, if any."""
    plane: int
    recipe: Recipe
    locations: int
    """The size of the training sample whose patches were restained."""


class Label(Record):
    version: Literal[1] = 1
    origin: Origin
    content: Header | str
    """Or else why the slide holds nothing to judge."""
    crc: int


def write_embedded(path: Path, origin: Origin, outcome: Embeddings | str) -> None:
    arrays, content = ({}, outcome) if isinstance(outcome, str) else (to_arrays(outcome), outcome.header)
    label = Label(origin=origin, content=content, crc=_crc(origin, content, arrays))
    write_bytes(path, arrays_to_bytes(arrays, label.model_dump_json()))


def read_origin(path: Path) -> Origin:
    return _read(path, None)[1].origin


def read_embedded(path: Path) -> Embeddings:
    """Of every tissue cell of the slide."""
    arrays, label = _read(path, "")
    if label.crc != _crc(label.origin, label.content, arrays):
        raise _damaged(path)
    if isinstance(label.content, str):
        raise NoDiagnosisError(label.content)
    try:
        return from_arrays(label.content, arrays)
    except KeyError:
        raise _damaged(path) from None


def _read(path: Path, prefix: str | None) -> tuple[Arrays, Label]:
    try:
        arrays, text = read_arrays(path, prefix)
        return arrays, Label.model_validate_json(text)
    except (StoreError, ValidationError):
        raise _damaged(path) from None


def _crc(origin: Origin, content: Header | str, arrays: Arrays) -> int:
    """These files travel between computers, and safetensors does not notice a changed value."""
    text = content if isinstance(content, str) else content.model_dump_json()
    crc = zlib.crc32((origin.model_dump_json() + text).encode())
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), crc)
        crc = zlib.crc32(np.ascontiguousarray(array).reshape(-1).data, crc)
    return crc


def _damaged(path: Path) -> SlideError:
    return SlideError(
        f"{path} is missing, damaged or from a newer napari-emmil. Copy it again, or repeat `emmil embed`."
    )
