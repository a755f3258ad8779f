"""What a path's name and neighbours say that it is, and why some slides cannot be read at all."""

import os
from pathlib import Path

from napari_emmil.slides.formats.source import EXPORT_IT

READ_SUFFIXES = (
    *(".svs", ".tif", ".tiff", ".btf", ".tf8", ".tf2", ".qptiff", ".ndpi", ".vms", ".vmu", ".scn", ".mrxs"),
    *(".svslide", ".bif", ".czi", ".avs", ".dcm", ".dicom", ".png", ".jpg", ".jpeg", ".zarr", ".ozx"),
)
UNREAD_FORMATS = {
    **dict.fromkeys((".isyntax", ".i2syntax"), "Philips iSyntax"),
    ".vsi": "Olympus VSI",  # which is only a preview: the scan is in a folder beside it
    **dict.fromkeys((".oir", ".oib"), "Olympus FluoView"),
    **dict.fromkeys((".kfb", ".kfbf"), "KFBIO"),
    **dict.fromkeys((".mds", ".mdsx"), "Motic"),
    **dict.fromkeys((".sdpc", ".dyqx"), "SQray"),
    **dict.fromkeys((".jp2", ".jpx", ".j2k"), "plain JPEG 2000"),
    **{
        ".tmap": "UNIC",
        ".tron": "Intemedic",
        ".dmetrix": "DMetrix",
        ".ibl": "IBL",
        ".csp": "CSP",
        ".zyp": "ZYP",
    },
    **{".lif": "Leica LIF", ".nd2": "Nikon ND2", ".zvi": "Zeiss ZVI", ".ims": "Imaris", ".zif": "Zoomify"},
    **{".afi": "Aperio fluorescence", ".ndpis": "Hamamatsu fluorescence", ".dzi": "Deep Zoom"},
}
_PACKED = (".zip", ".gz", ".bz2", ".xz", ".7z", ".rar", ".tar", ".tgz")
_UNFINISHED = (".part", ".partial", ".crdownload", ".filepart")
_ZARR_MARKS = (".zgroup", "zarr.json")


def is_zarr(path: Path) -> bool:
    if path.name.lower().endswith((".zarr", ".zarr.zip", ".ozx")):
        return True
    return any(os.access(path / mark, os.F_OK) for mark in _ZARR_MARKS)


def is_mirax_folder(path: Path) -> bool:
    return os.access(path / "Slidedat.ini", os.F_OK)


def is_named_like_a_slide(path: Path) -> bool:
    return (
        path.suffix.lower() in READ_SUFFIXES
        or why_not_read(path) is not None
        or path.name.lower().endswith(".zarr.zip")
    )


def why_not_read(path: Path) -> str | None:
    """For a file that is a slide by its name, but never one that can be read."""
    suffix, inner = path.suffix.lower(), Path(path.stem).suffix.lower()
    if suffix in UNREAD_FORMATS:
        return f"it is in the {UNREAD_FORMATS[suffix]} format, which napari-emmil cannot read. {EXPORT_IT}"
    if inner not in (*READ_SUFFIXES, *UNREAD_FORMATS) or (inner, suffix) == (".zarr", ".zip"):
        return None
    if suffix in _PACKED:
        return "it is a slide in an archive. Unpack it"
    return "it is a download that has not finished. Download it again" if suffix in _UNFINISHED else None
