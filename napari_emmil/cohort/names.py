"""Which file a name in a table means."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PureWindowsPath

from napari_emmil.cohort.numbers import StoredNumber
from napari_emmil.slides.files import SLIDE_SUFFIXES, distinct_names
from napari_emmil.slides.formats.kinds import UNREAD_FORMATS
from napari_emmil.text import folded, listing, text_key, tidy

_Parts = tuple[str, ...]
_SLIDE_SUFFIX = re.compile(rf"(\.ome)?({'|'.join(map(re.escape, SLIDE_SUFFIXES))})$", re.IGNORECASE)
_FEATURE_SUFFIX = re.compile(r"\.(h5|hdf5|pt|pth|npy|emmil)$", re.IGNORECASE)
_PREVIEW_SUFFIXES = (".jpg", ".jpeg", ".png")
_NUMBER = re.compile(r"\d+(\.\d+)?(e[+-]?\d+)?")
# P1 starts P1_HE and P1A, but not P10.
_ID_END = re.compile(r"(?=[\W_]|$)|(?<=\d)(?=\D)")


class SlideNames:
    """An index of files by every name that a table may give them: with or without folders and extension."""

    def __init__(self, paths: Sequence[Path], folders: Sequence[Path] = ()) -> None:
        self._paths = paths = _without_exported(paths)
        self._folders = dict(
            zip(folders, distinct_names(folders) if len(folders) > 1 else [""], strict=False)
        )
        self._by_path: dict[_Parts, list[Path]] = defaultdict(list)  # from their folder down
        self._by_tail: dict[_Parts, list[Path]] = defaultdict(list)
        for path in paths:
            whole = _parts(str(path.absolute()))
            folder = self._folder_of(path)
            inside = len(path.parts) - len(folder.parts) if folder else 1
            for parts in _aliases(path, whole):
                self._by_path[parts[len(whole) - inside :]].append(path)
                for start in range(len(parts)):
                    self._by_tail[parts[start:]].append(path)

    def find(self, name: str) -> Sequence[Path]:
        """The files that the name could mean. More than one is an ambiguity, for the caller to report."""
        parts = _parts(name)
        if not parts:
            return []
        if isinstance(name, StoredNumber) and (same := self._by_number.get(float(name))):
            return same
        absolute = len(parts) > 1 and bool(PureWindowsPath(name).anchor)

        def named(last: str) -> list[Path]:
            return self._lookup((*parts[:-1], last), absolute)

        # Features are named after a slide, with or without its extension, and tables name either.
        slide = _FEATURE_SUFFIX.sub("", parts[-1])
        found = (
            named(parts[-1])
            or named(slide)
            or named(text_key(slide))
            or [
                path
                for path in named(_SLIDE_SUFFIX.sub("", slide))
                if not _SLIDE_SUFFIX.search(path.name) and not _SLIDE_SUFFIX.search(path.stem)
            ]
        )
        if len(found) > 1:
            typed = tidy(re.split(r"[/\\]", name)[-1])
            return [path for path in found if typed in (tidy(path.name), tidy(path.stem))] or found
        return found

    def starting_with(self, prefix: str) -> Sequence[Path]:
        """The files whose names start with that whole id."""
        key = _FEATURE_SUFFIX.sub("", folded(prefix))
        if found := self._by_prefix.get(key):
            return found
        whole = text_key(key)  # 7.0 is 7, but not 7.1
        return [p for p in self._by_prefix.get(whole, []) if not re.match(r"\.\d", p.name[len(whole) :])]

    def same_number(self, prefix: str) -> Sequence[Path]:
        """The files that start with the id's number, spelt in any way."""
        return self._by_first_number.get(float(prefix), []) if _NUMBER.fullmatch(prefix.lower()) else []

    def explain(self, name: str, found: Sequence[Path]) -> str:
        """Why `find` gave no file, or several, and what to do."""
        if found:
            return f"'{name}' could be any of {self.describe(found)}. Add its folder or extension."
        stem = _SLIDE_SUFFIX.sub("", _FEATURE_SUFFIX.sub("", "".join(_parts(name)[-1:])))
        missing = f"No slide file is named '{name}'" + (
            f" in {listing(self._folders)}." if self._folders else "."
        )
        number = stem.replace(",", ".")
        if (stem,) not in self._by_tail and _NUMBER.fullmatch(number) and float(number) in self._by_number:
            alike = self.describe(self._by_number[float(number)])
            return f"{missing} A spreadsheet may have made a number of {alike}: type it as text."
        if near := self._by_tail.get((stem,)):
            return f"{missing} If you mean {self.describe(near)}, correct the name."
        if near := self._by_prefix.get(stem):
            return f"{missing} To match names that start with it ({self.describe(near)}), use --match-prefix."
        return f"{missing} Correct the name, add the file or delete the row."

    def describe(self, paths: Sequence[Path]) -> str:
        def shown(path: Path) -> Path:
            folder = self._folder_of(path)
            return Path(self._folders[folder], os.path.relpath(path, folder)) if folder else path

        return listing(paths, shown)

    def _folder_of(self, path: Path) -> Path | None:
        return next((f for f in self._folders if path.parts[: len(f.parts)] == f.parts), None)

    def _lookup(self, parts: _Parts, absolute: bool) -> list[Path]:
        several = len(self._folders) > 1
        if found := self._by_path.get(parts):
            # No folder comes before another, however deep in it a namesake lies.
            own = set(map(self._folder_of, found))
            return found + [p for p in self._by_tail.get(parts, []) if self._folder_of(p) not in own]
        if found := self._by_tail.get(parts):
            return found
        # A path from another computer ends in the path inside the folder. With no folder to go by, or
        # with both among the folders, site-b/a.svs must not be taken for site-a/a.svs.
        if not (self._folders or absolute):
            return []
        for start in range(1, len(parts)):
            if found := self._by_path.get(parts[start:]):
                before = f"/{'/'.join(parts[:start])}"
                meant = [f for f, name in self._folders.items() if before.endswith(f"/{folded(name)}")]
                return [p for p in found if self._folder_of(p) in meant] if several and meant else found
        return []

    @cached_property
    def _by_first_number(self) -> dict[float, list[Path]]:
        index = defaultdict(list)
        for path in self._paths:
            if digits := re.match(r"[0-9]+", path.name):
                index[float(digits[0])].append(path)
        return index

    @cached_property
    def _by_number(self) -> dict[float, list[Path]]:
        index = defaultdict(list)
        for path in self._paths:
            if _NUMBER.fullmatch(stem := _SLIDE_SUFFIX.sub("", path.stem).lower()):
                index[float(stem)].append(path)
        return index

    @cached_property
    def _by_prefix(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in self._paths:
            name = folded(path.name)
            for end in _ID_END.finditer(name, 1):
                index[name[: end.start()]].append(path)
        return index


def is_file_name(cell: str) -> bool:
    """Whether it ends like a slide or like its features."""
    return bool(_SLIDE_SUFFIX.search(cell) or _FEATURE_SUFFIX.search(cell))


def _without_exported(paths: Sequence[Path]) -> Sequence[Path]:
    """A slide in a format that cannot be read yields its name to the copy that was exported beside it."""

    def bare(path: Path) -> tuple[Path, str]:
        return path.parent, _SLIDE_SUFFIX.sub("", path.name)

    if not (unread := {path for path in paths if path.suffix.lower() in UNREAD_FORMATS}):
        return paths
    exported = {bare(p) for p in paths if p not in unread and p.suffix.lower() not in _PREVIEW_SUFFIXES}
    return [path for path in paths if path not in unread or bare(path) not in exported]


def _parts(name: str) -> _Parts:
    parts = map(str.strip, re.split(r"[/\\]", folded(name)))
    return tuple(part for part in parts if part not in ("", ".", ".."))


def _aliases(path: Path, parts: _Parts) -> set[_Parts]:
    *folders, name = parts
    if not _SLIDE_SUFFIX.search(name) and path.is_dir():  # a DICOM slide, which each of its files names too
        return {parts, *((*parts, folded(file.name)) for file in path.glob("*"))}
    stem = name.rpartition(".")[0] or name
    return {
        (*folders, alias) for alias in (name, stem, _SLIDE_SUFFIX.sub("", name), _SLIDE_SUFFIX.sub("", stem))
    }
