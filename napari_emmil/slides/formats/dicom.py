"""Which DICOM files belong to one slide."""

from collections import defaultdict
from functools import lru_cache
from pathlib import Path

_SUFFIXES = (".dcm", ".dicom")


def is_dicom(path: Path) -> bool:
    """By its suffix or, where it has none or only the tail of a UID, by its signature."""
    if path.suffix and not path.suffix[1:].isdigit():
        return path.suffix.lower() in _SUFFIXES
    try:
        if not path.is_file() or path.name == "DICOMDIR":
            return False
        with path.open("rb") as file:
            return file.read(132)[128:] == b"DICM"
    except OSError:
        return False


def series_in(folder: Path) -> list[list[Path]]:
    """The files of each series that lies directly in a folder, sorted. An unreadable file stands alone."""
    series: dict[str | Path, list[Path]] = defaultdict(list)
    for path in sorted(folder.iterdir()):
        if not path.name.startswith(".") and is_dicom(path) and path.is_file():
            status = path.stat()
            series[_series_uid(path.absolute(), (status.st_size, status.st_ctime_ns)) or path].append(path)
    return list(series.values())


def series_of(path: Path) -> list[Path]:
    """A DICOM file, and those beside it that are of its series."""
    return next((files for files in series_in(path.parent) if path in files), [path])


@lru_cache(maxsize=65_536)  # every slide of a flat archive asks about all its neighbours
def _series_uid(path: Path, _version: tuple[int, int]) -> str | None:
    from pydicom import filereader  # slow to import, and most slides are not DICOM

    series_tag = 0x0020000E
    try:
        with path.open("rb") as file:
            header = filereader.read_partial(file, stop_when=lambda tag, *_: tag > series_tag)
            return repr(header.get_item(series_tag).value)  # raw, so that nothing warns of its form
    except Exception:  # a damaged file can make the parser raise anything
        return None
