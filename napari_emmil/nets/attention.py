"""Gated attention MIL (Ilse et al. 2018): evidence for the slide regression, and the baseline to beat.

It reads projected embeddings and is tiny, so it always runs on the CPU in float32.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.adamw import adamw

from napari_emmil.arrays import Arrays, Floats, Ints
from napari_emmil.nets.streams import one_core, stop_if_abandoned

_HIDDEN, _GATE = 64, 32
_BAGS_PER_STEP = 16
_LEAST_STEPS, _EPOCHS = 150, 20
_LEARNING_RATE, _DROPOUT = 1e-2, 0.25
_ADAMW: dict[str, Any] = {
    "weight_decay": 0.5,
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "amsgrad": False,
    "maximize": False,
    "fused": True,
}


def fit_attention(bags: Sequence[Floats], labels: Ints, shares: Floats, rng: np.random.Generator) -> Arrays:
    """Fit on (n, width) bags, drawn in proportion to `shares`. It is made to run in a stream."""
    width = bags[0].shape[1]
    layers = {"embed": (_HIDDEN, width), "gate": (2 * _GATE, _HIDDEN), "score": (1, _GATE)}
    weights = {}
    for name, (outputs, inputs) in (layers | {"classify": (labels.max() + 1, _HIDDEN)}).items():
        start = rng.uniform(-1, 1, (outputs, inputs)) / np.sqrt(inputs)
        weights[name] = torch.tensor(start, dtype=torch.float32, requires_grad=True)
        weights[f"{name}.bias"] = torch.zeros(int(outputs), requires_grad=True)
    parameters = list(weights.values())
    means, squares = ([torch.zeros_like(each) for each in parameters] for _ in range(2))
    counts = [torch.zeros(()) for _ in parameters]

    # A random half of each bag makes the batch rectangular, and keeps attention off any single patch.
    size = int(np.clip(np.median([len(bag) for bag in bags]) / 2, 16, 256))
    steps = max(_LEAST_STEPS, _EPOCHS * len(bags) // _BAGS_PER_STEP)
    for step, drawn in enumerate(rng.choice(len(bags), (steps, _BAGS_PER_STEP), p=shares)):
        batch = np.stack([bags[i][np.resize(rng.permutation(len(bags[i])), size)] for i in drawn.tolist()])
        batch *= rng.integers(256, size=batch.shape, dtype=np.uint8) >= 256 * _DROPOUT
        attention, logits = _forward(weights, torch.from_numpy(batch) / (1 - _DROPOUT))
        loss = functional.cross_entropy((attention * logits).sum(-2), torch.tensor(labels[drawn]).long())
        gradients = list(torch.autograd.grad(loss, parameters))
        with (
            torch.no_grad()
        ):  # the function, because the optimiser class imports a compiler for over a second
            adamw(
                parameters,
                gradients,
                means,
                squares,
                [],
                counts,
                lr=_LEARNING_RATE * (1 - step / steps),
                **_ADAMW,
            )
        stop_if_abandoned()
    return {name: tensor.detach().numpy() for name, tensor in weights.items()}


@one_core()
def attend(weights: Arrays, bag: Floats) -> tuple[Floats, Floats]:
    """Each instance's attention (n,) and logits (n, classes). The bag's logits are their weighted sum."""
    tensors = {name: torch.tensor(array) for name, array in weights.items()}
    attention, logits = _forward(tensors, torch.tensor(bag))
    return attention[:, 0].numpy(), logits.numpy()


def _forward(weights: Mapping[str, Tensor], bags: Tensor) -> tuple[Tensor, Tensor]:
    def layer(name: str, inputs: Tensor) -> Tensor:
        return functional.linear(inputs, weights[name], weights[f"{name}.bias"])

    hidden = layer("embed", bags).relu()
    content, gate = layer("gate", hidden).chunk(2, dim=-1)
    return layer("score", content.tanh() * gate.sigmoid()).softmax(dim=-2), layer("classify", hidden)
