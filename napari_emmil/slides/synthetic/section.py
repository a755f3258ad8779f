"""Draws one synthetic, H&E-like section on glass, at 1 µm/px. No patient's tissue is involved."""

import numpy as np
from PIL import Image, ImageChops
from scipy.special import expit

from napari_emmil.arrays import Floats, Ints, Mask
from napari_emmil.slides.synthetic.shapes import ANGLES, shapes

_MAP_STEP = 8  # pixels for each value of a map
_GRAIN_TILE = 509
_GLASS = (244, 243, 245)
_ABSORPTION = np.array([[0.70, 0.88, 0.34], [0.09, 0.58, 0.26], [0.13, 0.72, 0.62]])  # stain × RGB
_FULL_DENSITY = 100  # the amount of stain that absorbs as the table says


def draw_section(width: int, height: int, round_share: float, rng: np.random.Generator) -> Image.Image:
    """Normal-looking tissue around a lesion, of which `round_share` has round cells and the rest spindles."""
    section = _Section(width, height, round_share, rng)
    section.add_cells()
    section.add_vessels()
    return section.stained()


class _Section:
    """Coarse maps of what lies where, and a canvas that holds amounts of stain."""

    def __init__(self, width: int, height: int, round_share: float, rng: np.random.Generator) -> None:
        self.size, self.rng = (width, height), rng
        self.depth = self._outline()
        inside = self.depth > 0
        reach = min(self.size)
        lesion = self._divide(self._noise(reach / 2.2), inside, rng.uniform(0.6, 0.72))
        self.round = lesion * self._divide(self._noise(reach / 1.8), inside & (lesion > 0.5), round_share)
        self.spindle, self.normal = lesion - self.round, 1 - lesion
        self.crowding = expit(1.1 + self._noise(260, roughness=0.6))
        self.direction = 1.1 * self._noise(420, roughness=0.25)
        self.canvas = self._ground()

    def add_cells(self) -> None:
        kinds = shapes()
        self._stamp(kinds.fibres, self._scatter(21, self.spindle))
        self._stamp(kinds.vacuoles, self._scatter(26, 0.9 * (1.2 - self.crowding), disorder=1))
        self._stamp(kinds.glia, self._scatter(23, 0.1 + 0.55 * self.crowding * self.normal, disorder=1))
        self._stamp(kinds.neurons, self._scatter(70, self.normal * (1.1 - self.crowding), disorder=1))
        self._stamp(kinds.spindle_nuclei, self._scatter(16, self.spindle * self.crowding))
        round_cells = self._scatter(14.5, self.round * (0.25 + 0.8 * self.crowding), disorder=0.3)
        self._stamp(kinds.halos, round_cells)
        self._stamp(kinds.round_nuclei, round_cells)

    def add_vessels(self) -> None:
        kinds = shapes()
        for start in self._scatter(230, np.full_like(self.depth, 0.6), disorder=1):
            steps = 2 + int(self.rng.exponential(14))
            heading = self.rng.uniform(0, 7) + self.rng.normal(0, 0.16, steps).cumsum()
            path = start + (3 * np.column_stack([np.cos(heading), np.sin(heading)])).cumsum(axis=0)
            self._stamp(kinds.walls, path)
            self._stamp(kinds.glia, path[::4] + self.rng.normal(0, 7, path[::4].shape))
            self._stamp(kinds.lumens, path)
            self._stamp(kinds.red_cells, path + self.rng.normal(0, 2.4, path.shape))

    def stained(self) -> Image.Image:
        """Cut the section out, and shine light through stains whose strength varies from slide to slide."""
        depth = self._enlarge(128 + 1500 * self.depth)
        frayed = ImageChops.add(depth, self._grain(5, 5), offset=-128)
        outline = frayed.point([min(max(40 * (level - 126), 0), 255) for level in range(256)])
        amounts = Image.new("RGB", self.size)
        amounts.paste(self.canvas, mask=outline)
        absorption = _ABSORPTION * self.rng.uniform(0.88, 1.12, (3, 1))
        density = amounts.convert("RGB", tuple(np.pad(absorption.T * 0.8, ((0, 0), (0, 1))).ravel()))
        light = np.outer(_GLASS, np.exp(-np.arange(256) / (0.8 * _FULL_DENSITY)))
        return density.point(light.round().astype(int).ravel().tolist())

    def _outline(self) -> Floats:
        """Positive inside the section: a lobed oval, with a few tears."""
        rough = self._noise(min(self.size) / 2.2, roughness=0.48)
        y, x = np.meshgrid(*(np.linspace(-1, 1, count) for count in rough.shape), indexing="ij")
        depth = 0.16 * rough - np.hypot(x, y) - 0.6 * np.maximum(abs(x), abs(y)) ** 12
        depth -= np.quantile(depth, self.rng.uniform(0.42, 0.5))
        tears = 0.3 * abs(self._noise(700, roughness=0.35)) + 0.022 * (1.0 + self._noise(500))
        return np.asarray(np.minimum(depth, tears))

    def _ground(self) -> Image.Image:
        mottle = 1 + 0.11 * self._noise(300, roughness=0.75)
        haematoxylin = (7 + 9 * self.round + 4 * self.spindle) * mottle
        eosin = (56 + 10 * self.round + 8 * self.spindle) * mottle
        return Image.merge(
            "RGB",
            [
                self._enlarge(haematoxylin),
                ImageChops.add(self._enlarge(eosin), self._grain(2, 17), offset=-128),
                Image.new("L", self.size),
            ],
        )

    def _divide(self, field: Floats, within: Mask, share: float) -> Floats:
        """Near 1 in that share of `within`, near 0 elsewhere, with a margin in which the two mingle."""
        if share in (0, 1):
            return np.full_like(field, share)
        return np.asarray(expit(9 * (field - np.quantile(field[within], 1 - share))))

    def _noise(self, feature_size: float, roughness: float = 0.4) -> Floats:
        """A smooth random map of unit spread. Each finer octave is `roughness` times as strong."""
        columns, rows = (side // _MAP_STEP for side in self.size)
        total = np.zeros((rows, columns), np.float32)
        for octave in range(5):
            knots = [2 + int(side * 2**octave / feature_size) for side in reversed(self.size)]
            coarse = Image.fromarray(self.rng.standard_normal(knots, np.float32))
            total += roughness**octave * np.asarray(coarse.resize((columns, rows), Image.Resampling.BICUBIC))
        return np.asarray((total - total.mean()) / total.std())

    def _grain(self, feature_size: int, strength: float) -> Image.Image:
        """Fine full-size noise around 128."""
        knots = self.rng.normal(128, strength, (_GRAIN_TILE // feature_size,) * 2).astype(np.uint8)
        tile = np.asarray(Image.fromarray(knots).resize((_GRAIN_TILE,) * 2, Image.Resampling.BICUBIC))
        width, height = self.size
        return Image.fromarray(np.pad(tile, ((0, height), (0, width)), "wrap")[:height, :width])

    def _enlarge(self, values: Floats) -> Image.Image:
        small = Image.fromarray(values.clip(0, 255).astype(np.uint8))
        return small.resize(self.size, Image.Resampling.BILINEAR)

    def _scatter(self, spacing: float, chance: Floats, disorder: float = 0.5) -> Floats:
        """(n, 2) x, y of a shaken honeycomb over the section, each point kept with the map's chance."""
        x, y = np.meshgrid(*(np.arange(0.0, side, spacing) for side in self.size))
        x[::2] += spacing / 2
        points = np.column_stack([x.ravel(), y.ravel()])
        points += spacing * self.rng.uniform(-disorder, disorder, points.shape)
        where = self._map_index(points)
        return points[(self.depth[where] > -0.02) & (self.rng.uniform(size=len(points)) < chance[where])]

    def _stamp(self, family: list[Image.Image], points: Floats) -> None:
        """Paste one of the family at each point, turned roughly along the local direction."""
        angle = self.direction[self._map_index(points)] + self.rng.normal(0, 0.2, len(points))
        variant = self.rng.integers(len(family) // ANGLES, size=len(points))
        chosen = np.rint(angle / np.pi * ANGLES).astype(int) % ANGLES + ANGLES * variant
        corners = (points - family[0].width / 2).astype(int)
        for index, (x, y) in zip(chosen.tolist(), corners.tolist(), strict=True):
            self.canvas.paste(family[index], (x, y), family[index])

    def _map_index(self, points: Floats) -> tuple[Ints, Ints]:
        rows, columns = (points[:, ::-1] // _MAP_STEP).astype(int).clip(0, np.array(self.depth.shape) - 1).T
        return rows, columns
