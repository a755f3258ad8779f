"""Gradient descent on one network for one M step."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Executor

import numpy as np
import torch
from torch import Tensor

from napari_emmil.errors import EmmilError
from napari_emmil.nets.augment import vary
from napari_emmil.nets.batches import BatchLimit, to_device
from napari_emmil.nets.cnn import PatchCnn
from napari_emmil.nets.device import Device, mixed_precision
from napari_emmil.nets.training.batches import Example

BATCH_SIZE = 32
_WARM_UP = 0.15  # share of an M step over which the learning rate rises
_WEIGHT_DECAY = 0.05
_LARGEST_GRADIENT = 2.0
_LEAST_MOMENTUM = 0.05


class Trainer:
    """Takes `steps` steps of AdamW. The learning rate rises to `peak` times the network's, then falls to 0.

    So each E step sees a network that has settled, and nothing but weights passes between M steps.
    A batch is cut into shards of a fixed size, whose gradients are added in order: the result is
    the same for any number of cores.
    """

    def __init__(
        self, network: PatchCnn, patch_size: int, steps: int, peak: float, device: Device, limit: BatchLimit
    ) -> None:
        self._network, self._patch_size, self._device, self._limit = network, patch_size, device, limit
        self._parameters = list(network.parameters())
        groups = [
            {"params": [p for p in self._parameters if p.ndim > 1], "weight_decay": _WEIGHT_DECAY},
            {"params": [p for p in self._parameters if p.ndim == 1], "weight_decay": 0.0},
        ]
        self._optimiser = torch.optim.AdamW(
            groups, betas=(0.9, 0.99), fused=device.torch.type in ("cpu", "cuda")
        )
        self._scaler = torch.GradScaler(enabled=device.dtype == torch.float16)
        progress = (np.arange(steps) + 0.5) / steps
        self._rates = peak * network.learning_rate * np.interp(progress, [0, _WARM_UP, 1], [0, 1, 0])
        self._step = 0
        self._loss = torch.zeros((), device=device.torch)

    def step(self, batch: list[Example], rng: np.random.Generator, pool: Executor) -> None:
        """Learn from one batch. A GPU is not waited for, so the next batch is prepared meanwhile."""
        if self._device.is_cpu:
            loss = self._accumulate(pool.map(self._learn, *self._shards(batch, self._network.shard, rng)))
        else:
            loss = self._limit.attempt(
                lambda size: self._accumulate(map(self._learn, *self._shards(batch, size, rng))), len(batch)
            )
        for group in self._optimiser.param_groups:
            group["lr"] = float(self._rates[self._step])
        self._scaler.unscale_(self._optimiser)
        torch.nn.utils.clip_grad_norm_(self._parameters, _LARGEST_GRADIENT)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        self._optimiser.zero_grad()
        self._loss += loss
        self._step += 1

    def summed_loss(self) -> float:
        """The weighted cross-entropy of all the patches so far."""
        if not self._loss.isfinite():
            raise EmmilError(
                f"Training overflowed on {self._device.description}. "
                "Set EMMIL_PRECISION=float32 and train again."
            )
        return float(self._loss)

    def _shards(
        self, batch: list[Example], size: int, rng: np.random.Generator
    ) -> tuple[list[list[Example]], list[np.random.Generator], list[float]]:
        """Each has its own random numbers. Only the first updates the running statistics."""
        shards = [batch[start : start + size] for start in range(0, len(batch), size)]
        momentum = max(_LEAST_MOMENTUM, 2 / (self._step + 2)) * len(shards[0]) / size
        return shards, rng.spawn(len(shards)), [momentum] + [0.0] * (len(shards) - 1)

    def _learn(
        self, shard: list[Example], rng: np.random.Generator, momentum: float
    ) -> tuple[Tensor, Sequence[Tensor]]:
        patches, targets = (to_device(np.stack(part), self._device) for part in zip(*shard, strict=True))
        pixels = vary(patches, self._patch_size, rng)
        with mixed_precision(self._device):
            logits = self._network(pixels, rng, momentum)
        loss = -(targets * logits.float().log_softmax(1)).sum()
        return loss.detach(), torch.autograd.grad(self._scaler.scale(loss / BATCH_SIZE), self._parameters)

    def _accumulate(self, shards: Iterable[tuple[Tensor, Sequence[Tensor]]]) -> Tensor:
        """Set the parameters' gradients to the sum over the shards, and return the summed loss."""
        results = iter(shards)
        loss, total = next(results)
        for more_loss, gradients in results:
            loss += more_loss
            for summed, gradient in zip(total, gradients, strict=True):
                summed.add_(gradient)
        for parameter, gradient in zip(self._parameters, total, strict=True):
            # The fused optimiser walks both in memory order, so their layouts must agree.
            same_layout = gradient.stride() == parameter.stride()
            parameter.grad = gradient if same_layout else torch.empty_like(parameter).copy_(gradient)
        return loss
