"""The sources that suit a file, or the reason why none does.

Each library is imported only for a file that needs it, so that an SVS waits for no other.
"""

import os
from contextlib import ExitStack, suppress
from pathlib import Path

from napari_emmil.slides.formats.dicom import series_in
from napari_emmil.slides.formats.kinds import is_mirax_folder, is_zarr, why_not_read
from napari_emmil.slides.formats.source import Source, UnsupportedError, unlogged, unreadable_variant
from napari_emmil.slides.formats.tiff.images import tiff_images
from napari_emmil.slides.formats.tiff.layout import is_one_image, is_whole
from napari_emmil.slides.formats.tiff.source import OpenTiff

_FORMAT_NAMES = {"mirax": "MIRAX", "ventana": "Ventana BIF", "leica": "Leica SCN"}
_NOT_SUPPORTED = ("unsupported", "not supported", "unrecognized", "unknown")
_PICTURE_SIGNATURES = {b"\x89PN": "PNG", b"\xff\xd8\xff": "JPEG"}
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


@unlogged("tifffile")
def open_images(path: Path, plane: int) -> list[Source]:
    """Every image of a slide but its label and the like, in the order of the file."""
    path = main_file(path)
    if reason := why_not_read(path):
        raise UnsupportedError(reason)
    if is_zarr(path):
        from napari_emmil.slides.formats.zarr_source import zarr_images

        return zarr_images(path, plane)
    with path.open("rb") as file:
        start = file.read(132)
    is_dicom = start[128:] == b"DICM"
    if path.suffix.lower() == ".svs" and not is_dicom:
        with suppress(Exception):  # below, it is tried in every other way
            return _open_tiff(path, plane, only_aperio=True)

    from napari_emmil.slides.formats.openslide_source import vendor_of

    vendor = vendor_of(path)
    if path.suffix.lower() == ".mrxs" and vendor != "mirax":
        raise UnsupportedError(
            f"it is only the preview of a MIRAX slide, whose scan is in the folder {path.stem}, and that is "
            "missing or incomplete. Put the whole folder beside it"
        )
    if vendor is None and start[:3] in _PICTURE_SIGNATURES:
        from napari_emmil.slides.formats.picture_source import PictureSource

        return [PictureSource(path, _PICTURE_SIGNATURES[start[:3]])]
    if is_dicom and vendor in (None, "dicom", "generic-tiff"):
        from napari_emmil.slides.formats.dicom_source import dicom_images

        return dicom_images(path, plane)
    if vendor is None:
        return _open_tiff(path, plane)
    return _open_known(path, plane, vendor, is_tiff=start[:4] in _TIFF_SIGNATURES)


def main_file(path: Path) -> Path:
    """The path itself, or a file of the DICOM series that it holds."""
    if path.is_dir():
        if not os.access(path, os.R_OK | os.X_OK):
            raise UnsupportedError(
                "it is a folder that cannot be read, and may hold slides. Check its permissions"
            )
        if is_zarr(path):
            return path
        if is_mirax_folder(path):
            raise UnsupportedError(
                f"it is the folder of a MIRAX slide. Give {path.name}.mrxs, which must lie beside it"
            )
        series = series_in(path)
        if len(series) != 1:
            raise UnsupportedError(
                f"it is a folder with {len(series)} DICOM series, not one. Choose a slide file inside it"
            )
        return series[0][0]
    if not path.is_file():
        raise UnsupportedError("there is no such file. Check the name, and that its drive is connected")
    return path


def _open_known(path: Path, plane: int, vendor: str, *, is_tiff: bool) -> list[Source]:
    """A format that OpenSlide knows. What one reader refuses goes to the other."""
    from openslide import OpenSlideError

    from napari_emmil.slides.formats.openslide_source import OpenSlideSource

    if vendor in ("aperio", "generic-tiff"):
        try:
            return _open_tiff(path, plane)
        except Exception:
            with suppress(OpenSlideError):
                if vendor == "aperio" or is_one_image(path):  # it would show only the first
                    return [OpenSlideSource(path)]
            raise
    try:
        return [OpenSlideSource(path)]
    except OpenSlideError as error:
        if vendor == "zeiss":
            return [_open_czi(path, plane)]
        if vendor == "leica":
            with suppress(Exception):
                return _open_tiff(path, plane)
        if is_whole(path) if is_tiff else any(words in str(error).lower() for words in _NOT_SUPPORTED):
            raise _variant_of(vendor) from None
        raise


def _open_tiff(path: Path, plane: int, *, only_aperio: bool = False) -> list[Source]:
    with ExitStack() as on_failure:
        file = OpenTiff(path)
        on_failure.callback(file.close)
        tiff = file.tiff
        if only_aperio and not tiff.is_svs:
            raise ValueError("another scanner's file")
        if tiff.is_ndpi or tiff.is_philips or tiff.is_bif:  # only OpenSlide can place their tiles
            vendor = "hamamatsu" if tiff.is_ndpi else "philips" if tiff.is_philips else "ventana"
            raise _variant_of(vendor) if is_whole(path) else EOFError
        images: list[Source] = [*tiff_images(file, plane)]
        on_failure.pop_all()
    return images


def _open_czi(path: Path, plane: int) -> Source:
    from napari_emmil.slides.formats.czi_source import CziSource

    return CziSource(path, plane)


def _variant_of(vendor: str) -> UnsupportedError:
    return unreadable_variant(f"a variant of the {_FORMAT_NAMES.get(vendor, vendor.capitalize())} format")
