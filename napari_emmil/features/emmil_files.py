"""The files that `emmil embed` writes: one for each slide, complete in itself, and naming no path."""

import json
from pathlib import Path
from typing import Literal

from napari_emmil.arrays import Arrays
from napari_emmil.errors import NoDiagnosisError, SlideError, StoreError
from napari_emmil.features.embeddings import Embeddings, Header, from_arrays, to_arrays
from napari_emmil.features.recipe import Recipe
from napari_emmil.nets.precision import Precision
from napari_emmil.slides.geometry import Spacing
from napari_emmil.store.files import arrays_to_bytes, crc_of, read_arrays, write_bytes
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
    precision: Precision = "auto"
    """No part of the recipe, so that files from different computers mix."""
    int8: bool = False
    """Whether its device used that. A run that is trained on the file takes this over."""


class Label(Record):
    version: Literal[1] = 1
    origin: Origin
    content: Header | str
    """Or else why the slide holds nothing to judge."""
    crc: int


def write_embedded(path: Path, origin: Origin, outcome: Embeddings | str) -> None:
    arrays, content = ({}, outcome) if isinstance(outcome, str) else (to_arrays(outcome), outcome.header)
    label = Label(origin=origin, content=content, crc=0)
    label = label.model_copy(update={"crc": _crc(label.model_dump_json(), arrays)})
    write_bytes(path, arrays_to_bytes(arrays, label.model_dump_json()))


def read_origin(path: Path) -> Origin:
    return _read(path, None)[1].origin


def read_embedded(path: Path) -> Embeddings:
    """Of every tissue cell of the slide."""
    arrays, label = _read(path, "")
    try:
        return from_arrays(_header(label), arrays)
    except KeyError:
        raise _damaged(path) from None


def read_header(path: Path) -> Header:
    return _header(_read(path, None)[1])


def _header(label: Label) -> Header:
    if isinstance(label.content, str):
        raise NoDiagnosisError(label.content)
    return label.content


def _read(path: Path, prefix: str | None) -> tuple[Arrays, Label]:
    try:
        arrays, text = read_arrays(path, prefix)
        label = Label.model_validate_json(text)
        if prefix is None or label.crc == _crc(text, arrays):
            return arrays, label
    except (StoreError, ValueError):
        pass
    raise _damaged(path)


def _crc(label: str, arrays: Arrays) -> int:
    """These files travel between computers, and safetensors does not notice a changed value.

    It is over the label's text as stored, so that a field which a later version adds cannot change it.
    """
    text = ""
    for name in ("origin", "content"):
        start = label.index(f'"{name}":') + len(name) + 3
        value, end = json.JSONDecoder().raw_decode(label, start)
        text, label = text + (value if isinstance(value, str) else label[start:end]), label[end:]
    return crc_of(text, arrays)


def _damaged(path: Path) -> SlideError:
    return SlideError(
        f"{path} is missing, damaged or from a newer napari-emmil. Copy it again, or repeat `emmil embed`."
    )
