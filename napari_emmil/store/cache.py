"""Work that can be done again, kept by slide content. Processes can share it: every write is atomic."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from napari_emmil.errors import EmmilError
from napari_emmil.store.files import PARTIAL_SUFFIX, writing
from napari_emmil.store.folders import cache_folder, make_private

DEFAULT_LIMIT_GB = 50.0
_ABANDONED_SECONDS = 3600
_unchecked_bytes: dict[Path, float] = {}


def _limit_bytes() -> int:
    typed = os.environ.get("EMMIL_CACHE_GB") or DEFAULT_LIMIT_GB
    try:
        return int(float(typed) * 1e9)
    except (ValueError, OverflowError):
        raise EmmilError(f"EMMIL_CACHE_GB is {typed!r}. Set it to a number of gigabytes, as in 50.") from None


@dataclass(frozen=True)
class Usage:
    folder: Path
    slides: int
    size: int
    limit: int


@dataclass(frozen=True)
class Cache:
    folder: Path = field(default_factory=cache_folder)
    limit: int = field(default_factory=_limit_bytes)

    def path(self, slide_id: str, name: str) -> Path:
        return self._slides / slide_id / name

    def used(self, path: Path) -> None:
        """Note a hit: the entries unused for longest go first."""
        with suppress(OSError):
            os.utime(path)

    @contextmanager
    def adding(self, path: Path) -> Iterator[Path]:
        """Keep to the limit. Listing a large cache is slow, so a process looks after each 1% it adds."""
        make_private(self._slides)
        yield path
        with suppress(FileNotFoundError):
            unchecked = _unchecked_bytes.get(self.folder, self.limit) + path.stat().st_size
            if unchecked > self.limit / 100:
                self._trim()
                unchecked = 0
            _unchecked_bytes[self.folder] = unchecked

    def usage(self) -> Usage:
        files = self._files()
        slides = len({path.parent for path in files})
        return Usage(self.folder, slides, sum(stat.st_size for stat in files.values()), self.limit)

    def clear(self, slide_id: str = "") -> None:
        """Remove all cached work, or one slide's."""
        with writing(self._slides / slide_id), suppress(FileNotFoundError):
            shutil.rmtree(self._slides / slide_id)

    @property
    def _slides(self) -> Path:
        return self.folder / "by-slide"

    def _files(self) -> dict[Path, os.stat_result]:
        files = {}
        for path in self._slides.glob("*/*"):
            with suppress(FileNotFoundError):
                files[path] = path.stat()
        return files

    def _trim(self) -> None:
        files = self._files()
        excess = sum(stat.st_size for stat in files.values()) - self.limit
        for path, stat in sorted(files.items(), key=lambda item: item[1].st_mtime):
            abandoned = time.time() - stat.st_mtime > _ABANDONED_SECONDS
            if abandoned if path.suffix == PARTIAL_SUFFIX else excess > 0:
                with suppress(OSError):
                    path.unlink()
                    excess -= stat.st_size
