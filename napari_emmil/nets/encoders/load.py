"""Frozen pretrained encoders: patches in, embeddings out."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from napari_emmil.errors import EmmilError
from napari_emmil.nets.backends.onednn_resnet import FusedResNet, can_fuse
from napari_emmil.nets.batches import BatchedNetwork, BatchLimit, is_out_of_memory
from napari_emmil.nets.device import Device, mixed_precision
from napari_emmil.nets.encoders.hub import find_files, full_name
from napari_emmil.nets.encoders.timm_models import Backbone, timm_backbone
from napari_emmil.nets.encoders.transformers_models import transformers_backbone


class Encoder(BatchedNetwork):
    """A `PatchNetwork` that gives (n, width) embeddings.

    `name` is the one to pin in a run. `checksum` is a SHA-256 of the weights and their normalisation.
    """

    def __init__(self, name: str, checksum: str, weights: Path, backbone: Backbone, device: Device) -> None:
        self.name, self.checksum, self.weights = name, checksum, weights
        self._side = backbone.side
        self._model = _fastest_model(backbone, device)
        # Whole rows, because broadcasting over an axis of three is slow.
        self._mean, self._std = (
            255 * torch.tensor(values, device=device.torch).repeat(backbone.side, 1)
            for values in (backbone.mean, backbone.std)
        )
        super().__init__(self._embed, 0, backbone.side, device)
        self.width = self.on_device(np.zeros((1, backbone.side, backbone.side, 3), np.uint8), 1).shape[1]

    def _embed(self, pixels: Tensor) -> Tensor:
        values = pixels.float()
        if values.shape[1] != self._side:
            planes = nn.functional.interpolate(
                values.permute(0, 3, 1, 2), self._side, mode="bicubic", antialias=True
            )
            values = planes.clamp_(0, 255).permute(0, 2, 3, 1)
        return self._model(values.sub_(self._mean).div_(self._std).permute(0, 3, 1, 2))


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
        build = transformers_backbone if "model_type" in files.config else timm_backbone
        backbone = build(name, files, patch_size)
        found = _checksum(files.tensors, backbone)
        if checksum not in (None, found):
            raise EmmilError(
                f"{files.weights} is not the version of the encoder {name} that this run was trained with. "
                "Get a folder with the original encoder from whoever made the run, or train again."
            )
        return Encoder(full_name(name), found, files.weights, backbone, device)
    except EmmilError:
        raise
    except Exception as error:  # a model's constructor can fail in any way on a file that is not ours
        if is_out_of_memory(error):
            raise EmmilError(
                f"The encoder {name} does not fit in the free memory of {device.description}. "
                "Close other programs that use it, choose a smaller encoder, or use --device cpu."
            ) from error
        cause = " ".join(str(error).split())[:300]
        raise EmmilError(
            f"The encoder {name} in {files.weights.parent} cannot be used on {patch_size} px patches "
            f"({type(error).__name__}: {cause}). Download it again, or choose another encoder."
        ) from error


def _checksum(tensors: dict[str, Tensor], backbone: Backbone) -> str:
    """Of the numbers and not the file, since one model may be cached in either of two formats."""
    digest = hashlib.sha256(np.array([backbone.mean, backbone.std], "<f4").tobytes())
    for key, tensor in sorted(tensors.items()):
        digest.update(key.encode())
        digest.update(tensor.detach().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _fastest_model(backbone: Backbone, device: Device) -> Callable[[Tensor], Tensor]:
    model = backbone.model.float().eval().requires_grad_(False)
    if can_fuse(model.network, device):
        shape = [BatchLimit(backbone.side, device).patches, 3, backbone.side, backbone.side]
        return FusedResNet(model.network, shape, device.dtype)
    # Normalisation layers and residual sums stay in float32. The rest is cast once, not on every call.
    for layer in model.modules():
        if type(layer) in (nn.Conv2d, nn.Linear):
            layer.to(device.dtype)
        if isinstance(layer, nn.Conv2d):
            layer.to(memory_format=torch.channels_last)
    model.to(device.torch)

    def forward(images: Tensor) -> Tensor:
        with mixed_precision(device):
            embeddings: Tensor = model(images)
        return embeddings

    return forward
