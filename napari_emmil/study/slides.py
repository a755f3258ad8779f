"""What people typed about single slides. It is kept by content, so it survives a move or a new name."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from napari_emmil.errors import StoreError
from napari_emmil.store.files import remove, write_bytes
from napari_emmil.store.folders import make_private
from napari_emmil.store.records import Record


class Typed(Record):
    mpp: float | None = None
    plane: int = 0
    label: str = ""
    patient: str = ""


@dataclass(frozen=True)
class TypedSlides:
    """A file for each slide, so that several processes can write at once."""

    folder: Path

    def __getitem__(self, slide_id: str) -> Typed:
        path = self._path(slide_id)
        try:
            return Typed.model_validate_json(path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return Typed()
        except (OSError, ValidationError):
            raise StoreError(
                f"{path} cannot be read. Delete it, and type the slide's values again."
            ) from None

    def ids(self) -> list[str]:
        return sorted(path.stem for path in self.folder.glob("[!.]*.json"))

    def update(self, slide_id: str, **values: Any) -> None:
        """`values` are fields of `Typed`. One that is None stays as it is."""
        known = self[slide_id]
        typed = Typed(**known.model_dump() | {k: value for k, value in values.items() if value is not None})
        if typed != known:
            make_private(self.folder)
            write_bytes(
                self._path(slide_id), typed.model_dump_json(exclude_defaults=True).encode(), private=True
            )

    def forget(self, slide_id: str) -> None:
        remove(filter(Path.exists, [self._path(slide_id)]))

    def _path(self, slide_id: str) -> Path:
        return self.folder / f"{slide_id}.json"
