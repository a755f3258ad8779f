"""Which file a name in a table means."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PureWindowsPath

from napari_emmil.cohort.sheets import StoredNumber
from napari_emmil.slides.files import SLIDE_SUFFIXES
from napari_emmil.text import listing, text_key, tidy

_Parts = tuple[str, ...]
_SLIDE_SUFFIX = re.compile(rf"(\.ome)?({'|'.join(map(re.escape, SLIDE_SUFFIXES))})$", re.IGNORECASE)
_NUMBER = re.compile(r"\d+(\.\d+)?(e[+-]?\d+)?")
# P1 starts P1_HE and P1A, but not P10.
_ID_END = re.compile(r"(?=[\W_]|$)|(?<=\d)(?=\D)")


class SlideNames:
    """An index of files by every name that a table may give them: with or without folders and extension."""

    def __init__(self, paths: Sequence[Path], folder: Path | None = None) -> None:
        self._paths = paths
        self._folder = folder
        self._by_path: dict[_Parts, list[Path]] = defaultdict(list)  # from the folder down
        self._by_tail: dict[_Parts, list[Path]] = defaultdict(list)
        depth = len(folder.absolute().parts) if folder else 0
        for path in paths:
            whole = _parts(str(absolute := path.absolute()))
            inside = len(absolute.parts) - depth if folder else 1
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
        found = self._lookup(parts, absolute) or [
            # Features are named after a slide, with or without its extension.
            path
            for path in self._lookup((*parts[:-1], _SLIDE_SUFFIX.sub("", parts[-1])), absolute)
            if not _SLIDE_SUFFIX.search(path.name) and not _SLIDE_SUFFIX.search(path.stem)
        ]
        if len(found) > 1:
            typed = tidy(re.split(r"[/\\]", name)[-1])
            return [path for path in found if typed in (tidy(path.name), tidy(path.stem))] or found
        return found

    def starting_with(self, prefix: str) -> Sequence[Path]:
        """The files whose names start with that whole id."""
        return self._by_prefix.get(text_key(prefix), [])

    def explain(self, name: str, found: Sequence[Path]) -> str:
        """Why `find` gave no file, or several, and what to do."""
        if found:
            return f"'{name}' could be any of {self.describe(found)}. Add its folder or extension."
        stem = _SLIDE_SUFFIX.sub("", "".join(_parts(name)[-1:]))
        missing = f"No slide file is named '{name}'" + (f" in {self._folder}." if self._folder else ".")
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
        return listing(paths, lambda path: os.path.relpath(path, self._folder) if self._folder else path)

    def _lookup(self, parts: _Parts, absolute: bool) -> list[Path]:
        if found := self._by_path.get(parts) or self._by_tail.get(parts):
            return found
        # A path from another computer ends in the path inside the folder. With no folder to go by,
        # site-b/a.svs must not be taken for site-a/a.svs.
        ends = (self._by_path.get(parts[start:]) for start in range(1, len(parts)))
        return next(filter(None, ends), []) if self._folder or absolute else []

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
            name = text_key(path.name)
            for end in _ID_END.finditer(name, 1):
                index[name[: end.start()]].append(path)
        return index


def _parts(name: str) -> _Parts:
    parts = map(str.strip, re.split(r"[/\\]", text_key(name)))
    return tuple(part for part in parts if part not in ("", ".", ".."))


def _aliases(path: Path, parts: _Parts) -> set[_Parts]:
    *folders, name = parts
    if not _SLIDE_SUFFIX.search(name) and path.is_dir():  # a DICOM slide, which each of its files names too
        return {parts, *((*parts, text_key(file.name)) for file in path.glob("*"))}
    stem = name.rpartition(".")[0] or name
    return {
        (*folders, alias) for alias in (name, stem, _SLIDE_SUFFIX.sub("", name), _SLIDE_SUFFIX.sub("", stem))
    }
