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
_LEAST_STEPS, _EPOCHS = 150, 4
_FOR_CLASSES, _FOR_VALUES = (1e-2, 0.5), (3e-3, 2.0)  # the learning rate and the weight decay
_DROPOUT = 0.25
_ADAMW: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "amsgrad": False,
    "maximize": False,
    "fused": True,
}


def fit_attention(
    bags: Sequence[Floats], targets: Ints | Floats, shares: Floats, rng: np.random.Generator
) -> Arrays:
    """Fit on (n, width) bags, drawn in proportion to `shares`. It is made to run in a stream.

    Whole numbers are classes, with a logit each. Others are standardised values, with one output.
    """
    width, are_values = bags[0].shape[1], targets.dtype.kind == "f"
    rate, decay = _FOR_VALUES if are_values else _FOR_CLASSES
    wanted = torch.tensor(targets[:, None]).float() if are_values else torch.tensor(targets).long()
    error = functional.mse_loss if are_values else functional.cross_entropy
    layers = {"embed": (_HIDDEN, width), "gate": (2 * _GATE, _HIDDEN), "score": (1, _GATE)}
    layers["classify"] = (1 if are_values else int(targets.max()) + 1, _HIDDEN)
    weights = {}
    for name, (outputs, inputs) in layers.items():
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
        loss = error((attention * logits).sum(-2), wanted[torch.tensor(drawn)])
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
                lr=rate * (1 - step / steps),
                weight_decay=decay,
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
