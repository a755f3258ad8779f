"""What a cohort needs to know about its files, be they slides or features computed from slides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from napari_emmil.slides.files import find_slides, slide_id
from napari_emmil.slides.geometry import Spacing
from napari_emmil.slides.slide import open_slide


@dataclass(frozen=True)
class Probe:
    slide_id: str
    spacing: Spacing | None
    scanner: str


@dataclass(frozen=True)
class Source:
    """`find` lists a folder's files. `probe` opens one, from any thread, or raises an `EmmilError`."""

    find: Callable[[Path], Sequence[Path]]
    probe: Callable[[Path], Probe]


def _probe_slide(path: Path) -> Probe:
    with open_slide(path) as slide:
        return Probe(slide_id(path), slide.spacing, slide.scanner)


SLIDE_FILES = Source(find_slides, _probe_slide)
