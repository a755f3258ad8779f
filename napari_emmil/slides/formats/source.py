"""What every file format provides: a pyramid of tiles, and a few facts about it."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from napari_emmil.arrays import Pixels
from napari_emmil.slides.geometry import CREDIBLE_MPP, Box, Spacing

MAX_SIDE = 1_000_000
MAX_PIXELS = 100_000_000_000
MAX_UNTILED_PIXELS = 250_000_000
"""For an image, strip or tile that can only be decoded whole."""
CUT_TILE = (256, 256)
"""The tiles that are cut from an image with none of its own."""
UM_PER_INCH = 25_400
EXPORT_IT = "Export it as an RGB pyramidal OME-TIFF, with the scanner's software or QuPath"
NOT_THE_SLIDE = re.compile(r"^(label|macro|overview|thumbnail|preview)\b", re.IGNORECASE | re.MULTILINE)
"""In the name of an image."""
_MOST_UNEQUAL_SPACING = 4

Place = tuple[float, float]
"""x and y, as shares of an image's width and height."""


class UnsupportedError(Exception):
    """A file cannot be used, for a reason that is safe to show. Libraries' messages may quote metadata."""


@dataclass(frozen=True)
class Level:
    """One stored resolution. Pairs are (x, y)."""

    width: int
    height: int
    step: tuple[float, float]
    """Level-0 pixels per pixel of this level."""
    tile: tuple[int, int]
    wavelet: bool = False
    """A tile decoded at 1/n is sampled at the first of every n pixels, not at their middle."""

    @property
    def downsample(self) -> float:
        return sum(self.step) / 2


@dataclass(frozen=True)
class Header:
    """All that is taken from a file besides its pixels. Nothing in it identifies a patient."""

    levels: tuple[Level, ...]
    scanner: str
    stated_spacing: Spacing | None
    icc_profile: bytes | None = None
    bounds: Box | None = None
    planes: int = 1
    fluorescence: bool = False
    scenes: tuple[Box, ...] = ()
    """The scanned regions, where the format itself places several within this image."""
    is_preview: bool = False
    """The way that it is stored marks it as a picture of the glass."""
    fullest: tuple[Place, ...] = ()
    """Where each quarter of it most likely has tissue, if that shows without decoding anything."""


class Source(Protocol):
    """One image of an open file. Threads may share it."""

    header: Header

    def read_tile(self, level: int, row: int, column: int, shrink: int) -> Pixels | None:
        """RGB in the file's colour space, or None where nothing was scanned. Damage raises anything.

        The tile is at 1/`shrink` of its size if the codec can do that cheaply, and at full size otherwise.
        An edge tile may be padded or not.
        """

    def close(self) -> None: ...


def require_size(width: int, height: int, *, most_pixels: int = MAX_PIXELS) -> None:
    if min(width, height) < 1:
        raise UnsupportedError("it holds no pixels. Copy or export it again")
    if max(width, height) > MAX_SIDE or width * height > most_pixels:
        raise UnsupportedError(
            f"{width:,} × {height:,} pixels in one piece is past the limit of {most_pixels:,} pixels and "
            f"{MAX_SIDE:,} a side. Export a region of it as a tiled, pyramidal TIFF"
        )


def if_credible(spacing: Spacing | None) -> Spacing | None:
    if spacing is None or not all(CREDIBLE_MPP[0] <= mpp <= CREDIBLE_MPP[1] for mpp in spacing):
        return None
    return spacing if max(spacing) <= _MOST_UNEQUAL_SPACING * min(spacing) else None


def unreadable_variant(what: str) -> UnsupportedError:
    return UnsupportedError(f"it is {what}, which napari-emmil cannot read. {EXPORT_IT}")


@contextmanager
def unlogged(library: str) -> Iterator[None]:
    """Drop what a library logs from this thread: its warnings quote tags, which may name the patient."""
    logger, thread = logging.getLogger(library), threading.get_ident()

    def is_of_another_thread(_: logging.LogRecord) -> bool:
        return threading.get_ident() != thread

    logger.addFilter(is_of_another_thread)
    try:
        yield
    finally:
        logger.removeFilter(is_of_another_thread)
