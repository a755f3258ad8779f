"""The two presets. Everything in which their trainings differ is here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from napari_emmil.arrays import Arrays, Floats, Ints
from napari_emmil.features.encoders import CnnRef, EncoderRef, NetworkRef
from napari_emmil.mil.bags import Learner
from napari_emmil.mil.ensemble import NEVER
from napari_emmil.mil.heads import HeadLearner
from napari_emmil.model.patch_model import Cnn, Heads, PatchModel
from napari_emmil.model.run import CNN
from napari_emmil.nets.device import Device
from napari_emmil.nets.training.pixel_learner import PixelLearner
from napari_emmil.progress import Reporter
from napari_emmil.settings import Settings
from napari_emmil.store.files import prefixed
from napari_emmil.training.samples import Sample
from napari_emmil.workers.readers import open_reader

Blocks = tuple[str, ...]


@dataclass(frozen=True)
class Pretrained:
    """Heads on a frozen encoder. EM is cheap, so every patient is held out once, and settings are tried."""

    encoder: EncoderRef

    patch_model: ClassVar[type[PatchModel]] = Heads
    searches: ClassVar[bool] = True
    reads_foci: ClassVar[bool] = True
    checkpoints: ClassVar[bool] = False
    """Its slow part, the embeddings, resumes from the cache."""
    map_evidence: ClassVar[Blocks] = ("histogram", "tails")
    """The evidence that depends on EM."""
    evidence_choices: ClassVar[tuple[Blocks, ...]] = (
        ("histogram", "tails"),
        ("tails", "attention"),
        ("pooled", "attention"),
        ("histogram", "tails", "pooled", "attention"),
    )
    """Chosen among by cross-validated log loss. Few, because that measure is noisy. The last is all."""

    def held_out_by(self, folds: Ints) -> Ints:
        return folds

    def scale_weights(self, scales: int) -> tuple[float, ...]:
        """Four locations share one coarse patch, so it counts for a quarter of a fine one."""
        return (0.8, 0.2) if scales == 2 else (1.0,)

    def learner(
        self,
        samples: Sequence[Sample],
        features: Mapping[str, Floats],
        classes: int,
        settings: Settings,
        report: Reporter,
    ) -> Callable[[], Learner]:
        return lambda: HeadLearner(features, classes, settings.epochs)

    def network(self, states: Sequence[Arrays], classes: int) -> NetworkRef:
        return self.encoder

    def weights(self, states: Sequence[Arrays]) -> Arrays:
        return {f"{member}/{name}": array for member, own in enumerate(states) for name, array in own.items()}


@dataclass(frozen=True)
class Paper:
    """A CNN for each scale, trained once from scratch, with one fold of the patients held out."""

    device: Device

    encoder: ClassVar[None] = None
    patch_model: ClassVar[type[PatchModel]] = Cnn
    searches: ClassVar[bool] = False
    reads_foci: ClassVar[bool] = False
    checkpoints: ClassVar[bool] = True
    map_evidence: ClassVar[Blocks] = ("histogram",)
    evidence_choices: ClassVar[tuple[Blocks, ...]] = (("histogram",),)

    def held_out_by(self, folds: Ints) -> Ints:
        return np.where(folds == 0, 0, NEVER)

    def scale_weights(self, scales: int) -> tuple[float, ...]:
        return (1 / scales,) * scales

    def learner(
        self,
        samples: Sequence[Sample],
        features: Mapping[str, Floats],
        classes: int,
        settings: Settings,
        report: Reporter,
    ) -> Callable[[], Learner]:
        tasks = {sample.entry.slide_id: sample.task for sample in samples}
        return lambda: PixelLearner(
            lambda key: open_reader(tasks[key].slide, tasks[key].geometry, self.device),
            samples[0].task.geometry,
            classes,
            epochs=settings.epochs,
            rounds=settings.rounds,
            seed=settings.seed,
            device=self.device,
            report=report,
        )

    def network(self, states: Sequence[Arrays], classes: int) -> NetworkRef:
        return CnnRef.of(states[0], classes, self.device.int8)

    def weights(self, states: Sequence[Arrays]) -> Arrays:
        return prefixed(CNN, states[0])


Method = Pretrained | Paper


def method_for(encoder: EncoderRef | None, device: Device) -> Method:
    return Pretrained(encoder) if encoder else Paper(device)
