"""The small things that synthetic tissue is made of, at 1 µm/px.

They are RGBA images whose first three channels hold amounts of haematoxylin, eosin and haemoglobin.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from napari_emmil.arrays import Floats

ANGLES = 24
"""Shapes come in this many directions over half a turn: shape `i` points in direction `i % ANGLES`."""
_VARIANTS = 4
_CLEAR = (2, 6, 0)

Layer = tuple[Floats, tuple[Floats | float, Floats | float, Floats | float]]
"""Opacity, and the three amounts."""


@dataclass(frozen=True)
class Shapes:
    halos: list[Image.Image]
    round_nuclei: list[Image.Image]
    spindle_nuclei: list[Image.Image]
    fibres: list[Image.Image]
    vacuoles: list[Image.Image]
    glia: list[Image.Image]
    neurons: list[Image.Image]
    walls: list[Image.Image]
    lumens: list[Image.Image]
    red_cells: list[Image.Image]


@functools.cache
def shapes() -> Shapes:
    rng = np.random.default_rng(0)
    count = ANGLES * _VARIANTS

    def family(size: int, paint: Callable[[_Brush], Image.Image]) -> list[Image.Image]:
        return [paint(_Brush(size, np.pi * index / ANGLES, rng)) for index in range(count)]

    return Shapes(
        halos=family(24, lambda b: _flatten(b.oval(9.6, 8.8, (24, 92, 0)), b.oval(8.2, 7.5, (5, 14, 0)))),
        round_nuclei=family(14, lambda b: _flatten(b.nucleus(4.4, 4.1, 150))),
        spindle_nuclei=family(
            36, lambda b: _flatten(b.oval(15, 3.4, (10, 135, 0)), b.nucleus(8.2, 2.6, 145))
        ),
        fibres=family(72, lambda b: _flatten(*(b.strand() for _ in range(7)))),
        vacuoles=family(12, lambda b: _flatten(b.oval(3.2, 1.8, (3, 16, 0)))),
        glia=family(12, lambda b: _flatten(b.nucleus(2.9, 2.5, 165))),
        neurons=family(28, lambda b: _flatten(b.oval(9.5, 6, (48, 85, 0)), b.nucleus(3.8, 3.6, 62))),
        walls=family(28, lambda b: _flatten(b.oval(10, 9, (22, 125, 0)))),
        lumens=family(20, lambda b: _flatten(b.oval(6.5, 5.8, _CLEAR))),
        red_cells=family(10, lambda b: _flatten(b.oval(3.2, 2.6, (0, 70, 120)))),
    )


class _Brush:
    """Paints layers of one shape, in coordinates along and across its direction."""

    def __init__(self, size: int, angle: float, rng: np.random.Generator) -> None:
        y, x = np.mgrid[:size, :size] - size / 2 + rng.uniform(size=(2, 1, 1))
        self.along = x * np.cos(angle) + y * np.sin(angle)
        self.across = y * np.cos(angle) - x * np.sin(angle)
        self.scale = rng.uniform(0.85, 1.15)
        self.rng = rng

    def oval(self, length: float, width: float, amounts: tuple[float, float, float]) -> Layer:
        return self._depth(length, width).clip(0, 1), amounts

    def nucleus(self, length: float, width: float, darkness: float) -> Layer:
        depth = self._depth(length, width)
        chromatin = self.rng.normal(1, 0.17, depth.shape) + 0.25 * (depth < 1.6)
        return depth.clip(0, 1), (darkness * self.rng.uniform(0.7, 1.15) * chromatin, 50, 0)

    def strand(self) -> Layer:
        offset, phase, tilt = self.rng.uniform((-11, 0, -0.12), (11, 7, 0.12))
        distance = self.across - offset - tilt * self.along - 1.3 * np.sin(self.along / 7 + phase)
        opacity = np.exp(-(distance**2) / 1.1 - (self.along / 27) ** 4)
        return 0.8 * opacity, _CLEAR if self.rng.uniform() < 0.33 else (14, self.rng.uniform(105, 165), 0)

    def _depth(self, length: float, width: float) -> Floats:
        """Roughly the distance in pixels inside the outline of an uneven ellipse."""
        bearing = np.arctan2(self.across / width, self.along / length)
        outline = self.scale * (1 + 0.05 * np.sin(3 * bearing + self.rng.uniform(0, 7)))
        return np.asarray((outline - np.hypot(self.along / length, self.across / width)) * width * 0.8 + 0.5)


def _flatten(*layers: Layer) -> Image.Image:
    images = [
        Image.fromarray(np.dstack(np.broadcast_arrays(*amounts, 255 * opacity)).clip(0, 255).astype(np.uint8))
        for opacity, amounts in layers
    ]
    return functools.reduce(Image.alpha_composite, images)
