"""The folders that this user's trainings and predictions wrote, so that `emmil forget` can find them."""

import os
from contextlib import suppress
from pathlib import Path

from napari_emmil.errors import StoreError
from napari_emmil.store.files import digest, write_bytes
from napari_emmil.store.folders import data_folder, make_private


def note_output(folder: Path) -> None:
    make_private(data_folder() / "outputs")
    note = data_folder() / "outputs" / digest(str(folder))
    with suppress(StoreError):  # a cluster's home may be read-only; `forget --search` still finds the folder
        if not os.path.lexists(note):
            write_bytes(note, os.fsencode(folder))


def noted_outputs() -> list[Path]:
    folders = (Path(os.fsdecode(note.read_bytes())) for note in data_folder().glob("outputs/[!.]*"))
    return sorted(folder for folder in folders if folder.is_dir())
