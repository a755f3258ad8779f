"""Which files are slides, what identifies each, and what to call it."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from napari_emmil.errors import SlideError
from napari_emmil.slides.formats.choose import main_file
from napari_emmil.slides.formats.dicom import is_dicom, series_in, series_of
from napari_emmil.slides.formats.kinds import (
    READ_SUFFIXES,
    UNREAD_FORMATS,
    is_mirax_folder,
    is_named_like_a_slide,
    is_zarr,
    why_not_read,
)
from napari_emmil.slides.formats.source import UnsupportedError
from napari_emmil.slides.slide import explaining_failure, open_slide

SLIDE_SUFFIXES = (*READ_SUFFIXES, *UNREAD_FORMATS)
BATCH_INDEXES = ("results/index.json", "results/names.txt")
"""Formats 2 and 1. Either marks a folder that `emmil predict` wrote, whose heatmaps are no slides."""
_EXPORTED_PICTURES = ("png", "ome-tiff", "detail")
SYSTEM_FOLDERS = ("lost+found", "System Volume Information", "$RECYCLE.BIN", "__MACOSX")
_HASHED_WHOLE = 32 << 20
_HASHED_ENDS = 1 << 20  # headers and tile tables lie at one end or the other
_HASHED_BLOCKS, _BLOCK_BYTES = 256, 16 << 10


def find_slides(folder: Path) -> list[Path]:
    """Every slide in a folder and its subfolders, sorted.

    A DICOM series is listed once: as its folder if that holds no other slide, or else as its first file.
    So that none is skipped in silence, the list holds slides in formats that cannot be read, and subfolders
    that cannot be searched: opening one raises the reason.
    """
    with explaining_failure(folder):
        return sorted(_search(folder, set()))


def _search(folder: Path, visited: set[Path]) -> list[Path]:
    visited.add(folder.resolve())
    if is_zarr(folder) or is_mirax_folder(folder):
        return [folder]
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    if any(os.access(folder / name, os.F_OK) for name in BATCH_INDEXES):
        entries = [path for path in entries if path.name not in _EXPORTED_PICTURES]
    files = [path for path in entries if is_named_like_a_slide(path) and not os.path.isdir(path)]  # noqa: PTH112
    parts = {part for path in files for part in _stands_for(path, entries)}
    slides = [path for path in files if path not in parts and not (is_dicom(path) and path.is_file())]
    for path in entries:
        if path not in parts and path.name not in SYSTEM_FOLDERS:
            slides += _search_below(path, visited)
    series = series_in(folder)
    return [folder] if len(series) == 1 and not slides else slides + [files[0] for files in series]


def _stands_for(path: Path, entries: Sequence[Path]) -> list[Path]:
    """What is not listed because of this file: its parts, or itself if it is the archive of a neighbour."""
    suffix, bare = path.suffix.lower(), path.with_suffix("")
    if suffix == ".mrxs":
        return [bare]
    if suffix == ".vsi":
        return [path.with_name(f"_{path.stem}_")]
    is_spare = why_not_read(path) and suffix not in UNREAD_FORMATS and bare in entries
    return [path] if is_spare else _companions(path)


def _search_below(path: Path, visited: set[Path]) -> list[Path]:
    try:
        if not path.is_dir():
            is_lost_folder = not path.suffix and path.is_symlink() and not path.exists()
            return [path] if is_lost_folder else []
        if not _can_be_searched(path):
            return [path]
        return [] if path.resolve() in visited else _search(path, visited)
    except OSError:
        return [] if is_named_like_a_slide(path) and not os.path.isdir(path) else [path]  # noqa: PTH112


def why_skipped(path: Path) -> str | None:
    """Why something that `find_slides` lists cannot be opened, if that shows without decoding any of it."""
    try:
        with explaining_failure(path):
            if why_not_read(main_file(path)) or is_zarr(path) or path.suffix.lower() == ".mrxs":
                open_slide(path).close()
    except SlideError as error:
        return str(error)
    return None


def expand_slides(paths: Iterable[Path]) -> list[Path]:
    """Folders are searched and files stay, even missing ones. No slide comes twice."""
    slides: dict[Path, Path] = {}
    for path in paths:
        for slide in find_slides(path) if _can_be_searched(path) else [path]:
            first = slide
            with suppress(UnsupportedError, OSError):  # it stays as it is, and fails when it is opened
                if is_dicom(main := main_file(slide)):
                    first = series_of(main)[0]
            slides.setdefault(_absolute(first), slide)
    return list(slides.values())


def _can_be_searched(path: Path) -> bool:
    return os.access(path, os.R_OK | os.X_OK) and path.is_dir()


def slide_id(path: Path) -> str:
    """A hash of the slide's content, over all its files. Names and places play no part."""
    with explaining_failure(path):
        main = main_file(path)
        if main.is_dir():
            return _store_id(main)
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


def _store_id(folder: Path) -> str:
    """Of a Zarr store: by the names of all its files, its metadata, and chunks spread evenly among them."""
    names = sorted(
        Path(parent, name).relative_to(folder).as_posix()
        for parent, _, files in os.walk(folder)
        for name in files
        if name.startswith(".z") or not name.startswith(".")
    )
    metadata = [name for name in names if name.endswith((".zattrs", ".zarray", "zarr.json"))]
    digests = (_digest(folder / name) for name in metadata + names[:: 1 + len(names) // _HASHED_BLOCKS])
    return hashlib.sha256(b"".join([os.fsencode("\n".join(names)), *digests])).hexdigest()[:32]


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
