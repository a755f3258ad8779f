"""What a study is trained from, and its form in study.toml."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import tomlkit
from pydantic import ValidationError

from napari_emmil.arrays import PathLike, as_paths
from napari_emmil.cohort.options import TableOptions
from napari_emmil.errors import EmmilError, StoreError
from napari_emmil.frames import TableLike, is_frame, place_for, table_file
from napari_emmil.nets.encoders.known import with_encoder_defaults
from napari_emmil.settings import Settings, split_options
from napari_emmil.store.files import write_bytes
from napari_emmil.store.records import Record

SETUP_FILE = "study.toml"
_HEAD = "# A napari-emmil study. You can edit it: the options are those of `emmil train`, with _ for -.\n"


@dataclass(frozen=True)
class Setup:
    """Paths are absolute. Only the options that someone gave are stored: the others follow the data."""

    labels: Path | None = None
    slides: tuple[Path, ...] = ()
    table: TableOptions = field(default_factory=TableOptions)
    settings: Settings = field(default_factory=Settings)

    @property
    def options(self) -> dict[str, Any]:
        """As the keywords of `train`."""
        return self.settings.model_dump(exclude_unset=True) | self.table.model_dump(exclude_defaults=True)

    def updated(
        self,
        labels: "TableLike | None" = None,
        slides: PathLike | Sequence[PathLike] | None = None,
        **options: Any,
    ) -> "Setup":
        """With whatever is given in place of what it had."""
        settings, table = split_options(self.options | options, Settings, TableOptions)
        settings = with_encoder_defaults(settings)
        if table.patient_table:
            table = table.model_copy(update={"patient_table": _absolute(table.patient_table)})
        folders = tuple(map(_absolute, as_paths(slides)))
        return Setup(
            self.labels if labels is None else _absolute(table_file(labels)),
            folders or self.slides,
            table,
            settings,
        )

    def with_moved_slides(self, folders: Sequence[Path]) -> "Setup":
        """With those in place of the folders that have gone or are empty."""
        still_there = [each for each in self.slides if each.is_dir() and any(each.iterdir())]
        return replace(self, slides=tuple(dict.fromkeys([*folders, *still_there])))


class _File(Record):
    format: Literal[1] = 1
    labels: str | None = None
    slides: str | list[str] = []  # noqa: RUF012
    saved_in: str | None = None
    """Where the study then was. If it has moved without its table or slides, they are found from there."""
    table: dict[str, Any] = {}  # noqa: RUF012
    training: dict[str, Any] = {}  # noqa: RUF012


def read_setup(folder: Path, *, moved_alone: bool = False) -> Setup:
    path = folder / SETUP_FILE
    stored = _stored(path)
    bases = (folder, stored.saved_in or folder)

    def found(text: str) -> Path:
        places = [_absolute(Path(base, Path(text).expanduser())) for base in bases]
        is_left_behind = moved_alone and text.startswith("..")
        return next(filter(os.path.exists, places[::-1] if is_left_behind else places), places[0])

    options = stored.table | stored.training
    if second := options.get("patient_table"):
        options["patient_table"] = found(str(second))
    if str(encoder := options.get("encoder")).startswith("."):
        options["encoder"] = str(found(str(encoder)))
    slides = [stored.slides] if isinstance(stored.slides, str) else stored.slides
    try:
        return Setup().updated(
            found(stored.labels) if stored.labels else None, list(map(found, slides)), **options
        )
    except (EmmilError, TypeError) as error:
        raise StoreError(f"In {path}: {error}") from None


def write_setup(folder: Path, setup: Setup) -> None:
    """The user's own comments in the file stay."""
    path = folder / SETUP_FILE
    table = setup.table.model_dump(mode="json", exclude_defaults=True)
    training = setup.settings.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    if setup.table.patient_table:
        table["patient_table"] = _kept_table(setup.table.patient_table, folder, "patients")
    if "encoder" in training and (encoder := Path(training["encoder"]).expanduser()).is_dir():
        text = portable_path(encoder, folder)
        training["encoder"] = text if Path(text).is_absolute() or text.startswith(".") else f"./{text}"
    stored = _File(
        labels=_kept_table(setup.labels, folder, "labels") if setup.labels else None,
        slides=[portable_path(each, folder) for each in setup.slides],
        saved_in=str(folder),
        table=table,
        training=training,
    )
    document = _document(path) if path.exists() else tomlkit.parse(_HEAD)
    _fill(document, stored.model_dump(exclude_none=True))
    write_bytes(path, tomlkit.dumps(document).encode(errors="surrogateescape"))


def _kept_table(path: Path, folder: Path, stem: str) -> str:
    """A DataFrame has no file of its own, so the study gets one."""
    if is_frame(path):
        path, data = place_for(path, folder, stem), path.read_bytes()
        write_bytes(path, data)
    return portable_path(path, folder)


def earlier_place(folder: Path) -> Path | None:
    """Where the study was, if it has moved or is a copy."""
    saved_in = _stored(folder / SETUP_FILE).saved_in
    return None if saved_in in (None, str(folder)) else Path(str(saved_in))


def settle(folder: Path, *, moved_alone: bool) -> None:
    """Let its paths count from here, once all are found. One that `moved_alone` takes nothing nearby."""
    setup = read_setup(folder, moved_alone=moved_alone)
    paths = (setup.labels, setup.table.patient_table, *setup.slides)
    if all(path is None or os.path.lexists(path) for path in paths):
        with suppress(StoreError):  # a backup may be read-only
            write_setup(folder, setup)


def portable_path(path: Path, folder: Path) -> str:
    """Relative to the folder, unless the two share no more than a drive."""
    path = path.absolute().parent.resolve() / path.name
    with suppress(ValueError):
        if os.path.commonpath([path, folder]) != folder.anchor:
            return Path(os.path.relpath(path, folder)).as_posix()
    return str(path)


def _stored(path: Path) -> _File:
    try:
        return _File.model_validate(_document(path).unwrap())
    except ValidationError as error:
        fault = error.errors()[0]
        if fault["loc"][0] == "format":
            raise StoreError(f"{path} is from a newer napari-emmil. Upgrade napari-emmil.") from None
        raise StoreError(f"In {path}, '{fault['loc'][0]}' is wrong: {fault['msg']}. Correct it.") from None


def _document(path: Path) -> tomlkit.TOMLDocument:
    try:
        return tomlkit.parse(path.read_text("utf-8-sig", "surrogateescape"))
    except OSError as error:
        raise StoreError(
            f"{path} cannot be read: {error.strerror}. Check its drive and permissions."
        ) from None
    except tomlkit.exceptions.TOMLKitError as error:
        raise StoreError(
            f"{path} is not valid TOML: {error}. Correct it; in paths, write / for \\."
        ) from None


def _fill(table: Any, values: Mapping[str, Any], depth: int = 0) -> None:
    for key in set(table) - set(values):
        del table[key]
    for key, value in values.items():
        if isinstance(value, dict) and depth == 0:
            _fill(table.setdefault(key, tomlkit.table()), value, 1)
        elif (
            key not in table or table[key] != value or (isinstance(value, dict) and [*table[key]] != [*value])
        ):
            table[key] = value


def _absolute(path: PathLike) -> Path:
    """A link keeps its own name, by which a table may know it."""
    path = Path(path).absolute()
    if path.name == "..":
        return path.resolve()
    return path.parent.resolve() / path.name if ".." in path.parts else path
