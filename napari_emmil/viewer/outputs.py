"""Where a new run goes, unless the user says."""

import re
from itertools import count
from pathlib import Path

from napari_emmil.store.runs import INDEX


def suggest_output(labels: Path, slides: Path, kind: str = "model", finished: str = INDEX) -> Path:
    """Beside the table, unless that is among the slides. A `finished` folder has that file."""
    parent = Path.home() / "emmil-models" if labels.is_relative_to(slides) else labels.parent
    path = parent / f"{labels.stem}-{kind}"
    return free_folder(path) if (path / finished).exists() else path  # interrupted work is taken up again


def free_folder(beside: Path) -> Path:
    """A sibling that does not exist yet: run-2 for run, run-3 for run-2."""
    stem = re.sub(r"-\d{1,2}$", "", beside.name)
    return next(path for number in count(2) if not (path := beside.with_name(f"{stem}-{number}")).exists())
