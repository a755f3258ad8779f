"""What a cohort needs to know about its files, be they slides or features computed from slides."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from napari_emmil.errors import CohortError, EmmilError, SlideError
from napari_emmil.progress import Progress, Reporter
from napari_emmil.slides.files import find_slides, slide_id
from napari_emmil.slides.geometry import Spacing
from napari_emmil.slides.slide import open_slide

_THREADS = 8  # the wait is for the drive, often a network one

Folders = Path | Sequence[Path]


def as_folders(slides: Folders) -> list[Path]:
    return [slides] if isinstance(slides, Path) else list(dict.fromkeys(slides))


def require_folders(folders: Sequence[Path]) -> None:
    for folder in folders:
        if not folder.is_dir():
            raise CohortError(f"{folder} is not a folder. Choose the folder that holds the slides.")


@dataclass(frozen=True)
class Probe:
    slide_id: str
    spacing: Spacing | None
    scanner: str
    size: tuple[int, int] | None = None
    """In pixels. Features have none."""


@dataclass(frozen=True)
class Source:
    """`find` lists a folder's files. `probe` opens one, from any thread, or raises an `EmmilError`."""

    find: Callable[[Path], Sequence[Path]]
    probe: Callable[[Path], Probe]
    needs_scale: bool = True
    """False where the caller judges whether each file's scale is known well enough."""

    def list_files(self, folders: Sequence[Path]) -> Sequence[Path]:
        """Each file once, even if one folder lies in another."""
        require_folders(folders)
        files: dict[str, Path] = {}
        for folder in folders:
            real = folder.resolve()
            for path in self.find(folder):
                files.setdefault(str(real / os.path.relpath(path, folder)), path)
        return list(files.values())

    def probe_all(self, paths: Sequence[Path], report: Reporter) -> list[Probe | EmmilError]:
        """For each file, what it holds or why it cannot be read."""
        probes: list[Probe | EmmilError] = []
        pool = ThreadPoolExecutor(_THREADS)
        try:
            for probe in pool.map(self._try_probe, paths):
                probes.append(probe)
                report(Progress("Checking slides", len(probes), len(paths)))
        finally:
            pool.shutdown(cancel_futures=True)
        return probes

    def _try_probe(self, path: Path) -> Probe | EmmilError:
        try:
            return self.probe(path)
        except EmmilError as error:
            return error
        except OSError as error:
            return SlideError(
                f"{path} cannot be read: {error.strerror or error}. Check the file and its drive."
            )


def _probe_slide(path: Path) -> Probe:
    with open_slide(path) as slide:
        return Probe(slide_id(path), slide.spacing, slide.scanner, (slide.width, slide.height))


SLIDE_FILES = Source(find_slides, _probe_slide)
