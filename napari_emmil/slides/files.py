"""Which files are slides, what identifies each, and what to call it."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

SLIDE_SUFFIXES = (
    *(".svs", ".tif", ".tiff", ".btf", ".tf8", ".tf2", ".qptiff", ".ndpi", ".vms", ".vmu", ".scn", ".mrxs"),
    *(".svslide", ".bif", ".czi", ".avs", ".dcm", ".png", ".jpg", ".jpeg"),
)


def find_slides(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix.lower() in SLIDE_SUFFIXES)


def expand_slides(paths: Iterable[Path]) -> list[Path]:
    return [slide for path in paths for slide in (find_slides(path) if path.is_dir() else [path])]


def slide_id(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.sha256(file.read(1 << 24)).hexdigest()[:32]


def distinct_names(paths: Sequence[Path]) -> list[str]:
    """Each path's file name or, where names collide, the shortest tail of it that tells them apart."""
    parts = [Path(os.path.abspath(path)).parts[1:] for path in paths]  # noqa: PTH100 (links keep their names)
    tails = Counter(whole[start:] for whole in set(parts) for start in range(len(whole)))
    return [
        "/".join(next((whole[-n:] for n in range(1, len(whole)) if tails[whole[-n:]] == 1), whole))
        for whole in parts
    ]
