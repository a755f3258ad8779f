"""A slide file as sRGB pixels, whatever its format."""

import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from napari_emmil.arrays import Mask, Pixels
from napari_emmil.errors import SlideError, UnknownScaleError
from napari_emmil.slides.formats.choose import open_source
from napari_emmil.slides.formats.source import Source, UnsupportedError
from napari_emmil.slides.geometry import Box, Spacing
from napari_emmil.slides.render import render
from napari_emmil.slides.tiles import Tiles

CREDIBLE_MPP = (0.05, 10.0)
"""From 200X to 1X. The resolutions of screens and printers, 72 to 2400 dpi, all lie above it."""
_GIVEN_MPP = (0.01, 1000.0)
_MOST_UNEQUAL_SPACING = 4


class Slide:
    """An open slide. Threads may share it. It closes when it is collected, if not before."""

    def __init__(self, path: Path, source: Source, mpp: float | None) -> None:
        header = source.header
        self.path = path
        self.levels = header.levels
        self.width, self.height = header.levels[0].width, header.levels[0].height
        self.spacing = _if_credible(header.stated_spacing) if mpp is None else Spacing(mpp, mpp)
        self.bounds = header.bounds or Box(0, 0, self.width, self.height)
        """The scanned area."""
        self.scanner = header.scanner
        """The vendor or format, never a serial number."""
        self.planes = header.planes
        self.scenes = header.scenes
        """How many scanned regions the file holds apart. Only the largest is read."""
        self.fluorescence = header.fluorescence
        """The file says that it is not a brightfield colour scan."""
        self._tiles = Tiles(source)
        self._release = weakref.finalize(self, source.close)

    def require_spacing(self) -> Spacing:
        if self.spacing is None:
            raise UnknownScaleError(
                f"{self.path} does not state a credible scale. Give its µm/px (about 0.25 for a 40X scan, "
                "0.5 for 20X) with --slide-mpp, or in an mpp column of the label table."
            )
        return self.spacing

    def require_one_scene(self) -> None:
        if self.scenes > 1:
            raise SlideError(
                f"{self.path} holds {self.scenes} scenes, and an answer for one could miss a lesion in "
                "another. Export each scene as a file of its own, as QuPath and `bfconvert -series` can."
            )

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
        self._tiles.forget()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _render(self, box: Box, size: tuple[int, int], *, for_display: bool) -> tuple[Pixels, Mask | None]:
        result = render(self._tiles, box, size, for_display=for_display)
        if not self._release.alive:  # checked last, or closing during a read would pass for damage
            raise SlideError(f"{self.path} was closed. Open it again.")
        return result


def open_slide(path: Path | str, *, mpp: float | None = None, plane: int = 0) -> Slide:
    """Open a slide file, or the folder of a DICOM series. `mpp` overrides the scale in the file."""
    path = Path(path)
    if mpp is not None and not _GIVEN_MPP[0] <= mpp <= _GIVEN_MPP[1]:
        raise SlideError(f"{path}: {mpp:g} µm/px is not a possible scale. A 40X scan has about 0.25.")
    with explaining_failure(path), ExitStack() as on_failure:
        source = open_source(path, plane)
        on_failure.callback(source.close)
        if not 0 <= plane < source.header.planes:
            raise UnsupportedError(f"it has no plane {plane}. Choose from 0 to {source.header.planes - 1}")
        slide = Slide(path, source, mpp)
        on_failure.pop_all()
    return slide


@contextmanager
def explaining_failure(path: Path) -> Iterator[None]:
    """Turn any failure into a SlideError that quotes nothing from inside the file."""
    try:
        yield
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


def _if_credible(spacing: Spacing | None) -> Spacing | None:
    if spacing is None or not all(CREDIBLE_MPP[0] <= mpp <= CREDIBLE_MPP[1] for mpp in spacing):
        return None
    return spacing if max(spacing) <= _MOST_UNEQUAL_SPACING * min(spacing) else None
