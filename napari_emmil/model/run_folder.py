"""The folder of a training in progress. The same command goes on from whatever a killed one left there."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from napari_emmil.errors import StoreError
from napari_emmil.features.encoders import ENCODER_FOLDER
from napari_emmil.frames import is_frame
from napari_emmil.model.run import INDEX, RUN_FILES
from napari_emmil.store.files import writing
from napari_emmil.store.locked_folder import locked

_UNFINISHED = "unfinished"


@dataclass(frozen=True)
class RunFolder:
    out: Path

    @property
    def staging(self) -> Path:
        """Where the run is written. Moving it into `out` needs no space, so a full disk spoils nothing."""
        return self.out / _UNFINISHED / "run"

    def checkpoint(self, request: str) -> Path:
        return self.out / _UNFINISHED / f"{request}.safetensors"

    def publish(self) -> None:
        """The index goes first and comes last, so `out` is never a mixture that opens."""
        with writing(self.out):
            for name in (INDEX, *RUN_FILES):
                (self.out / name).unlink(missing_ok=True)
            for table in filter(is_frame, list(self.out.iterdir())):
                table.unlink()
            shutil.rmtree(self.out / ENCODER_FOLDER, ignore_errors=True)
            for path in sorted(self.staging.iterdir(), key=lambda path: path.name == INDEX):
                path.replace(self.out / path.name)


def require_free(out: Path, overwrite: bool) -> None:
    """Refuse a folder that holds a run, unless asked to replace it, or that holds anything else."""
    if (out / INDEX).exists():
        if not overwrite:
            raise StoreError(f"{out} already holds another run. Choose a new folder, or add --overwrite.")
    elif out.exists() and not RunFolder(out).staging.exists():
        with writing(out):
            if any(path.name != _UNFINISHED and not path.name.startswith(".") for path in out.iterdir()):
                raise StoreError(f"{out} holds other files. Choose a new or empty folder for the run.")


@contextmanager
def writing_run(out: Path, overwrite: bool) -> Iterator[RunFolder]:
    """Hold `out` for one training. Its traces are removed once the block ends without an error."""
    require_free(out, overwrite)
    with locked(out, _UNFINISHED, "training"):
        for leftover in RunFolder(out).staging.glob("*"):
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
        yield RunFolder(out)
    tidy(out)


def tidy(out: Path) -> None:
    shutil.rmtree(out / _UNFINISHED, ignore_errors=True)
