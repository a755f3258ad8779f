"""Where the product keeps what is not part of a run."""

import os
from pathlib import Path

import platformdirs

_NAME = "napari-emmil"


def cache_folder() -> Path:
    """What can be computed again."""
    return Path(os.environ.get("EMMIL_CACHE") or platformdirs.user_cache_dir(_NAME, False)).absolute()


def data_folder() -> Path:
    """What people entered: reviews, above all."""
    return Path(os.environ.get("EMMIL_DATA") or platformdirs.user_data_dir(_NAME, False)).absolute()
