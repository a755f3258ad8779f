"""3×3 convolutions with a quarter of the multiplications: F(4×4, 3×3) of Lavin and Gray (2016).

oneDNN has no such kernel for AVX2, where its direct convolution already runs at the processor's limit.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

_TILE, _WINDOW = 4, 6  # each 6×6 window of the input gives a 4×4 tile of the output
_FEWEST_TILES = 40  # in a batch; with fewer, fetching four times the weights takes all that is saved
_FEWEST_CHANNELS = 32

# The three transforms evaluate polynomials at 0, 1, -1, 2, -2 and infinity.
_OF_WINDOWS = torch.tensor(
    [
        [4.0, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_OF_KERNELS = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OF_PRODUCTS = torch.tensor(
    [[1.0, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)


def winograd_pays(conv: nn.Conv2d, shape: Sequence[int]) -> bool:
    """For float32 input of about that shape."""
    return (
        torch.backends.cpu.get_cpu_capability() == "AVX2"
        and (conv.kernel_size, conv.groups) == ((3, 3), 1)
        and conv.stride == conv.padding == conv.dilation == (1, 1)
        and conv.in_channels >= _FEWEST_CHANNELS
        and shape[0] * (shape[2] // _TILE + 1) * (shape[3] // _TILE + 1) >= _FEWEST_TILES
    )


class WinogradConv:
    """Stands in for a `FusedConv` of stride 1 and padding 1."""

    def __init__(self, weight: Tensor, bias: Any, shape: Sequence[int]) -> None:
        kernels = weight.detach().permute(2, 3, 1, 0)
        self._weights = _transformed(kernels, _OF_KERNELS).view(-1, *kernels.shape[2:])
        self._bias = bias.detach()
        self.shape = [shape[0], len(weight), *shape[2:]]

    def __call__(self, maps: Tensor, activation: str = "relu") -> Tensor:
        maps = self._convolve(maps)
        return maps.relu_() if activation == "relu" else maps

    def add_to(self, shortcut: Tensor, maps: Tensor) -> Tensor:
        return shortcut.add_(self._convolve(maps)).relu_()

    def _convolve(self, maps: Tensor) -> Tensor:
        count, channels, height, width = maps.shape
        margins = 0, 0, 1, 1 + -width % _TILE, 1, 1 + -height % _TILE
        padded = nn.functional.pad(maps.permute(0, 2, 3, 1), margins)
        windows = padded.unfold(1, _WINDOW, _TILE).unfold(2, _WINDOW, _TILE).permute(4, 5, 0, 1, 2, 3)
        rows, columns = windows.shape[3:5]
        products = _transformed(windows, _OF_WINDOWS).view(_WINDOW**2, -1, channels) @ self._weights
        products = products.view(_WINDOW, _WINDOW, -1, len(self._bias))
        products[1, 1] += self._bias  # the one product that every pixel of a tile takes once
        tiles = _transformed(products, _OF_PRODUCTS).view(_TILE, _TILE, count, rows, columns, -1)
        whole = tiles.permute(2, 3, 0, 4, 1, 5).reshape(count, rows * _TILE, columns * _TILE, -1)
        return whole[:, :height, :width].permute(0, 3, 1, 2)


def _transformed(squares: Tensor, matrix: Tensor) -> Tensor:
    """The matrix applied along each of the first two axes. The other axes become one."""
    outputs, inputs = matrix.shape
    return matrix @ (matrix @ squares.reshape(inputs, -1)).view(outputs, inputs, -1)
