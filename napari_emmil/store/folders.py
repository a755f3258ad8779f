"""Where the product keeps what is not part of a run."""

import os
import stat
from contextlib import suppress
from pathlib import Path

import platformdirs

_NAME = "napari-emmil"


def cache_folder() -> Path:
    """What can be computed again."""
    return Path(os.environ.get("EMMIL_CACHE") or platformdirs.user_cache_dir(_NAME, False)).absolute()


def data_folder() -> Path:
    """The window's preferences, and where this user's studies and outputs are."""
    return Path(os.environ.get("EMMIL_DATA") or platformdirs.user_data_dir(_NAME, False)).absolute()


def make_private(folder: Path) -> None:
    """Make a folder of ours that other users cannot enter. If that fails, writing in it will say why."""
    with suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    restrict(folder)


def restrict(path: Path) -> None:
    """Close a file or a folder to other users, if it is there and this user may."""
    with suppress(OSError):
        if (mode := stat.S_IMODE(path.stat().st_mode)) & 0o077:
            path.chmod(mode & ~0o077)
