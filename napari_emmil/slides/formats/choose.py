"""The source that suits a file."""

from contextlib import suppress
from pathlib import Path

import openslide

from napari_emmil.slides.formats.dicom import series_in
from napari_emmil.slides.formats.openslide_source import OpenSlideSource
from napari_emmil.slides.formats.picture_source import PICTURE_TYPES, PictureSource
from napari_emmil.slides.formats.source import Source, UnsupportedError, unlogged
from napari_emmil.slides.formats.tiff_source import TiffSource

_READ_DIRECTLY = ("aperio", "generic-tiff")


@unlogged("tifffile")
def open_source(path: Path, plane: int) -> Source:
    path = main_file(path)
    with path.open("rb") as file:
        signature = file.read(3)
    if signature in PICTURE_TYPES:
        return PictureSource(path, signature)
    vendor = openslide.OpenSlide.detect_format(path)
    if vendor is None:
        return TiffSource(path, plane)
    if vendor not in _READ_DIRECTLY:
        return OpenSlideSource(path)
    try:
        return TiffSource(path, plane)
    except Exception:
        with suppress(openslide.OpenSlideError):
            return OpenSlideSource(path)
        raise


def main_file(path: Path) -> Path:
    """The path itself, or a file of the DICOM series that it holds."""
    if path.is_dir():
        series = series_in(path)
        if len(series) != 1:
            raise UnsupportedError(
                f"it is a folder with {len(series)} DICOM series, not one. Choose a slide file inside it"
            )
        return series[0][0]
    if not path.is_file():
        raise UnsupportedError("there is no such file. Check the name, and that its drive is connected")
    return path
