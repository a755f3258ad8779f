"""A slide's scale and focal plane, as the user gave them. Keyed by content, so they survive a move."""

from pathlib import Path

from pydantic import ValidationError

from napari_emmil.errors import StoreError
from napari_emmil.store.files import remove, write_bytes
from napari_emmil.store.folders import cache_folder
from napari_emmil.store.records import Record


class Choices(Record):
    mpp: float | None = None
    plane: int = 0


def recall(slide_id: str) -> Choices:
    path = _path(slide_id)
    try:
        return Choices.model_validate_json(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return Choices()
    except (OSError, ValidationError):
        raise StoreError(f"{path} cannot be read. Delete it, and give the slide's scale again.") from None


def remember(slide_id: str, *, mpp: float | None = None, plane: int | None = None) -> None:
    known = recall(slide_id)
    wanted = Choices(mpp=mpp or known.mpp, plane=known.plane if plane is None else plane)
    if wanted != known:
        write_bytes(_path(slide_id), wanted.model_dump_json().encode())


def forget_choices(slide_id: str) -> None:
    remove([_path(slide_id)])


def _path(slide_id: str) -> Path:
    # Beside the cached work, so that a cluster which shares the cache shares the scales. Never evicted.
    return cache_folder() / "scales" / f"{slide_id}.json"
