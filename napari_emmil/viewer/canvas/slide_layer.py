"""The open slide in the canvas: its layer, its coordinates and the camera."""

from functools import partial
from pathlib import Path
from typing import Any

import napari
import numpy as np
from napari.utils.colormaps import Colormap

from napari_emmil.arrays import Floats
from napari_emmil.errors import EmmilError
from napari_emmil.slides.geometry import MPP_AT_1X, Box
from napari_emmil.slides.slide import Slide
from napari_emmil.viewer.reader import SLIDE_KEY, placement, show_scale_bar, slide_layer
from napari_emmil.viewer.session.session import Session
from napari_emmil.viewer.session.state import OpenSlide
from napari_emmil.viewer.widgets.timers import FRAME_MILLISECONDS, single_shot


class SlideCanvas:
    """Keeps one slide layer and `session.slide` in step, whichever of them changes.

    Points are level-0 (x, y) from the slide's corner. napari's world is (y, x) in µm from the middle of
    the first pixel.
    """

    def __init__(self, viewer: napari.Viewer, session: Session) -> None:
        self.viewer, self.session = viewer, session
        self.camera = viewer.scene.camera
        self.layer: Any = None
        self._offered: Any = None
        self._fitted: tuple[float, ...] | None = None
        # After the slide is drawn: the first bar takes as long as the first slide.
        self._scale_bar = single_shot(3 * FRAME_MILLISECONDS, partial(show_scale_bar, viewer))
        session.events.slide.connect(self._show_slide, priority=2)
        viewer.layers.events.removed.connect(self._on_removed)
        viewer.canvas.events.size.connect(self._on_resized)
        self.camera.events.center.connect(self._on_moved)
        self.camera.events.zoom.connect(self._on_moved)

    def close(self) -> None:
        self._scale_bar.stop()

    def placement(self) -> dict[str, Any]:
        """`scale`, `translate` and `units` for a layer whose data coordinates are level-0 (y, x) points."""
        assert self.session.slide
        place = placement(self.session.slide.reader)
        return place | {"translate": tuple(-step / 2 for step in place["scale"])}

    def point_from_world(self, position: Any) -> tuple[float, float]:
        y, x = np.asarray(position[-2:]) / self._scale + 0.5
        return float(x), float(y)

    def world_from_point(self, x: float, y: float) -> Floats:
        return np.asarray((np.array([y, x]) - 0.5) * self._scale)

    def visible_box(self) -> Box:
        height, width = np.array(self.viewer.canvas.size) / self.camera.zoom / self._scale
        x, y = self.point_from_world(self.camera.center)
        return Box(x - width / 2, y - height / 2, float(width), float(height))

    def centre_on(self, x: float, y: float) -> None:
        self.camera.center = tuple(self.world_from_point(x, y))

    def pan(self, across: int, down: int) -> None:
        """By a quarter of the view, but never off the slide."""
        if slide := self.session.slide:
            view, area = np.array(self.visible_box()), np.array(slide.reader.bounds)
            centre = view[:2] + view[2:] * (0.5 + np.array([across, down]) / 4)
            self.centre_on(*np.clip(centre, area[:2], area[:2] + area[2:]))

    def fly_to(self, box: Box, room: float = 3) -> None:
        """Centre a box, with `room` times its size in view."""
        size = np.array([box.height, box.width]) * self._scale * room
        self.camera.zoom = float((self.viewer.canvas.size / size).min())
        self.centre_on(box.x + box.width / 2, box.y + box.height / 2)

    def fit(self) -> None:
        if slide := self.session.slide:
            self.fly_to(slide.reader.bounds, 1.04)
            self._fitted = self.camera.zoom, *self.camera.center

    @property
    def power(self) -> float | None:
        """The objective that the view equals; None while the scale is unknown."""
        slide = self.session.slide
        return self.camera.zoom * MPP_AT_1X if slide and slide.reader.spacing else None

    def set_power(self, power: float) -> None:
        if self.power:
            self.camera.zoom = power / MPP_AT_1X

    @property
    def plane(self) -> int:
        """The focal plane in view."""
        return round(self.viewer.dims.point[-3]) if self.layer and self.layer.ndim == 3 else 0

    def adopt_newest(self) -> None:
        """Make the slide that napari's own File > Open added last the session's slide."""
        added = [each for each in self.viewer.layers if SLIDE_KEY in each.metadata and each is not self.layer]
        if not added:
            return
        paths: list[Path] = [layer.metadata[SLIDE_KEY] for layer in added]
        # Slides share their origin, so a second one would lie under the first one's heatmap.
        for layer in added[:-1]:
            self.viewer.layers.remove(layer)
        self.session.paths = tuple(dict.fromkeys([*self.session.paths, *paths]))
        self._offered = added[-1]
        try:
            self.session.open_slide(paths[-1])
        except EmmilError as error:
            self.viewer.layers.remove(added[-1])
            self.session.report_error(error)

    @property
    def _scale(self) -> Floats:
        return np.asarray(self.layer.scale[-2:]) if self.layer else np.ones(2)

    def _show_slide(self) -> None:
        slide, layers = self.session.slide, self.viewer.layers
        old, offered, self.layer, self._offered = self.layer, self._offered, None, None
        if offered and slide and tuple(offered.scale[-2:]) == placement(slide.reader)["scale"]:
            self.layer, offered = offered, None
        elif (
            old and slide and not offered and suits(old, slide) and (old.ndim, slide.reader.planes) == (2, 1)
        ):
            _refill(old, slide.reader)
            self.layer, old = old, None
        for layer in (old, offered):
            if layer and layer in layers:
                layers.remove(layer)
        if slide is None:
            return
        if self.layer is None:
            data, options, _ = slide_layer(slide.reader)
            self.layer = napari.layers.Image(data, **options)
            layers.insert(0, self.layer)
        elif layers.index(self.layer):
            layers.move(layers.index(self.layer), 0)
        if self.layer.ndim == 3:
            self.viewer.dims.set_point(self.viewer.dims.ndim - 3, slide.plane)
        self._scale_bar.start()
        self.fit()
        self._on_moved()

    def _on_removed(self, event: Any) -> None:
        if event.value is self.layer:
            self.layer = None
            self.session.close_slide()

    def _on_resized(self) -> None:
        if self._fitted and np.allclose(self._fitted, (self.camera.zoom, *self.camera.center), rtol=0.01):
            self.fit()

    def _on_moved(self) -> None:
        self.session.jobs.look_at(self.visible_box() if self.layer else None)


def suits(layer: Any, slide: OpenSlide | None) -> bool:
    """Whether a layer is in the slide's units. napari cannot mix µm and pixels."""
    return slide is not None and (str(layer.units[-1]) == "pixel") == (slide.reader.spacing is None)


def _refill(layer: Any, slide: Slide) -> None:
    """Show another slide in a layer: removing one and adding one would stall the window."""
    layer.data, options, _ = slide_layer(slide)
    assign(layer, visible=True, **{key: options[key] for key in ("name", "metadata", "scale")})
    if not np.array_equal(layer.affine.affine_matrix, np.eye(3)):  # moved with napari's transform tool
        layer.affine = np.eye(3)


def assign(layer: Any, **values: Any) -> None:
    """napari redraws for every assignment, even of the same value."""
    for name, value in values.items():
        old = getattr(layer, name)
        if not (old.name == value.name if isinstance(value, Colormap) else np.array_equal(old, value)):
            setattr(layer, name, value)
