"""timm's classic ResNets in int8.

A channel's range comes from its batch normalisation, which has seen all the network's training images.
"""

from typing import Any

import cv2
import torch
from torch import Tensor, nn

from napari_emmil.nets.backends.int8 import BYTE, Int8Conv, Int8Stem, on_pixels
from napari_emmil.nets.backends.onednn_resnet import can_fuse, layers_of, stages_of
from napari_emmil.nets.layers import max_pool
from napari_emmil.nets.preprocessing import Preprocessing
from napari_emmil.nets.readout import averaged

_DEVIATIONS = 8
_NARROWEST = 0.1  # of the mean range, for channels that are all but dead
_MIDDLE = 128  # a projected shortcut has both signs, so it is stored as half its value, plus this


def can_convert(network: Any) -> bool:
    """Not with grouped convolutions, nor one whose input is resized."""
    convs = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d)]
    return (
        can_fuse(network)
        and not network.pretrained_cfg.get("fixed_input_size")
        and all(conv.groups == 1 and conv.in_channels % 2 == 0 for conv in convs[1:])
    )


def _units(*norms: Any) -> Tensor:
    """Of each channel of the sum of these layers' outputs."""
    mean = variance = largest = torch.zeros(())
    for norm in norms:
        mean, variance = mean.clamp(min=0) + norm.bias, variance + norm.weight**2
        largest = torch.maximum(largest, mean.clamp(min=0) + _DEVIATIONS * variance.sqrt())
    return largest.clamp(min=_NARROWEST * largest.mean()) / BYTE


def _stage_units(stage: Any, start: Any) -> Tensor:
    """Each block adds to its input in place, so all that is added up shares its units."""
    return _units(start, *(layers_of(block)[-1][1] for block in stage))


def _folded(conv: Any, norm: Any, into: Tensor) -> tuple[Tensor, Tensor]:
    folded: Any = nn.utils.fuse_conv_bn_eval(conv, norm)
    return folded.weight / into.view(-1, 1, 1, 1), folded.bias / into


class _Block:
    def __init__(self, block: Any, sample: Tensor, shape: list[int], units: Tensor, into: Tensor) -> None:
        """From maps in `units` to maps in the units `into`."""

        def converted(conv: Any, norm: Any, out: Tensor, offset: int = 0) -> Int8Conv:
            weight, bias = _folded(conv, norm, out)
            geometry = {name: getattr(conv, name) for name in ("stride", "padding", "dilation")}
            return Int8Conv(weight * units.view(-1, 1, 1), bias + offset, sample, shape, **geometry)

        projection = block.downsample
        self._shortcut = projection and converted(projection[0], projection[1], 2 * into, _MIDDLE)
        *inner, last = layers_of(block)
        self._inner = []
        for conv, norm in inner:
            self._inner.append(converted(conv, norm, _units(norm)))
            sample, units = self._inner[-1](sample), _units(norm)
            shape = [shape[0], len(units), *(-(-side // conv.stride[0]) for side in shape[2:])]
        self._last = converted(*last, into, -2 * _MIDDLE if self._shortcut else 0)
        self.shape = [shape[0], len(into), *shape[2:]]

    def __call__(self, maps: Tensor) -> Any:
        shortcut, factor = (self._shortcut(maps), 2) if self._shortcut else (maps, 1)
        for conv in self._inner:
            maps = conv(maps)
        return self._last.add_to(shortcut, maps, factor)


class Int8ResNet:
    """Gives nearly the embedding of `TimmEmbedding`, from uint8 (n, side, side, 3) pixels."""

    def __init__(self, model: Any, preprocessing: Preprocessing, count: int, sample: Tensor) -> None:
        """`count` is the usual number of patches."""
        network, stages = model.network, stages_of(model)
        mean, std = (BYTE * torch.tensor(values) for values in (preprocessing.mean, preprocessing.std))
        self._border = mean.round().tolist()
        units = _stage_units(() if stages[0][0].downsample else stages[0], network.bn1)
        side = -(-preprocessing.side // 2)
        self._stem = Int8Stem(
            *on_pixels(*_folded(network.conv1, network.bn1, units), mean, std),
            sample,
            [count, 2 * side + 6, 2 * side + 6, 3],
        )
        maps = max_pool(self._stem(self._padded(sample)), 3, 2, padding=1)
        shape = [count, len(units), *[-(-side // 2)] * 2]
        self._units, self._stages = [units], []
        for stage in stages:
            into = _stage_units(stage, stage[0].downsample[1]) if stage[0].downsample else units
            blocks = []
            for block in stage:
                blocks.append(_Block(block, maps, shape, units, into))
                maps, shape, units = blocks[-1](maps), blocks[-1].shape, into
            self._stages.append(blocks)
            self._units.append(units)

    def __call__(self, pixels: Tensor) -> Tensor:
        maps = self._stem(self._padded(pixels))
        means = [_means(maps, self._units[0])]
        maps = max_pool(maps, 3, 2, padding=1)
        for blocks, units in zip(self._stages, self._units[1:], strict=True):
            for block in blocks:
                maps = block(maps)
            means.append(_means(maps, units))
        return torch.cat(means, 1)

    def _padded(self, pixels: Tensor) -> Tensor:
        """With the colour that normalises to zero, and to even sides."""
        last = 3 + pixels.shape[1] % 2
        border = 3, last, 3, last, cv2.BORDER_CONSTANT
        padded = [cv2.copyMakeBorder(patch, *border, value=self._border) for patch in pixels.numpy()]
        return torch.stack([torch.from_numpy(patch) for patch in padded])


def _means(maps: Tensor, units: Tensor) -> Tensor:
    """Rows are added first, by OpenCV, since PyTorch would copy the bytes into a wider type."""
    averaged(maps, units)
    count, channels, height, width = maps.shape
    rows = maps.permute(0, 2, 3, 1).reshape(count, height, -1).numpy()
    sums = [torch.from_numpy(cv2.reduce(each, 0, cv2.REDUCE_SUM, dtype=cv2.CV_32S)) for each in rows]
    return torch.cat(sums).view(count, width, channels).sum(1) * (units / (height * width))
