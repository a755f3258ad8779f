"""Which source a file belongs to, and which files a folder stands for."""

import os
from collections.abc import Sequence
from pathlib import Path

from napari_emmil.errors import SlideError
from napari_emmil.features import emmil_files, foreign_files
from napari_emmil.features.foreign_files import ARRAY_SUFFIXES, is_hdf5, twin_of
from napari_emmil.features.sources.emmil import EmmilSource
from napari_emmil.features.sources.imported import ImportedSource
from napari_emmil.features.sources.pixels import PixelSource
from napari_emmil.features.sources.source import FeatureSource
from napari_emmil.slides.files import SYSTEM_FOLDERS, find_slides, why_skipped

PIXELS, EMMIL, IMPORTED_FILES = PixelSource(), EmmilSource(), ImportedSource()
PICTURES = (".png", ".jpg", ".jpeg")
_BY_SUFFIX: dict[str, FeatureSource] = {emmil_files.SUFFIX: EMMIL} | dict.fromkeys(
    foreign_files.SUFFIXES, IMPORTED_FILES
)
_COORDINATES_FOLDER = "patches"  # where TRIDENT and CLAM keep HDF5 files that hold no features


def source_of(path: Path) -> FeatureSource:
    return _BY_SUFFIX.get(path.suffix.lower(), PIXELS)


def slide_path(path: Path) -> Path:
    return source_of(path).slide_path(path)


def find_features(folder: Path, source: FeatureSource) -> list[Path]:
    """That source's files in a folder and its subfolders, sorted."""
    found, locked = [], list[OSError]()
    for parent, folders, names in os.walk(folder, onerror=locked.append):
        folders[:] = [name for name in folders if not name.startswith(".") and name not in SYSTEM_FOLDERS]
        if source is EMMIL or Path(parent) == folder or Path(parent).name != _COORDINATES_FOLDER:
            found += [Path(parent, name) for name in names if not name.startswith(".")]
    features = without_twins(sorted(path for path in found if source_of(path) is source))
    if features and locked:
        raise SlideError(
            f"{locked[0].filename} cannot be read, and may hold features. Check its permissions."
        )
    return features


def without_twins(files: Sequence[Path]) -> list[Path]:
    """Features that were saved twice count once, as the file that has the coordinates."""
    placed = {path.absolute() for path in files if is_hdf5(path)}
    return [
        path for path in files if path.suffix.lower() not in ARRAY_SUFFIXES or twin_of(path) not in placed
    ]


def find_files(folder: Path) -> list[Path]:
    """A folder's slides or, if it has none, its features. Their thumbnails are no slides."""
    slides = find_slides(folder)
    if any(path.suffix.lower() not in PICTURES and not why_skipped(path) for path in slides):
        return slides
    imported = find_features(folder, IMPORTED_FILES)
    pictures = {path.stem for path in slides}
    namesakes = {path.suffix.lower() for path in imported if path.stem in pictures}
    # Beside a picture of its name, a .npy file is more likely its mask.
    if namesakes == {".npy"} or (
        not namesakes and sum(not why_skipped(path) for path in slides) > len(imported)
    ):
        return slides
    return find_features(folder, EMMIL) or imported or slides
