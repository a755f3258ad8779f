"""A slide file as sRGB pixels, whatever its format."""

import math
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

import numpy as np

from napari_emmil.arrays import Mask, Pixels
from napari_emmil.errors import SlideError, UnknownScaleError
from napari_emmil.slides.formats.choose import open_images
from napari_emmil.slides.formats.colour import GLASS
from napari_emmil.slides.formats.source import Level, Source, UnsupportedError, if_credible, require_size
from napari_emmil.slides.geometry import Box, Spacing
from napari_emmil.slides.render import render
from napari_emmil.slides.scenes import once_a_plane, place_scenes
from napari_emmil.slides.tiles import Tiles

_GIVEN_MPP = (0.01, 1000.0)


class Slide:
    """An open slide. Threads may share it. It closes when it is collected, if not before."""

    def __init__(
        self, path: Path, images: Sequence[Source], mpp: float | None, origin: Source | None
    ) -> None:
        placed = place_scenes(images, origin)
        self.path = path
        self.areas = tuple(box for _, box in placed)
        """Where each image lies that the file stores apart."""
        self._main = next(index for index, box in enumerate(self.areas) if box[:2] == (0, 0))
        header = placed[self._main].source.header
        self.width, self.height = (math.ceil(max(box[i] + box[i + 2] for box in self.areas)) for i in (0, 1))
        require_size(self.width, self.height)
        self.spacing = if_credible(header.stated_spacing) if mpp is None else Spacing(mpp, mpp)
        self.bounds = header.bounds or Box(0, 0, self.width, self.height)
        """The scanned area."""
        self.scanner = header.scanner
        """The vendor or format, never a serial number."""
        self.planes = max(image.header.planes for image, _ in placed)
        self.scene_boxes = self.areas if len(placed) > 1 else header.scenes or (self.bounds,)
        """The scanned regions, which count as one slide. Users number them from 1."""
        self.scenes = len(self.scene_boxes)
        self.other_images = len(images) - len(placed)
        """How many previews and rescans the file holds besides."""
        self.fluorescence = header.fluorescence
        """The file says that it is not a brightfield colour scan."""
        self.coarseness = tuple(box.width / image.header.levels[0].width for image, box in placed)
        """Level-0 pixels for one pixel of each of `areas`."""
        self._sizes = [(image.header.levels[0].width, image.header.levels[0].height) for image, _ in placed]
        self._tiles = [Tiles(image) for image, _ in placed]
        self._release = weakref.finalize(self, _close, images)

    @property
    def levels(self) -> tuple[Level, ...]:
        """Those of the largest scene that can be trusted."""
        return self._tiles[self._main].levels

    def require_spacing(self) -> Spacing:
        if self.spacing is None:
            raise UnknownScaleError(
                f"{self.path} does not state a credible scale. Give its µm/px (about 0.25 for a 40X scan, "
                "0.5 for 20X) with --slide-mpp, or in an mpp column of the label table."
            )
        return self.spacing

    def read(self, box: Box, size: tuple[int, int]) -> Pixels:
        """The box at (width, height). It is white outside the scan, and grey where it cannot be read."""
        return self.read_with_gaps(box, size)[0]

    def read_with_gaps(self, box: Box, size: tuple[int, int]) -> tuple[Pixels, Mask | None]:
        """As `read`, with a mask of the pixels that could not be read, or None if all could."""
        return self._render(box, size, for_display=False)

    def view(self, box: Box, size: tuple[int, int]) -> Pixels:
        """As `read`, but for the eye only: on every core, and sketched if it would take many seconds."""
        return self._render(box, size, for_display=True)[0]

    def thumbnail(self, longest: int) -> Pixels:
        """A view of the whole slide, with no side longer than `longest`."""
        step = max(1, self.width / longest, self.height / longest)
        size = max(1, round(self.width / step)), max(1, round(self.height / step))
        return self.view(Box(0, 0, self.width, self.height), size)

    def close(self) -> None:
        self._release()
        for tiles in self._tiles:
            tiles.forget()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _render(self, box: Box, size: tuple[int, int], *, for_display: bool) -> tuple[Pixels, Mask | None]:
        if len(self._tiles) == 1:
            result = render(self._tiles[0], box, size, for_display=for_display)
        else:
            result = self._render_scenes(box, size, for_display)
        if not self._release.alive:  # checked last, or closing during a read would pass for damage
            raise SlideError(f"{self.path} was closed. Open it again.")
        return result

    def _render_scenes(
        self, box: Box, size: tuple[int, int], for_display: bool
    ) -> tuple[Pixels, Mask | None]:
        pixels, gaps = np.full((size[1], size[0], 3), GLASS, np.uint8), np.zeros(size[::-1], bool)
        for tiles, area, stored in zip(self._tiles, self.areas, self._sizes, strict=True):
            spans, starts, sides = [], [], []
            for i in (0, 1):
                step, zoom = box[i + 2] / size[i], stored[i] / area[i + 2]
                first = max(
                    0, math.floor((area[i] - box[i]) / step) - 2
                )  # resampling reaches a little beyond
                last = min(size[i], math.ceil((area[i] + area[i + 2] - box[i]) / step) + 2)
                spans.append(slice(first, last))
                starts.append((box[i] + first * step - area[i]) * zoom)
                sides.append((last - first) * step * zoom)
            if min(sides) > 0:
                x, y = spans
                own = x.stop - x.start, y.stop - y.start
                part, unread = render(tiles, Box(*starts, *sides), own, for_display=for_display)
                np.minimum(pixels[y, x], part, out=pixels[y, x])
                if unread is not None:
                    gaps[y, x] |= unread
        return pixels, gaps if gaps.any() else None


def _close(images: Sequence[Source]) -> None:
    for image in images:
        image.close()


def open_slide(path: Path | str, *, mpp: float | None = None, plane: int = 0) -> Slide:
    """Open a slide file, or a DICOM or OME-Zarr folder. `mpp` overrides the scale in the file."""
    path = Path(path)
    if mpp is not None and not _GIVEN_MPP[0] <= mpp <= _GIVEN_MPP[1]:
        raise SlideError(f"{path}: {mpp:g} µm/px is not a possible scale. A 40X scan has about 0.25.")
    with explaining_failure(path), ExitStack() as on_failure:
        images = open_images(path, max(plane, 0))
        on_failure.callback(_close, images)
        slide = Slide(path, images, mpp, origin := once_a_plane(images, plane))
        if not (origin or 0 <= plane < slide.planes):
            raise UnsupportedError(f"it has no plane {plane}. Choose from 0 to {slide.planes - 1}")
        on_failure.pop_all()
    return slide


@contextmanager
def explaining_failure(path: Path) -> Iterator[None]:
    """Turn any failure into a SlideError that quotes nothing from inside the file."""
    try:
        yield
    except SlideError:
        raise
    except UnsupportedError as error:
        raise SlideError(f"{path} cannot be opened: {error}.") from None
    except Exception as error:  # damage can make a parser raise anything
        if isinstance(error, OSError) and error.filename:
            cause = f"{error.strerror}. Check its drive and its permissions"
        else:
            cause = (
                "it is damaged, incomplete or not a slide. Copy it again, or export it as a pyramidal TIFF"
            )
        raise SlideError(f"{path} cannot be opened: {cause}.") from None
