"""A pretrained model as it is loaded, and the embedding that is taken from any model."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from napari_emmil.nets.preprocessing import Preprocessing
from napari_emmil.nets.readout import averaged


@dataclass(frozen=True)
class Backbone:
    """`model` maps normalised (n, 3, side, side) images to (n, width) embeddings."""

    model: nn.Module
    described: Preprocessing
    """What its own files ask for."""
    resize: Callable[[int], None] | None = None
    """Changes the side, for a transformer whose stored positions fix it."""


def pool_stages(stages: list[Tensor]) -> Tensor:
    """The joined float32 means of (n, channels, h, w) maps."""
    for stage in stages:
        averaged(stage)
    return torch.cat([stage.mean((2, 3), dtype=torch.float32) for stage in stages], 1)


def pool_tokens(tokens: Tensor, prefix: int) -> Tensor:
    """The class token and the mean patch token. `prefix` counts the class token and the registers."""
    if not prefix and (side := math.isqrt(tokens.shape[1])) ** 2 == tokens.shape[1]:
        averaged(tokens.transpose(1, 2).reshape(len(tokens), -1, side, side))
    mean = tokens[:, prefix:].mean(1, dtype=torch.float32)
    return torch.cat([tokens[:, 0].float(), mean], 1) if prefix else mean


def whole_tokens(patch_size: int, token_size: int) -> int:
    """The nearest side that tokens cover completely; a transformer would drop the remainder."""
    return max(1, round(patch_size / token_size)) * token_size
