"""Where the user left off in a study, and which studies they opened last. Losing either loses no work."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import Field, TypeAdapter

from napari_emmil.errors import StoreError
from napari_emmil.store.files import write_bytes
from napari_emmil.store.folders import data_folder
from napari_emmil.store.records import Record
from napari_emmil.study.setup import SETUP_FILE
from napari_emmil.study.study import BOOKMARK_FILE
from napari_emmil.viewer.session.maps import Look

_RECENT_FILE, _MOST_RECENT = "recent-studies.json", 8
_FOLDERS = TypeAdapter(list[Path])


class OpenedSlide(Record):
    path: str
    slide_id: str
    mpp: float | None


class Bookmark(Record):
    """Paths are relative to the study where they can be."""

    run: str | None = None
    previous_run: str | None = None
    evaluation: str | None = None
    newest: tuple[str | None, str | None] = (None, None)
    """The study's last run and evaluation at the time. Later ones, as from a cluster, take their place."""
    slide: OpenedSlide | None = None
    folder: str | None = None
    result_folders: tuple[str, ...] = ()
    selection: dict[str, float] | None = None
    shown_map: str | None = ""
    opacity: float | None = None
    look: Look = Field(default_factory=Look)
    device: str = "auto"
    choices: dict[str, Any] = Field(default_factory=dict)


def read_bookmark(study: Path) -> Bookmark:
    with suppress(OSError, ValueError):
        return Bookmark.model_validate_json((study / BOOKMARK_FILE).read_bytes())
    return Bookmark()


def write_bookmark(study: Path, bookmark: Bookmark) -> None:
    """Not if the study has gone, which would make its folder anew; nor if it is read-only."""
    with suppress(StoreError, OSError, ValueError):
        if (study / SETUP_FILE).exists():
            write_bytes(study / BOOKMARK_FILE, bookmark.model_dump_json(indent=1).encode(), private=True)


def recent_studies() -> list[Path]:
    """The last one first. They may have moved since."""
    with suppress(OSError, ValueError):
        return _FOLDERS.validate_json((data_folder() / _RECENT_FILE).read_bytes())
    return []


def note_recent(study: Path) -> None:
    folders = list(dict.fromkeys([study, *recent_studies()]))[:_MOST_RECENT]
    with suppress(StoreError, ValueError):
        write_bytes(data_folder() / _RECENT_FILE, _FOLDERS.dump_json(folders), private=True)
