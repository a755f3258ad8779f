"""A run: a self-contained folder that never changes once it is finished. docs/formats.md has the layout."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from napari_emmil.arrays import Arrays, Floats, Ints, Mask
from napari_emmil.errors import EmmilError, StoreError
from napari_emmil.features.encoders import ENCODER_FOLDER, LOCAL_ENCODER, CnnRef, EncoderRef, NetworkRef
from napari_emmil.mil.thresholds import PERCENTILES, SIGMAS
from napari_emmil.model.record import Model, Training, TrainingSlide
from napari_emmil.store.files import arrays_to_bytes, prefixed, read_arrays, write_bytes

FORMAT_VERSION = 2
INDEX = "run.json"
_MODEL, _WEIGHTS, _TRAINING, _ROUNDS = (
    "model.json",
    "weights.safetensors",
    "training.json",
    "rounds.safetensors",
)
RUN_FILES = (_MODEL, _WEIGHTS, _TRAINING, _ROUNDS)
CNN = "cnn/"
CLASS_SCORES = "class_scores"
"""In the weights: held-out smoothed scores as (classes, SIGMAS, PERCENTILES)."""


class _Version(BaseModel):
    format: Literal["napari-emmil run"]
    version: int


class _Index(_Version):
    sha256: dict[str, str]


@dataclass(frozen=True, eq=False)
class SlideRounds:
    """EM on the sampled cells of one training slide, as one fold model that trained on it saw them."""

    cells: Ints
    maps: Floats
    """(rounds, n) P(the slide's label) after each M step, not smoothed. No rounds for a held-out slide."""
    kept: Mask
    """(rounds, n) what each M step trained on."""
    probabilities: Floats
    """(n, patch classes) from the final model; out of fold where the slide was held out."""
    descriptors: Floats
    """(n, d) appearance, comparable with `SlideResult.descriptors`."""
    typical: Mask
    """(n,) those that stand for the slide: neither ruled out, nor here only for a mark."""

    @classmethod
    def of(cls, arrays: Arrays) -> "SlideRounds":
        usual: Arrays = {"typical": np.ones(len(arrays["cells"]), bool)}
        return cls(**usual | arrays)


class Run:
    """A finished run. Opening it checks every file, executes nothing and reads only its own folder."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).absolute()
        if not (self.folder / INDEX).exists():
            raise StoreError(
                f"{folder} is not a finished run: it has no {INDEX}. Choose the folder that training wrote; "
                "if that training was interrupted, repeat its command to finish it."
            )
        version = self._parse(_Version, INDEX).version
        if version > FORMAT_VERSION:
            raise StoreError(
                f"The run {folder} has format {version}, and this napari-emmil reads up to {FORMAT_VERSION}. "
                "Upgrade napari-emmil."
            )
        checksums = self._parse(_Index, INDEX).sha256
        if set(checksums) not in ({_MODEL, _WEIGHTS}, set(RUN_FILES)):
            raise self._damaged(INDEX, "does not list a run's files")
        for name, checksum in checksums.items():
            with self._own_file(name).open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != checksum:
                    raise self._damaged(name, "does not match its checksum")
        self.model = self._parse(Model, _MODEL)
        self.training = self._parse(Training, _TRAINING) if _TRAINING in checksums else None
        """None in a copy made by `emmil share`."""

    @staticmethod
    def open(run: "Run | str | os.PathLike[str]") -> "Run":
        return run if isinstance(run, Run) else Run(run)

    @staticmethod
    def is_in(folder: Path) -> bool:
        return (folder / INDEX).exists()

    @property
    def encoder_folder(self) -> Path | None:
        """The run's own copy of its encoder, if it has one."""
        folder = self.folder / ENCODER_FOLDER
        if folder.is_symlink() or any(path.is_symlink() for path in folder.glob("*")):
            raise self._damaged(ENCODER_FOLDER, "holds a link to somewhere else")
        return folder if folder.is_dir() else None

    def weights(self, prefix: str = "") -> Arrays:
        return read_arrays(self.folder / _WEIGHTS, prefix)[0]

    def class_threshold(self, label: int, p2: float, sigma: float) -> float:
        """The class-level threshold from held-out slides; interpolated between the stored P2 and σ."""
        by_sigma = [np.interp(p2, PERCENTILES, scores) for scores in self._class_scores[label]]
        return float(np.interp(sigma, SIGMAS, by_sigma))

    def training_slide(self, slide_id: str) -> TrainingSlide | None:
        return self._training_slides.get(slide_id)

    def trained_mpp(self, slide_id: str) -> float | None:
        """The scale that was given for a training slide."""
        return slide.mpp if (slide := self.training_slide(slide_id)) else None

    def rounds(self, slide_id: str) -> SlideRounds | None:
        if (slide := self.training_slide(slide_id)) is None:
            return None
        return SlideRounds.of(read_arrays(self.folder / _ROUNDS, f"{slide.slide_id}/")[0])

    def all_rounds(self) -> dict[str, SlideRounds]:
        """`rounds` of every training slide by its id, in one pass over the file."""
        fields: dict[str, Arrays] = {}
        for name, array in (read_arrays(self.folder / _ROUNDS)[0] if self.training else {}).items():
            slide_id, field = name.split("/")
            fields.setdefault(slide_id, {})[field] = array
        return {slide_id: SlideRounds.of(arrays) for slide_id, arrays in fields.items()}

    @cached_property
    def _class_scores(self) -> Floats:
        return self.weights(CLASS_SCORES)[""]

    @cached_property
    def _training_slides(self) -> dict[str, TrainingSlide]:
        slides = self.training.slides if self.training else ()
        return {key: slide for slide in slides for key in (slide.slide_id, slide.features_id) if key}

    def _own_file(self, name: str) -> Path:
        path = self.folder / name
        if path.is_symlink():
            raise self._damaged(name, "is a link to somewhere else")
        if not path.is_file() or not os.access(path, os.R_OK):
            raise self._damaged(name, "is missing or cannot be read")
        return path

    def _parse[Parsed: BaseModel](self, kind: type[Parsed], name: str) -> Parsed:
        try:
            return kind.model_validate_json(self._own_file(name).read_bytes())
        except ValidationError as error:
            raise self._damaged(name, f"is not valid ({error.errors()[0]['msg']})") from None

    def _damaged(self, name: str, cause: str) -> StoreError:
        return StoreError(f"The run {self.folder} is damaged: {name} {cause}. Copy it again, or retrain.")


def network_of(run: Run, encoder_folder: Path | None = None) -> NetworkRef:
    """The run's own CNNs, or its encoder. `encoder_folder` supplies one that cannot be downloaded."""
    model = run.model
    if model.encoder_checksum is None:
        return CnnRef.of(run.weights(CNN), len(model.patch_classes), model.int8)
    folder = encoder_folder or run.encoder_folder
    if folder is None and model.settings.encoder == LOCAL_ENCODER:
        raise EmmilError(
            f"The run {run.folder} was trained with an encoder that cannot be downloaded (SHA-256 "
            f"{model.encoder_checksum}). Get its folder from whoever made the run, and give it as --encoder "
            f"or copy it to {run.folder / ENCODER_FOLDER}."
        )
    return EncoderRef(model.settings.encoder, model.encoder_checksum, folder, model.preprocessing, model.int8)


def write_run(
    folder: Path,
    model: Model,
    weights: Arrays,
    origin: tuple[Training, dict[str, SlideRounds]] | None,
) -> None:
    """Write the files into a folder that holds no run yet. The index comes last and marks it finished."""
    files = {_MODEL: model.model_dump_json(indent=1).encode(), _WEIGHTS: arrays_to_bytes(weights)}
    if origin:
        training, rounds = origin
        arrays: Arrays = {}
        for slide_id, replay in rounds.items():
            arrays |= prefixed(f"{slide_id}/", vars(replay))
        files |= {_TRAINING: training.model_dump_json(indent=1).encode(), _ROUNDS: arrays_to_bytes(arrays)}
    for name, content in files.items():
        write_bytes(folder / name, content)
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    index = _Index(format="napari-emmil run", version=FORMAT_VERSION, sha256=checksums)
    write_bytes(folder / INDEX, index.model_dump_json(indent=1).encode())
