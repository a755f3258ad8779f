"""Aperio, OME and plain TIFF, read without OpenSlide: faster, and a bad tile spoils only itself."""

import threading
from contextlib import ExitStack, suppress
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from napari_emmil.arrays import Floats, Pixels
from napari_emmil.slides.formats.colour import blend_channels, to_bytes, white_point
from napari_emmil.slides.formats.source import Header, Level, UnsupportedError, require_size
from napari_emmil.slides.formats.tiff_layout import find_pyramid
from napari_emmil.slides.formats.tiff_metadata import (
    count_scenes,
    dialect,
    stated_spacing,
    states_fluorescence,
)
from napari_emmil.slides.formats.tiff_page import TiffPage

_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_MOST_SAMPLES = 256
_PROBES_PER_SIDE = 4


class TiffSource:
    def __init__(self, path: Path, plane: int) -> None:
        self._lock = threading.Lock()
        with ExitStack() as on_failure:
            # A companion file named in OME metadata is never followed.
            self._tiff = on_failure.enter_context(tifffile.TiffFile(path, _multifile=False))
            self._describe(plane)
            on_failure.pop_all()

    def _describe(self, plane: int) -> None:
        tiff = self._tiff
        if tiff.is_ndpi or tiff.is_scn or tiff.is_philips or tiff.is_bif:
            raise ValueError("only OpenSlide can place this scanner's tiles")
        base, *reductions = find_pyramid(tiff)
        key = base.key
        require_size(*base.size)
        _require_known_colours(key)
        plane = min(plane, len(base.pages) - 1)  # the caller refuses a plane that is not there
        self._pages = [[TiffPage(page, self._read_bytes) for page in base.pages[plane]]]
        sizes = [base.size]
        for stack in reductions:
            with suppress(Exception):  # a damaged level is made from a finer one instead
                require_size(*stack.size)
                self._pages.append([TiffPage(page, self._read_bytes) for page in stack.pages[plane]])
                sizes.append(stack.size)

        self._key = key
        self._alpha = next((kind for kind in key.extrasamples[-1:] if kind in _ALPHA), None)
        self._colormap = key.colormap if key.photometric == PHOTOMETRIC.PALETTE else None
        channels = len(base.pages[0]) * key.samplesperpixel - (self._alpha is not None)
        # Converters often store a colour scan as three grey channels.
        self._is_colour = key.photometric not in _GREY or (channels == 3 and key.dtype == np.uint8)
        self._is_plain = self._is_colour and channels == 3 and key.bitspersample == 8 and self._alpha is None
        self.header = Header(
            levels=tuple(
                Level(*size, _step(base.size, size), first.tile, first.is_jpeg2000)
                for size, (first, *_) in zip(sizes, self._pages, strict=True)
            ),
            scanner=dialect(tiff),
            stated_spacing=stated_spacing(tiff, base),
            icc_profile=key.iccprofile,
            planes=len(base.pages),
            scenes=count_scenes(tiff, base),
            fluorescence=not self._is_colour or states_fluorescence(tiff, base),
        )

    def read_tile(self, level: int, row: int, column: int, shrink: int) -> Pixels | None:
        samples = self._read_samples(level, row, column, shrink)
        return samples if samples is None or self._is_plain else to_bytes(self._rgb_shares(samples))

    def close(self) -> None:
        with self._lock:
            self._tiff.close()
            self._pages = []

    def _read_bytes(self, offset: int, count: int) -> bytes:
        # Never memory-mapped: a drive that goes away would then kill the process.
        with self._lock:
            self._tiff.filehandle.seek(offset)
            data = self._tiff.filehandle.read(count)
        if len(data) < count:
            raise EOFError
        return data

    def _read_samples(self, level: int, row: int, column: int, shrink: int) -> NDArray[Any] | None:
        channels = [
            tile for page in self._pages[level] if (tile := page.read(row, column, shrink)) is not None
        ]
        if len(channels) < len(self._pages[level]):
            return None
        return channels[0] if len(channels) == 1 else np.dstack(channels)

    def _rgb_shares(self, samples: NDArray[Any]) -> Floats:
        if self._colormap is not None:
            return np.asarray(self._colormap.T[samples[..., 0].astype(int)] / white_point(self._colormap))
        shares = samples.astype(np.float32) / self._white
        if self._key.photometric == PHOTOMETRIC.MINISWHITE:
            shares = 1 - shares
        colours = shares if self._alpha is None else shares[..., :-1]
        rgb = colours[..., :3] if self._is_colour else blend_channels(colours)
        if self._alpha is None:
            return rgb
        opaque = np.iinfo(samples.dtype).max if samples.dtype.kind in "ui" else 1
        alpha = samples[..., -1:] / np.float32(opaque)
        return np.asarray((rgb if self._alpha == EXTRASAMPLE.ASSOCALPHA else rgb * alpha) + 1 - alpha)

    @cached_property
    def _white(self) -> Floats:
        """The sample value shown at full brightness, judged from tiles spread over the smallest level."""
        if self._key.bitspersample <= 8:
            return np.array(2**self._key.bitspersample - 1, np.float32)
        level, probes = self.header.levels[-1], []
        places = (np.arange(_PROBES_PER_SIDE) + 0.5) / _PROBES_PER_SIDE
        rows, columns = places * level.height // level.tile[1], places * level.width // level.tile[0]
        for row, column in sorted(set(product(rows.astype(int), columns.astype(int)))):
            with suppress(Exception):  # a damaged tile shows as a gap when it is read
                if (tile := self._read_samples(-1, int(row), int(column), 1)) is not None:
                    probes.append(tile[::2, ::2].reshape(-1, tile.shape[-1]))
        samples = np.vstack(probes)
        if self._is_colour:
            return np.array(white_point(samples[:, :3]), np.float32)
        brightest = np.nanpercentile(samples, 99.9, axis=0)
        return np.where(brightest > 0, brightest, 1).astype(np.float32)


def _step(full: tuple[int, int], size: tuple[int, int]) -> tuple[float, float]:
    """Scanners reduce by a whole number and drop what is left over: a ratio of 4.0003 is a step of 4."""
    whole = round(max(full) / max(size))
    if all(abs(pixels / whole - reduced) < 1 for pixels, reduced in zip(full, size, strict=True)):
        return whole, whole
    return full[0] / size[0], full[1] / size[1]


def _require_known_colours(key: Any) -> None:
    is_known = key.photometric in (*_GREY, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE) or (
        key.photometric == PHOTOMETRIC.YCBCR and key.compression == COMPRESSION.JPEG
    )
    has_decoder = (
        key.compression in tifffile.TIFF.DECOMPRESSORS and key.compression != COMPRESSION.APERIO_JP2000_YCBC
    )
    if not is_known or not has_decoder or key.samplesperpixel > _MOST_SAMPLES:
        raise UnsupportedError("its colour space or compression is not supported. Export it as an RGB TIFF")
