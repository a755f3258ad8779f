"""Picklable names for the networks that read patches. A process keeps the last one that it loaded."""

from __future__ import annotations

import hashlib
import shutil
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING

import numpy as np

from napari_emmil.arrays import Arrays
from napari_emmil.errors import EmmilError
from napari_emmil.nets.preprocessing import Preprocessing
from napari_emmil.slides.geometry import PatchGeometry
from napari_emmil.store.files import replacing

if TYPE_CHECKING:  # PyTorch takes over a second to import, and timm longer
    from napari_emmil.nets.batches import PatchNetwork
    from napari_emmil.nets.device import Device

_ENCODER_FILES = ("config.json", "preprocessor_config.json", "model.safetensors", "pytorch_model.bin")
ENCODER_FOLDER = "encoder"
LOCAL_ENCODER = "local"
"""What a run calls an encoder that came from a folder. The run holds a copy of it, never its path."""


@dataclass(frozen=True)
class EncoderRef:
    name: str
    checksum: str
    folder: Path | None
    """Where its files are, for one that is not downloaded by name."""
    preprocessing: Preprocessing | None = None
    """None where only the checksum was stored, which then tells it."""
    int8: bool = False
    """Whether a device may run it in int8."""

    dtype = np.float16

    def build(self, geometry: PatchGeometry, device: Device) -> list[PatchNetwork]:
        from napari_emmil.nets.encoders.hub import is_published
        from napari_emmil.nets.encoders.load import load_encoder

        if self.folder is None and not is_published(self.name):  # a run's word for it is never a path
            raise EmmilError(
                f"The run's encoder {self.name} cannot be downloaded. Upgrade timm, or get the encoder's "
                "folder from whoever made the run, and give it as --encoder."
            )

        encoder = load_encoder(
            self.name,
            geometry.size,
            device,
            checksum=self.checksum,
            preprocessing=self.preprocessing,
            weights_folder=self.folder,
        )
        return [encoder.network] * len(geometry.mpp)


@dataclass(frozen=True)
class CnnRef:
    weights: Arrays = field(compare=False, repr=False)
    classes: int
    checksum: str
    int8: bool

    dtype = np.float32  # its first columns are probabilities, which float16 would round to 1

    @classmethod
    def of(cls, weights: Arrays, classes: int, int8: bool) -> CnnRef:
        return cls(weights, classes, checksum_of(weights), int8)

    def build(self, geometry: PatchGeometry, device: Device) -> list[PatchNetwork]:
        from napari_emmil.nets.training.pixel_learner import cnn_scorers

        return list(cnn_scorers(self.weights, geometry, self.classes, device))


@dataclass(frozen=True)
class MorphologyRef:
    """The hand-made features of the baseline NM-LBP. Nuclei are measured at the fine scale alone."""

    checksum = "nm-lbp-1"  # a new number whenever slides/morphology.py would give other values
    int8 = False
    dtype = np.float32

    def build(self, geometry: PatchGeometry, device: Device) -> list[PatchNetwork]:
        from napari_emmil.slides.morphology import describe  # scikit-image is slow to import

        fine = partial(describe, nuclei_at=geometry.mpp[0])
        return [fine, describe] if len(geometry.mpp) > 1 else [fine]


NetworkRef = EncoderRef | CnnRef | MorphologyRef

_loaded: dict[tuple[str, PatchGeometry, Device], list[PatchNetwork]] = {}
_loading = Lock()


def load_networks(network: NetworkRef, geometry: PatchGeometry, device: Device) -> list[PatchNetwork]:
    """One for each scale."""
    device = device if network.int8 else replace(device, int8=False)
    key = (network.checksum, geometry, device)
    with _loading:
        if key not in _loaded:
            _loaded.clear()
            _loaded[key] = network.build(geometry, device)
        return _loaded[key]


def keep_networks(
    checksum: str, geometry: PatchGeometry, device: Device, networks: list[PatchNetwork]
) -> None:
    """Spare `load_networks` the loading of these."""
    with _loading:
        _loaded.clear()
        _loaded[checksum, geometry, device] = networks


def copy_encoder(source: Path, target: Path) -> None:
    for name in _ENCODER_FILES:
        if (source / name).is_file():
            with replacing(target / name) as copy:
                shutil.copyfile(source / name, copy)


def checksum_of(weights: Arrays) -> str:
    checksum = hashlib.sha256()
    for name in sorted(weights):
        checksum.update(np.ascontiguousarray(weights[name]).data)
    return checksum.hexdigest()
