"""The label and the patient that the user typed for a slide. Keyed by content, so they survive a move."""

from pathlib import Path

from pydantic import ValidationError

from napari_emmil.errors import StoreError
from napari_emmil.store.files import remove, write_bytes
from napari_emmil.store.folders import data_folder
from napari_emmil.store.records import Record
from napari_emmil.text import text_key


class Typed(Record):
    label: str = ""
    patient: str = ""


_NOTHING = Typed()


def recall_typed(slide_id: str) -> Typed:
    path = _path(slide_id)
    try:
        return Typed.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return _NOTHING
    except (OSError, ValidationError):
        raise StoreError(f"{path} cannot be read. Delete it, and type the slide's label again.") from None


def remember_typed(slide_id: str, typed: Typed) -> None:
    write_bytes(_path(slide_id), typed.model_dump_json().encode())


def forget_typed(slide_id: str) -> None:
    remove([_path(slide_id)])


def slides_typed_as(patient: str) -> set[str]:
    """The ids of the slides for which this patient was typed."""
    ids = (path.stem for path in _path("*").parent.glob("*.json"))
    return {slide_id for slide_id in ids if text_key(recall_typed(slide_id).patient) == text_key(patient)}


def _path(slide_id: str) -> Path:
    return data_folder() / "labels" / f"{slide_id}.json"
