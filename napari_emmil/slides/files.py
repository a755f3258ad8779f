"""Which files are slides, what identifies each, and what to call it."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from napari_emmil.slides.formats.choose import main_file
from napari_emmil.slides.formats.dicom import is_dicom, series_in, series_of
from napari_emmil.slides.slide import explaining_failure

SLIDE_SUFFIXES = (
    *(".svs", ".tif", ".tiff", ".btf", ".tf8", ".tf2", ".qptiff", ".ndpi", ".vms", ".vmu", ".scn", ".mrxs"),
    *(".svslide", ".bif", ".czi", ".avs", ".dcm", ".dicom", ".png", ".jpg", ".jpeg"),
)
BATCH_INDEXES = ("results/index.json", "results/names.txt")
"""Formats 2 and 1. Either marks a folder that `emmil predict` wrote, whose heatmaps are no slides."""
_EXPORTED_PICTURES = ("png", "ome-tiff")
_HASHED_WHOLE = 32 << 20
_HASHED_ENDS = 1 << 20  # headers and tile tables lie at one end or the other
_HASHED_BLOCKS, _BLOCK_BYTES = 256, 16 << 10


def find_slides(folder: Path) -> list[Path]:
    """Every slide in a folder and its subfolders, sorted.

    A DICOM series is listed once: as its folder if that holds no other slide, or else as its first file.
    """
    with explaining_failure(folder):
        return sorted(_search(folder, set()))


def _search(folder: Path, visited: set[Path]) -> list[Path]:
    visited.add(folder.resolve())
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    if any(os.access(folder / name, os.F_OK) for name in BATCH_INDEXES):
        entries = [path for path in entries if path.name not in _EXPORTED_PICTURES]
    files = [path for path in entries if path.suffix.lower() in SLIDE_SUFFIXES and not path.is_dir()]
    parts = {part for path in files for part in _companions(path)}
    slides = [path for path in files if path not in parts and not is_dicom(path)]
    for path in entries:
        if path.is_dir() and path.resolve() not in visited and os.access(path, os.R_OK | os.X_OK):
            slides += [slide for slide in _search(path, visited) if slide not in parts]
    series = series_in(folder)
    return [folder] if len(series) == 1 and not slides else slides + [files[0] for files in series]


def expand_slides(paths: Iterable[Path]) -> list[Path]:
    """Folders are searched and files stay, even missing ones. No slide comes twice."""
    slides: dict[Path, Path] = {}
    for path in paths:
        for slide in find_slides(path) if path.is_dir() else [path]:
            is_series = slide.is_dir() or (is_dicom(slide) and slide.is_file())
            slides.setdefault(_absolute(series_of(main_file(slide))[0] if is_series else slide), slide)
    return list(slides.values())


def slide_id(path: Path) -> str:
    """A hash of the slide's content, over all its files. Names and places play no part."""
    with explaining_failure(path):
        main = main_file(path)
        files = series_of(main) if is_dicom(main) else [main, *_companions(main)]
        return hashlib.sha256(b"".join(sorted(map(_digest, files)))).hexdigest()[:32]


def distinct_names(paths: Sequence[Path]) -> list[str]:
    """Each path's file name or, where names collide, the shortest tail of it that tells them apart.

    Letter case tells nothing apart, because results may be written to a drive that ignores it.
    """
    parts = [_absolute(path).parts[1:] for path in paths]
    tails = Counter(_folded(whole[start:]) for whole in set(parts) for start in range(len(whole)))
    names = []
    for whole in parts:
        counts = [tails[_folded(whole[-length:])] for length in range(1, len(whole) + 1)]
        names.append("/".join(whole[-1 - counts.index(min(counts)) :]))
    return names


def _folded(parts: tuple[str, ...]) -> str:
    return "/".join(parts).casefold()


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (resolve would rename a link)


def _companions(path: Path) -> list[Path]:
    """The files that hold the pixels of a MIRAX or Hamamatsu index file."""
    if path.suffix.lower() == ".mrxs":
        return [part for part in path.with_suffix("").glob("*") if part.suffix.lower() in (".dat", ".ini")]
    if path.suffix.lower() in (".vms", ".vmu") and path.is_file():
        values = {line.partition(b"=")[2].strip() for line in path.read_bytes().splitlines()}
        return [part for part in path.parent.iterdir() if os.fsencode(part.name) in values]
    return []


def _digest(path: Path) -> bytes:
    """Of a small file whole; of a large one by its size, its ends and blocks spread evenly between."""
    size = path.stat().st_size
    spans = [(0, size)]
    if size > _HASHED_WHOLE:
        blocks = [(start, _BLOCK_BYTES) for start in range(0, size, size // _HASHED_BLOCKS)]
        spans = [(0, _HASHED_ENDS), *blocks, (size - _HASHED_ENDS, _HASHED_ENDS)]
    digest = hashlib.sha256(size.to_bytes(8))
    with path.open("rb") as file:
        for start, count in spans:
            file.seek(start)
            digest.update(file.read(count))
    return digest.digest()
