"""Where a new run goes, unless the user says."""

import re
from itertools import count
from pathlib import Path

from napari_emmil.errors import StoreError
from napari_emmil.model.run_folder import require_free


def suggest_output(labels: Path, slides: Path) -> Path:
    """Beside the table, unless that is among the slides."""
    parent = Path.home() / "emmil-models" if labels.is_relative_to(slides) else labels.parent
    path = parent / f"{labels.stem}-model"
    return path if _is_free(path) else free_folder(path)


def free_folder(beside: Path) -> Path:
    """run-2 for run, run-3 for run-2. The folder of a stopped training is free, so that it is resumed."""
    stem = re.sub(r"-\d{1,2}$", "", beside.name)
    return next(path for number in count(2) if _is_free(path := beside.with_name(f"{stem}-{number}")))


def _is_free(path: Path) -> bool:
    try:
        require_free(path, overwrite=False)
    except StoreError:
        return False
    return True
