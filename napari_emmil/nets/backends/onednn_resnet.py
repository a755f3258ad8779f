"""timm's ResNets on an x86 CPU, with normalisation, sums and activations inside the convolutions."""

from typing import Any

import torch
from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import Tensor, nn

from napari_emmil.nets.backbone import pool_stages
from napari_emmil.nets.backends.onednn import FusedConv
from napari_emmil.nets.layers import max_pool
from napari_emmil.nets.readout import averaged

_STRIPS = 8
_PLAIN_LAYERS = (
    *(ResNet, BasicBlock, Bottleneck, nn.Sequential),
    *(nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.MaxPool2d, nn.Identity),
)


def can_fuse(network: Any) -> bool:
    """True for the classic design, without attention, blurred pooling or a deep stem."""
    return (
        isinstance(network, ResNet)
        and nn.Sequential not in (type(network.conv1), type(network.maxpool))
        and all(
            type(layer) in _PLAIN_LAYERS
            for name, layer in network.named_modules()
            if not name.startswith(("global_pool", "fc"))
        )
    )


def stages_of(model: Any) -> list[Any]:
    """Those of a `TimmEmbedding` that count."""
    network = model.network
    return [network.layer1, network.layer2, network.layer3, network.layer4][: model.stages]


def layers_of(block: Any) -> list[tuple[Any, Any]]:
    """Its convolutions, each with its batch normalisation."""
    numbers = "123" if isinstance(block, Bottleneck) else "12"
    return [(getattr(block, f"conv{number}"), getattr(block, f"bn{number}")) for number in numbers]


def _folded(conv: Any, norm: Any, shape: list[int], dtype: torch.dtype) -> FusedConv:
    """The convolution with its batch normalisation folded in."""
    folded = nn.utils.fuse_conv_bn_eval(conv, norm)
    geometry = {name: getattr(conv, name) for name in ("padding", "stride", "dilation", "groups")}
    return FusedConv(folded.weight, folded.bias, shape, dtype, **geometry)


class _FusedBlock:
    def __init__(self, block: Any, shape: list[int], dtype: torch.dtype) -> None:
        self._shortcut = (
            _folded(block.downsample[0], block.downsample[1], shape, dtype) if block.downsample else None
        )
        self._convs = []
        for conv, norm in layers_of(block):
            self._convs.append(_folded(conv, norm, shape, dtype))
            shape = self._convs[-1].shape
        self.shape = shape

    def __call__(self, maps: Tensor) -> Any:
        shortcut = self._shortcut(maps, "none") if self._shortcut else maps
        for conv in self._convs[:-1]:
            maps = conv(maps)
        return self._convs[-1].add_to(shortcut, maps)


class FusedResNet:
    """Gives the same embedding as `TimmEmbedding`, for normalised images of about the given shape."""

    def __init__(self, model: Any, shape: list[int], dtype: torch.dtype) -> None:
        self._dtype, network = dtype, model.network
        self._stem = _folded(network.conv1, network.bn1, shape, dtype)
        shape = [*self._stem.shape[:2], *[(self._stem.shape[-1] + 1) // 2] * 2]
        self._stages: list[list[_FusedBlock]] = []
        for stage in stages_of(model):
            self._stages.append([])
            for block in stage:
                self._stages[-1].append(_FusedBlock(block, shape, dtype))
                shape = self._stages[-1][-1].shape

    def __call__(self, images: Tensor) -> Tensor:
        maps = self._stem(images.to(self._dtype, memory_format=torch.channels_last))
        averaged(maps)
        # In strips: the mean makes a float32 copy, and that of these maps would overflow the cache.
        sums = [strip.sum((2, 3), dtype=torch.float32) for strip in maps.tensor_split(_STRIPS, 2)]
        means = [torch.stack(sums).sum(0) / (maps.shape[2] * maps.shape[3])]
        maps = max_pool(maps, 3, 2, padding=1)
        for stage in self._stages:
            for block in stage:
                maps = block(maps)
            means.append(pool_stages([maps]))  # now, because the next block may write over the maps
        return torch.cat(means, 1)
