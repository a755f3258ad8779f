"""Where this user's studies and outputs are, and their slides' coded ids, so that `forget` can find them."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from napari_emmil.errors import StoreError
from napari_emmil.store.files import digest, remove, write_bytes
from napari_emmil.store.folders import data_folder, make_private
from napari_emmil.study.setup import SETUP_FILE


def note_output(folder: Path) -> None:
    """One inside a study is found through the study, wherever that moves."""
    home = next((each for each in (folder, *folder.parents) if os.path.lexists(each / SETUP_FILE)), folder)
    _note(_output_note(home), os.fsencode(home))


def noted_outputs() -> list[Path]:
    """Those that have since gone too."""
    return sorted(Path(os.fsdecode(note.read_bytes())) for note in data_folder().glob("outputs/[!.]*"))


def drop_outputs(folders: Iterable[Path]) -> None:
    remove(filter(Path.exists, map(_output_note, folders)))


def note_code(slide_id: str, code: str) -> None:
    _note(data_folder() / "codes" / f"{slide_id}-{code}", b"")


def codes_of(slide_id: str) -> set[str]:
    """Its ids in outputs with pseudonyms."""
    return {path.name.partition("-")[2] for path in data_folder().glob(f"codes/{slide_id}-*")}


def coded_ids() -> dict[str, str]:
    """Each slide's real id, by its codes."""
    pairs = (path.name.partition("-") for path in data_folder().glob("codes/[!.]*"))
    return {code: slide_id for slide_id, _, code in pairs}


def drop_codes(slide_id: str) -> None:
    remove(list(data_folder().glob(f"codes/{slide_id}-*")))


def _output_note(folder: Path) -> Path:
    return data_folder() / "outputs" / digest(str(folder))


def _note(path: Path, content: bytes) -> None:
    if not os.path.lexists(path):
        make_private(path.parent)
        with suppress(StoreError):  # a cluster's home may be read-only; `forget --search` still finds it
            write_bytes(path, content)
