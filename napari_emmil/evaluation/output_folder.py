"""The folder of an evaluation. It keeps each finished fold, so the same command resumes or scores anew."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from napari_emmil.errors import StoreError
from napari_emmil.evaluation.folds import FoldResult
from napari_emmil.evaluation.record import FOLDS_FOLDER, RECORD, Evaluation, read_evaluation
from napari_emmil.evaluation.report.files import FILES, write_evaluation
from napari_emmil.store.files import write_bytes, writing
from napari_emmil.store.locked_folder import locked
from napari_emmil.study.ledger import note_output
from napari_emmil.text import listing


@dataclass(frozen=True)
class Output:
    folder: Path
    request: str

    def finished_fold(self, number: int) -> FoldResult | None:
        """Not one in which a slide failed, because its drive may be back."""
        with suppress(OSError, ValidationError):
            fold = FoldResult.model_validate_json(self._path(f"{number + 1}.json").read_bytes())
            return None if any(each.failed for each in fold.predictions.values()) else fold
        return None

    def keep_fold(self, number: int, fold: FoldResult) -> None:
        write_bytes(self._path(f"{number + 1}.json"), fold.model_dump_json().encode())

    def checkpoint(self, key: str) -> Path:
        return self._path(f"{key}.safetensors")

    def publish(self, evaluation: Evaluation, tables: Mapping[str, Sequence[Mapping[str, object]]]) -> None:
        write_evaluation(self.folder, evaluation, tables)
        with writing(self.folder):
            for path in (self.folder / FOLDS_FOLDER).glob("*-*.*"):
                if not path.match(f"{self.request}-*.json"):
                    path.unlink()

    def _path(self, name: str) -> Path:
        return self.folder / FOLDS_FOLDER / f"{self.request}-{name}"


def resumes(request: str, folder: Path) -> bool:
    """Whether the folder holds that very evaluation, or an unfinished one."""
    with suppress(StoreError):
        return not (folder / RECORD).exists() or read_evaluation(folder).request == request
    return False


@contextmanager
def claim(folder: Path, request: str, overwrite: bool, inputs: Sequence[Path | None]) -> Iterator[Output]:
    """Hold the folder for one evaluation. No file is replaced that an evaluation did not write."""
    with writing(folder):
        present = [path for name in FILES if (path := folder / name).exists()]
        ours = (folder / FOLDS_FOLDER).is_dir()
        if foreign := [p.name for p in present if not ours or any(i and p.samefile(i) for i in inputs)]:
            raise StoreError(f"Evaluating would replace {listing(foreign)} in {folder}. Choose a new folder.")
    earlier = read_evaluation(folder).request if (folder / RECORD).exists() and not overwrite else request
    if earlier != request:
        raise StoreError(
            f"{folder} already holds another evaluation. Choose a new folder, or add --overwrite."
        )
    with locked(folder, FOLDS_FOLDER, "evaluation"):
        note_output(folder)
        yield Output(folder, request)
