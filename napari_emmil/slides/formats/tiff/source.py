"""One image of a TIFF, with its reductions."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from napari_emmil.arrays import Floats, Pixels
from napari_emmil.slides.formats.colour import blend_channels, find_white, to_bytes, white_point
from napari_emmil.slides.formats.levels import Step, reduced_level, spread_tiles
from napari_emmil.slides.formats.source import Header, Level, require_size, unreadable_variant
from napari_emmil.slides.formats.tiff.layout import Stack
from napari_emmil.slides.formats.tiff.metadata import Metadata
from napari_emmil.slides.formats.tiff.page import JPEG2000, TiffPage

_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_MOST_SAMPLES = 256


class OpenTiff:
    """The file, which its images share."""

    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        self.tiff = tifffile.TiffFile(path, _multifile=False)  # never follow a name in OME metadata
        self.metadata = Metadata(self.tiff)

    def read_bytes(self, offset: int, count: int) -> bytes:
        # Never memory-mapped: a drive that goes away would then kill the process.
        with self._lock:
            self.tiff.filehandle.seek(offset)
            data = self.tiff.filehandle.read(count)
        if len(data) < count:
            raise EOFError
        return data

    def close(self) -> None:
        with self._lock:
            self.tiff.close()


class TiffSource:
    def __init__(
        self, file: OpenTiff, base: Stack, reductions: Sequence[tuple[Stack, Step]] = (), plane: int = 0
    ) -> None:
        self._file, key = file, base.key
        require_size(*base.size)
        _require_known_colours(key, file.tiff)
        plane = min(plane, len(base.pages) - 1)  # the caller refuses a plane that is not there
        self._pages = [[TiffPage(page, file.read_bytes) for page in base.pages[plane]]]
        levels = [Level(*base.size, (1, 1), self._pages[0][0].tile, self._pages[0][0].is_jpeg2000)]
        for stack, step in reductions:
            with suppress(Exception):  # a damaged level is made from a finer one instead
                require_size(*stack.size)
                _require_known_colours(stack.key, file.tiff)
                pages = [TiffPage(page, file.read_bytes) for page in stack.pages[plane]]
                levels.append(reduced_level(base.size, stack.size, step, pages[0].tile, pages[0].is_jpeg2000))
                self._pages.append(pages)

        self._key = key
        self._alpha = next((kind for kind in key.extrasamples[-1:] if kind in _ALPHA), None)
        self._colormap = key.colormap if key.photometric == PHOTOMETRIC.PALETTE else None
        channels = len(base.pages[0]) * key.samplesperpixel - (self._alpha is not None)
        # Converters often store a colour scan as three grey channels.
        self._is_colour = key.photometric not in _GREY or (
            channels == 3 and (key.dtype == np.uint8 or file.metadata.states_brightfield(base))
        )
        self._is_plain = self._is_colour and channels == 3 and key.bitspersample == 8 and self._alpha is None
        self.header = Header(
            levels=tuple(levels),
            scanner=file.metadata.dialect,
            stated_spacing=file.metadata.spacing(base),
            icc_profile=key.iccprofile,
            planes=len(base.pages),
            fluorescence=not self._is_colour or file.metadata.states_fluorescence(base),
            fullest=self._pages[0][0].fullest_places(),
        )
        self._spoilt = self._over_empty_tiles() if file.tiff.is_svs else set()

    def read_tile(self, level: int, row: int, column: int, shrink: int) -> Pixels | None:
        if (level, row, column) in self._spoilt:
            return None
        samples = self._read_samples(level, row, column, shrink)
        return samples if samples is None or self._is_plain else to_bytes(self._rgb_shares(samples))

    def close(self) -> None:
        self._file.close()
        self._pages = []

    def _over_empty_tiles(self) -> set[tuple[int, int, int]]:
        """Aperio's encoder garbles the reduced tiles above one that it lost. OpenSlide skips them too."""
        spoilt: set[tuple[int, int, int]] = set()
        above: set[tuple[int, int]] = set()
        for index, (finer, level) in enumerate(pairwise(self.header.levels)):
            across, down = (
                round(level.step[i] * level.tile[i] / finer.step[i] / finer.tile[i]) for i in (0, 1)
            )
            empty = above | self._pages[index][0].empty_tiles()
            above = {(row // max(down, 1), column // max(across, 1)) for row, column in empty}
            spoilt |= {(index + 1, *tile) for tile in above}
        return spoilt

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
        tiles = spread_tiles(
            self.header.levels[-1], lambda row, column: self._read_samples(-1, row, column, 1)
        )
        return find_white(tiles, is_colour=self._is_colour)


def _require_known_colours(key: Any, tiff: tifffile.TiffFile) -> None:
    is_known = key.photometric in (*_GREY, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE) or (
        key.photometric == PHOTOMETRIC.YCBCR and key.compression in (COMPRESSION.JPEG, *JPEG2000)
    )
    has_decoder = key.compression in tifffile.TIFF.DECOMPRESSORS and not (
        tiff.is_svs and key.compression == COMPRESSION.APERIO_JP2000_YCBC  # left to OpenSlide
    )
    if not is_known or not has_decoder or key.samplesperpixel > _MOST_SAMPLES:
        raise unreadable_variant("a TIFF with a rare colour space or compression")
