"""The content and the last place of each slide of a study's table, by which a moved one is found again."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from napari_emmil.errors import StoreError
from napari_emmil.slides.ref import SlideRef
from napari_emmil.store.files import write_bytes
from napari_emmil.store.records import HexId, Record
from napari_emmil.study.setup import portable_path

_FILE = "slides.json"


class _Seen(Record):
    name: str
    patient: str
    path: str


_SLIDES = TypeAdapter(dict[HexId, _Seen])


@dataclass(frozen=True)
class SlideIndex:
    """Checking the table makes it again, so it is no loss if it cannot be read or written."""

    folder: Path | None

    def names(self) -> dict[str, str]:
        """By slide id."""
        return {slide_id: seen.name for slide_id, seen in self._read().items()}

    def patients(self) -> dict[str, str]:
        return {slide_id: seen.patient for slide_id, seen in self._read().items()}

    def paths(self, home: Path | None = None) -> dict[str, Path]:
        """As seen from the study's folder, or from an earlier `home` of it."""
        base = home or self.folder or ""
        return {key: Path(os.path.normpath(Path(base, seen.path))) for key, seen in self._read().items()}

    def is_left_at(self, home: Path) -> bool:
        """Whether its slides are at that earlier place of the study, and others stand in for them here."""
        here = self.paths()
        pairs = [
            (here[each], there)
            for each, there in self.paths(home).items()
            if there != here[each] and there.exists()
        ]
        return any(new.parent.exists() for new, _ in pairs) and not any(
            new.exists() and new.stat().st_size == old.stat().st_size for new, old in pairs
        )

    def update(self, slides: Iterable[tuple[SlideRef, str]]) -> None:
        """With these slides and their patients. One that has lost its name to another is dropped."""
        if self.folder:
            found = {
                slide.slide_id: _Seen(
                    name=slide.name, patient=patient, path=portable_path(slide.shown, self.folder)
                )
                for slide, patient in slides
            }
            known, names = self._read(), {seen.name for seen in found.values()}
            slides_now = {key: seen for key, seen in known.items() if seen.name not in names} | found
            if slides_now != known:
                with suppress(StoreError, ValueError):
                    self._write(slides_now)

    def forget(self, slide_ids: Collection[str]) -> None:
        if (known := self._read()).keys() & slide_ids:
            self._write({key: seen for key, seen in known.items() if key not in slide_ids})

    def _read(self) -> dict[str, _Seen]:
        with suppress(OSError, ValueError):
            if self.folder:
                return _SLIDES.validate_json((self.folder / _FILE).read_bytes())
        return {}

    def _write(self, slides: dict[str, _Seen]) -> None:
        assert self.folder
        write_bytes(self.folder / _FILE, _SLIDES.dump_json(slides, indent=1), private=True)
