"""Frozen pretrained encoders: patches in, embeddings out."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from napari_emmil.errors import EmmilError
from napari_emmil.nets.backbones import Backbone, build_backbone
from napari_emmil.nets.batches import BatchedNetwork
from napari_emmil.nets.device import Device, mixed_precision
from napari_emmil.nets.hub import find_files, full_name

EMBEDDING_VERSION = 1
"""Part of cache keys; changes when the same weights would give other embeddings."""


class Encoder(BatchedNetwork):
    """A `PatchNetwork` that gives (n, width) embeddings.

    `name` is the one to pin in a run. `checksum` is a SHA-256 of the weights and their normalisation.
    """

    def __init__(self, name: str, checksum: str, backbone: Backbone, patch_size: int, device: Device) -> None:
        self.name, self.checksum = name, checksum
        super().__init__(_plain_forward(backbone, device), 0, backbone.size or patch_size, device)
        self.width = self.on_device(np.zeros((1, patch_size, patch_size, 3), np.uint8), 1).shape[1]


def load_encoder(
    name: str,
    patch_size: int,
    device: Device,
    *,
    checksum: str | None = None,
    weights_folder: Path | None = None,
) -> Encoder:
    """Load a timm name, an `hf-hub:` name or a folder. `weights_folder` stands in for the download.

    Weights that differ from a given `checksum` are refused.
    """
    files = find_files(name, weights_folder)
    try:
        backbone = build_backbone(files)
        with files.weights.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256")
        digest.update(np.array([backbone.mean, backbone.std], "<f4").tobytes())
        if checksum not in (None, digest.hexdigest()):
            raise EmmilError(
                f"{files.weights} is not the version of the encoder {name} that this run was trained with. "
                "Get a folder with the original encoder from whoever made the run, or train again."
            )
        return Encoder(full_name(name), digest.hexdigest(), backbone, patch_size, device)
    except EmmilError:
        raise
    except Exception as error:  # a model's constructor can fail in any way on a file that is not ours
        cause = " ".join(str(error).split())[:300]
        raise EmmilError(
            f"The encoder {name} in {files.weights.parent} cannot be used on {patch_size} px patches "
            f"({type(error).__name__}: {cause}). Download it again, or choose another encoder."
        ) from error


def _plain_forward(backbone: Backbone, device: Device) -> Callable[[Tensor], Tensor]:
    """Any model, under autocast. Normalisation layers and residual sums stay in float32."""
    model = backbone.model
    for layer in model.modules():
        if type(layer) in (nn.Conv2d, nn.Linear):  # cast once here, and not by autocast on every call
            layer.to(device.dtype)
    model.to(device.torch, memory_format=torch.channels_last)  # type: ignore[call-overload]
    mean, std = (
        255 * torch.tensor(values, device=device.torch).view(3, 1, 1)
        for values in (backbone.mean, backbone.std)
    )

    def forward(pixels: Tensor) -> Tensor:
        images = pixels.permute(0, 3, 1, 2).float()
        if backbone.size not in (None, images.shape[-1]):
            images = nn.functional.interpolate(images, backbone.size, mode="bicubic", antialias=True)
        with mixed_precision(device):
            embeddings: Tensor = model((images - mean) / std)
        return embeddings

    return forward
