"""The learner of the `paper` preset: one CNN per scale, trained from scratch on pixels."""

import math
from collections.abc import Sequence
from contextlib import closing

import numpy as np
import torch
from torch import nn

from napari_emmil.arrays import Arrays, Floats, Ints, Pixels
from napari_emmil.errors import StoreError
from napari_emmil.mil.bags import Bag, Lesson
from napari_emmil.nets.backends.choose import choose_backend
from napari_emmil.nets.batches import BatchedNetwork, BatchLimit
from napari_emmil.nets.cnn import PatchCnn, build_cnn
from napari_emmil.nets.device import Device
from napari_emmil.nets.feeding import run_networks
from napari_emmil.nets.streams import stream_pool
from napari_emmil.nets.training.batches import Examples
from napari_emmil.nets.training.shared_readers import Readers, SharedReaders
from napari_emmil.nets.training.trainer import BATCH_SIZE, Trainer
from napari_emmil.progress import Progress, Reporter, silent
from napari_emmil.slides.geometry import PatchGeometry
from napari_emmil.slides.patches import split_blocks

_LAST_PEAK = 0.05  # share of the first learning rate left in the last round; more memorises wrong labels


class PixelLearner:
    """A `mil.bags.Learner`. Rounds count from 0, the first M step, to `rounds`."""

    def __init__(
        self,
        readers: Readers,
        geometry: PatchGeometry,
        classes: int,
        *,
        epochs: int,
        rounds: int,
        seed: int,
        device: Device,
        report: Reporter = silent,
    ) -> None:
        self._readers, self._geometry, self._classes = readers, geometry, classes
        self._epochs, self._rounds, self._seed = epochs, rounds, seed
        self._device, self._report = device, report
        self._limit = BatchLimit(geometry.size, device)
        rng = np.random.default_rng(seed)
        self._networks = [build_cnn(geometry.size, classes, rng).to(device.torch) for _ in geometry.mpp]

    def fit(self, lessons: Sequence[Lesson], round_index: int) -> float:
        size, device = self._geometry.size, self._device
        scales = [Examples(lessons, scale, self._classes, size) for scale in range(len(self._networks))]
        done, total = 0, self._epochs * sum(examples.count for examples in scales)
        if not total:
            return 0.0
        peak = _LAST_PEAK ** min(1, round_index / max(1, self._rounds))

        def tell() -> None:
            self._report(Progress(f"Round {round_index}: training", done, total))

        losses = []
        for scale, (network, examples) in enumerate(zip(self._networks, scales, strict=True)):
            rng = np.random.default_rng([self._seed, round_index, scale + 1])
            seen = self._epochs * examples.count
            trainer = Trainer(network, size, math.ceil(seen / BATCH_SIZE), peak, device, self._limit)
            batches = examples.batches(self._readers, self._epochs, BATCH_SIZE, rng, device, tell)
            with stream_pool(device) as pool, closing(batches):
                torch.set_num_threads(1)  # the streams have the cores; the pool undoes this
                for batch in batches:
                    trainer.step(batch, rng, pool)
                    done += len(batch)
                    tell()
            losses.append(trainer.summed_loss() / seen)
        return float(np.mean(losses))

    def predict(self, bags: Sequence[Bag]) -> list[Floats]:
        scorers = cnn_scorers(self.weights(), self._geometry, self._classes, self._device)
        results: list[Floats] = [
            np.empty((len(scorers), len(bag.coords), self._classes), np.float32) for bag in bags
        ]
        blocks = [
            (bag, rows, result)
            for bag, result in zip(bags, results, strict=True)
            for rows in split_blocks(bag.coords)
        ]
        slides = SharedReaders(self._readers, (bag.key for bag, _, _ in blocks))

        def read(
            block: tuple[Bag, Ints, Floats],
        ) -> tuple[tuple[Ints, Floats, Sequence[Ints]], Sequence[Pixels]]:
            bag, rows, result = block
            patches = slides.read(bag.key, bag.coords[rows])
            return (rows, result, patches.index), patches.pixels

        done, total = 0, sum(len(bag.coords) for bag in bags)
        with closing(slides), closing(run_networks(read, blocks, scorers, self._device)) as scored:
            for (rows, result, index), outputs in scored:
                for scale, output in enumerate(outputs):
                    result[scale, rows] = output[index[scale], : self._classes]
                done += len(rows)
                self._report(Progress("Scoring patches", done, total))
        return results

    def weights(self) -> Arrays:
        """What `cnn_scorers` needs. Each name starts with the number of its scale."""
        tensors = nn.ModuleList(self._networks).state_dict()
        return {name: np.array(tensor.cpu().numpy(), order="C") for name, tensor in tensors.items()}

    def state(self) -> Arrays:
        return self.weights()  # every M step starts a new optimiser

    def restore(self, state: Arrays) -> None:
        _load(self._networks, state)


def cnn_scorers(
    weights: Arrays, geometry: PatchGeometry, classes: int, device: Device
) -> list[BatchedNetwork]:
    """A `PatchNetwork` per scale. Its columns are the class probabilities, then the last hidden layer."""
    networks = [build_cnn(geometry.size, classes) for _ in geometry.mpp]
    _load(networks, weights)
    return [choose_backend(device).scorer(network, geometry.size) for network in networks]


def _load(networks: list[PatchCnn], weights: Arrays) -> None:
    try:
        nn.ModuleList(networks).load_state_dict(
            {name: torch.tensor(array) for name, array in weights.items()}
        )
    except RuntimeError as error:
        raise StoreError(
            "The run's weights do not fit its patch size, scales and classes, so the run is damaged. "
            "Restore it from a copy, or train again."
        ) from error
