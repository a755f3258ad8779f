"""Pretrained image models from timm."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import timm
import torch
from timm.layers.mlp import SwiGLUPacked
from torch import Tensor, nn

from napari_emmil.nets.backbone import Backbone, pool_stages, pool_tokens, whole_tokens
from napari_emmil.nets.encoders.hub import EncoderFiles
from napari_emmil.nets.encoders.known import split_stages
from napari_emmil.nets.preprocessing import Preprocessing

# Facts from model cards that neither config.json nor the shapes of the weights reveal.
_UNI2_H = ("vit_giant_patch14_224", 1536)  # architecture and width; it has 24 heads


class TimmEmbedding(nn.Module):
    """With `stages`, a ResNet stops after that many."""

    def __init__(self, network: Any, stages: int | None = None) -> None:
        super().__init__()
        self.network, self.stages = network, stages

    def forward(self, images: Tensor) -> Tensor:
        network = self.network
        if hasattr(network, "num_prefix_tokens"):
            return pool_tokens(network.forward_features(images), network.num_prefix_tokens)
        if self.stages:
            early = {"indices": list(range(self.stages + 1)), "stop_early": True}
            return pool_stages(network.forward_intermediates(images, intermediates_only=True, **early))
        if hasattr(network, "forward_intermediates"):
            return pool_stages(network.forward_intermediates(images, intermediates_only=True))
        pooled: Tensor = network.forward_head(network.forward_features(images), pre_logits=True)
        return pooled


def timm_backbone(name: str, files: EncoderFiles, patch_size: int) -> Backbone:
    """Only architectures that the installed timm defines can be built, and every weight must fit."""
    architecture = files.config["architecture"]
    described = files.config.get("pretrained_cfg", files.config)
    arguments = {"num_classes": files.config.get("num_classes", described.get("num_classes", 0))}
    arguments |= files.config.get("model_args", {})
    if any(key.startswith("pretrained") for key in arguments):
        raise ValueError("its model_args name other weights")
    shaped = _vit_arguments(architecture, files.tensors)
    arguments |= shaped
    overlay = {
        key: described[key] for key in ("mean", "std", "input_size", "fixed_input_size") if key in described
    }
    overlay |= {"file": str(files.weights), "custom_load": False, "num_classes": arguments["num_classes"]}
    # Unlike create_model, an entry point takes no hub name and no checkpoint path from the file.
    build = partial(timm.models.model_entrypoint(architecture), pretrained_cfg_overlay=overlay, **arguments)
    network = _around(build, files.tensors) if shaped else None
    if network is None:
        files.release()  # timm reads the file itself, to convert it
        network = build(pretrained=True)
    config, resize = network.pretrained_cfg, None
    if getattr(network, "dynamic_img_size", False):
        side = whole_tokens(patch_size, network.patch_embed.patch_size[0])
    elif fixed := getattr(getattr(network, "patch_embed", None), "img_size", None):
        side, resize = fixed[-1], network.set_input_size if shaped else None
    else:
        side = config["input_size"][-1] if config.get("fixed_input_size") else patch_size
    preprocessing = Preprocessing(mean=config["mean"], std=config["std"], side=side)
    stages = split_stages(name)[1]
    return Backbone(TimmEmbedding(network, stages), preprocessing, resize)


def _around(build: Callable[[], Any], weights: dict[str, Tensor]) -> Any:
    """A network made of those very tensors, and so in no further memory. None unless they fit as they are."""
    with torch.device("meta"):
        network = build()
    needed = dict(network.named_parameters()) | dict(network.named_buffers())
    if needed.keys() != weights.keys() or any(needed[key].shape != weights[key].shape for key in needed):
        return None
    network.load_state_dict(
        {key: tensor.float().contiguous() for key, tensor in weights.items()}, assign=True
    )
    return network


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
