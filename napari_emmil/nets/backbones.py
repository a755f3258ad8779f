"""Pretrained image models from timm or transformers, as one kind of thing."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.layers import SwiGLUPacked
from torch import Tensor, nn

from napari_emmil.errors import EmmilError
from napari_emmil.nets.hub import EncoderFiles


@dataclass(frozen=True)
class Backbone:
    """`model` maps normalised (n, 3, h, w) images to (n, width) embeddings."""

    model: nn.Module
    mean: tuple[float, ...]
    """Of red, green and blue, on a scale of 0 to 1, like `std`."""
    std: tuple[float, ...]
    size: int | None
    """The side in pixels, if the model takes only one."""


class TimmEmbedding(nn.Module):
    """Class token and mean patch token of a transformer; otherwise the spatial mean of every stage."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        network = self.network
        if hasattr(network, "num_prefix_tokens"):
            return _pool_tokens(network.forward_features(images), network.num_prefix_tokens)
        if hasattr(network, "forward_intermediates"):
            return pool_stages(network.forward_intermediates(images, intermediates_only=True))
        pooled: Tensor = network.forward_head(network.forward_features(images), pre_logits=True)
        return pooled


class TransformersEmbedding(nn.Module):
    """The same embedding, of a model from transformers."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        config = self.network.config
        if hasattr(config, "image_size") and hasattr(config, "hidden_size"):
            last = self.network(pixel_values=images).last_hidden_state
            if last.ndim == 3:
                return _pool_tokens(last, 1 + getattr(config, "num_register_tokens", 0))
        outputs = self.network(pixel_values=images, output_hidden_states=True)
        if outputs.last_hidden_state.ndim == 3:
            return _pool_tokens(outputs.last_hidden_state, 1)
        return pool_stages(outputs.hidden_states)


def pool_stages(stages: list[Tensor]) -> Tensor:
    """The joined float32 means of (n, channels, h, w) maps."""
    return torch.cat([stage.mean((2, 3), dtype=torch.float32) for stage in stages], 1)


def _pool_tokens(tokens: Tensor, prefix: int) -> Tensor:
    """Registers, which follow the class token, describe no part of the image."""
    mean = tokens[:, prefix:].mean(1, dtype=torch.float32)
    return torch.cat([tokens[:, 0].float(), mean], 1) if prefix else mean


def build_backbone(files: EncoderFiles) -> Backbone:
    """Only architectures that the installed libraries define can be built."""
    weights = _read_weights(files.weights)
    backbone = (_from_transformers if "model_type" in files.config else _from_timm)(files, weights)
    backbone.model.eval().requires_grad_(False)
    return backbone


def _read_weights(path: Path) -> dict[str, Tensor]:
    if path.suffix == ".safetensors":
        return safetensors.torch.load_file(path)
    try:
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except pickle.UnpicklingError as error:
        raise EmmilError(
            f"{path} is damaged or holds more than weights, and loading it could run code. "
            "Use the model's safetensors file."
        ) from error


def _from_timm(files: EncoderFiles, weights: dict[str, Tensor]) -> Backbone:
    architecture = files.config["architecture"]
    described = files.config.get("pretrained_cfg", files.config)
    arguments = {"global_pool": files.config["global_pool"]} if files.config.get("global_pool") else {}
    arguments |= files.config.get("model_args", {})
    if architecture.startswith("vit_") and "pos_embed" in weights and "cls_token" in weights:
        arguments |= _vit_arguments(weights, described)
    # The entry point, unlike create_model, takes no checkpoint path and no hub name from the file.
    network = timm.models.model_entrypoint(architecture)(pretrained=False, **arguments | {"num_classes": 0})
    missing = network.load_state_dict(weights, strict=False).missing_keys
    if missing:
        raise ValueError(f"the weights lack {missing[0]}")
    fixed = described.get("fixed_input_size", network.pretrained_cfg.get("fixed_input_size"))
    size = arguments.get("img_size", described.get("input_size", network.pretrained_cfg["input_size"])[-1])
    mean, std = (tuple(described.get(key, network.pretrained_cfg[key])) for key in ("mean", "std"))
    return Backbone(TimmEmbedding(network), mean, std, size if fixed else None)


def _vit_arguments(weights: dict[str, Tensor], described: dict[str, Any]) -> dict[str, Any]:
    return {}


def _from_transformers(files: EncoderFiles, weights: dict[str, Tensor]) -> Backbone:
    raise NotImplementedError
