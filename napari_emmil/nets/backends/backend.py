"""From a model's weights to a `PatchNetwork`, in PyTorch's plain layers on any device."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from napari_emmil.nets.batches import BatchedNetwork
from napari_emmil.nets.cnn import PatchCnn
from napari_emmil.nets.device import Device, mixed_precision
from napari_emmil.nets.preprocessing import Preprocessing
from napari_emmil.nets.readout import EncoderNetwork

Forward = Callable[[Tensor], Tensor]

_DENSE_ROWS = 16


@dataclass(frozen=True)
class Backend:
    """A faster one replaces `from_pixels`, `embedder` or `convolutions` for the models that it knows."""

    device: Device

    def encoder(self, model: nn.Module, preprocessing: Preprocessing) -> BatchedNetwork:
        """Gives embeddings. It takes `model` over, and may change it."""
        forward = self.from_pixels(model.float().eval().requires_grad_(False), preprocessing)
        first = next((layer for layer in model.modules() if isinstance(layer, nn.Conv2d)), None)
        padded = bool(first and first.padding != (0, 0))
        return EncoderNetwork(forward, preprocessing.side, self.device, padded)

    def scorer(self, cnn: PatchCnn, size: int) -> BatchedNetwork:
        """Gives the class probabilities, then the last hidden layer."""
        cnn.requires_grad_(False).to(self.device.torch)

        def finish(features: Tensor) -> Tensor:
            """In float32, and always on as many rows: a product's rounding depends on its shape."""
            padded = nn.functional.pad(features.float(), (0, 0, 0, -len(features) % _DENSE_ROWS))
            hidden = [cnn.penultimate(rows) for rows in torch.split(padded, _DENSE_ROWS)]
            outputs = [torch.cat([cnn.output(rows).softmax(1), rows], 1) for rows in hidden]
            return torch.cat(outputs)[: len(features)]

        width = cnn.output.out_features + cnn.hidden
        return BatchedNetwork(self.convolutions(cnn, size), width, size, self.device, finish)

    def from_pixels(self, model: nn.Module, preprocessing: Preprocessing) -> Forward:
        """What `model` makes of uint8 (n, S, S, 3) patches."""
        side = preprocessing.side
        embed = self.embedder(model, side)
        # Whole rows, because broadcasting over an axis of three is slow.
        mean, std = (
            255 * torch.tensor(values, device=self.device.torch).repeat(side, 1)
            for values in (preprocessing.mean, preprocessing.std)
        )

        def forward(pixels: Tensor) -> Tensor:
            values = pixels.float()
            if values.shape[1] != side:
                planes = nn.functional.interpolate(
                    values.permute(0, 3, 1, 2), side, mode="bicubic", antialias=True
                )
                values = planes.clamp_(0, 255).permute(0, 2, 3, 1)
            return embed(values.sub_(mean).div_(std).permute(0, 3, 1, 2))

        return forward

    def embedder(self, model: nn.Module, side: int) -> Forward:
        """What `model` does to normalised (n, 3, side, side) images."""
        # Normalisation layers and residual sums stay in float32. The rest is cast once, not on every call.
        for layer in model.modules():
            if type(layer) in (nn.Conv2d, nn.Linear):
                layer.to(self.device.dtype)
            if isinstance(layer, nn.Conv2d):
                layer.to(memory_format=torch.channels_last)
        return self._in_precision(model.to(self.device.torch))

    def convolutions(self, cnn: PatchCnn, size: int) -> Forward:
        """What `cnn.features` does."""
        return self._in_precision(cnn.features)

    def _in_precision(self, layers: Forward) -> Forward:
        def forward(inputs: Tensor) -> Tensor:
            with mixed_precision(self.device):
                return layers(inputs)

        return forward
