"""Pretrained image models from timm, and the embedding that is taken from any model."""

import math
from dataclasses import dataclass
from typing import Any

import timm
import torch
from timm.layers.mlp import SwiGLUPacked
from torch import Tensor, nn

from napari_emmil.nets.encoders.hub import EncoderFiles

# Facts from model cards that neither config.json nor the shapes of the weights reveal.
_UNI2_H = ("vit_giant_patch14_224", 1536)  # architecture and width; it has 24 heads
_H_OPTIMUS = {"mean": (0.707223, 0.578729, 0.703617), "std": (0.211883, 0.230117, 0.177517)}


@dataclass(frozen=True)
class Backbone:
    """`model` maps normalised (n, 3, side, side) images to (n, width) embeddings."""

    model: nn.Module
    mean: tuple[float, ...]
    """Of red, green and blue, on a scale of 0 to 1, like `std`."""
    std: tuple[float, ...]
    side: int


def pool_stages(stages: list[Tensor]) -> Tensor:
    """The joined float32 means of (n, channels, h, w) maps."""
    return torch.cat([stage.mean((2, 3), dtype=torch.float32) for stage in stages], 1)


def pool_tokens(tokens: Tensor, prefix: int) -> Tensor:
    """The class token and the mean patch token. `prefix` counts the class token and the registers."""
    mean = tokens[:, prefix:].mean(1, dtype=torch.float32)
    return torch.cat([tokens[:, 0].float(), mean], 1) if prefix else mean


def whole_tokens(patch_size: int, token_size: int) -> int:
    """The nearest side that tokens cover completely; a transformer would drop the remainder."""
    return max(1, round(patch_size / token_size)) * token_size


class TimmEmbedding(nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        network = self.network
        if hasattr(network, "num_prefix_tokens"):
            return pool_tokens(network.forward_features(images), network.num_prefix_tokens)
        if hasattr(network, "forward_intermediates"):
            return pool_stages(network.forward_intermediates(images, intermediates_only=True))
        pooled: Tensor = network.forward_head(network.forward_features(images), pre_logits=True)
        return pooled


def timm_backbone(name: str, files: EncoderFiles, patch_size: int) -> Backbone:
    """Only architectures that the installed timm defines can be built, and every weight must fit."""
    architecture = files.config["architecture"]
    described = files.config.get("pretrained_cfg", files.config)
    if "h-optimus" in name.lower():
        described = described | _H_OPTIMUS
    arguments = {"num_classes": files.config.get("num_classes", described.get("num_classes", 0))}
    arguments |= files.config.get("model_args", {})
    if any(key.startswith("pretrained") for key in arguments):
        raise ValueError("its model_args name other weights")
    arguments |= _vit_arguments(architecture, files.tensors)
    overlay = {
        key: described[key] for key in ("mean", "std", "input_size", "fixed_input_size") if key in described
    }
    overlay |= {"file": str(files.weights), "custom_load": False, "num_classes": arguments["num_classes"]}
    # Unlike create_model, an entry point takes no hub name and no checkpoint path from the file.
    network = timm.models.model_entrypoint(architecture)(
        pretrained=True, pretrained_cfg_overlay=overlay, **arguments
    )
    config = network.pretrained_cfg
    if getattr(network, "dynamic_img_size", False):
        side = whole_tokens(patch_size, network.patch_embed.patch_size[0])
    elif fixed := getattr(getattr(network, "patch_embed", None), "img_size", None):
        side = fixed[-1]
    else:
        side = config["input_size"][-1] if config.get("fixed_input_size") else patch_size
    return Backbone(TimmEmbedding(network), tuple(config["mean"]), tuple(config["std"]), side)


def _vit_arguments(architecture: str, weights: dict[str, Tensor]) -> dict[str, Any]:
    """What the cards of UNI, Virchow and H-optimus ask users to type, read from the weights' shapes."""
    needed = {"cls_token", "pos_embed", "patch_embed.proj.weight", "blocks.0.mlp.fc1.weight"}
    is_hybrid = any(key.startswith("patch_embed.backbone") for key in weights)
    if not architecture.startswith("vit_") or is_hybrid or not needed <= weights.keys():
        return {}
    width, _, token_size, _ = weights["patch_embed.proj.weight"].shape
    expanded, places = len(weights["blocks.0.mlp.fc1.weight"]), weights["pos_embed"].shape[1]
    arguments: dict[str, Any] = {
        "img_size": math.isqrt(places) * token_size,
        "no_embed_class": math.isqrt(places) ** 2 == places,
        "depth": sum(key.endswith(".mlp.fc1.weight") for key in weights if key.startswith("blocks.")),
        "mlp_ratio": (expanded + 0.25) / width,  # timm rounds the product to a whole number
    }
    if "blocks.0.ls1.gamma" in weights:
        arguments["init_values"] = 1e-5
    if "reg_token" in weights:
        arguments["reg_tokens"] = weights["reg_token"].shape[1]
    if expanded == 2 * weights["blocks.0.mlp.fc2.weight"].shape[1]:
        arguments |= {"mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU}
    if (architecture, width) == _UNI2_H:
        arguments |= {"embed_dim": width, "num_heads": 24}
    return arguments
