"""One writer at a time for an output folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from napari_emmil.errors import StoreError
from napari_emmil.store.files import writing


@contextmanager
def locked(folder: Path, own_subfolder: str, work: str) -> Iterator[None]:
    """Refuses at once if other such `work` holds the folder. The system frees a killed process's lock."""
    lock = FileLock(folder / own_subfolder / ".lock", blocking=False)
    with writing(folder):
        (folder / own_subfolder).mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise StoreError(
                f"Another {work} is writing to {folder}. Wait, or choose a new folder."
            ) from None
    try:
        yield
    finally:
        lock.release()
