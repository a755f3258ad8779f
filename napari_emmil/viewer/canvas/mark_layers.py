"""Marks drawn on the slide, and drawing a region with the mouse."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import shapely
from napari.layers import Vectors
from shapely.geometry.base import BaseGeometry

from napari_emmil.arrays import Floats
from napari_emmil.export.drawing.colours import MARK_COLOURS, rgb
from napari_emmil.review.annotation_files import valid_area
from napari_emmil.study.reviews import Kind, Note
from napari_emmil.viewer import host
from napari_emmil.viewer.canvas.heatmap_layers import OVERLAY_KEY
from napari_emmil.viewer.canvas.slide_layer import SlideCanvas, assign, suits
from napari_emmil.viewer.session.latest import Latest
from napari_emmil.viewer.session.reviewing import Reviewing
from napari_emmil.viewer.widgets.timers import single_shot

MARKS, REGION = "Marks", "Drawn region"
_WIDTH = 3  # screen pixels
_MOST_POINTS = 30_000
_INSET = 0.86


class Lines:
    """A layer that exists while it has lines. Vectors, because a Shapes layer triangulates every outline."""

    def __init__(self, canvas: SlideCanvas, name: str, width: float = _WIDTH) -> None:
        self._canvas, self._name, self._width = canvas, name, width
        self.layer: Vectors | None = None
        self._timer = single_shot(150, self._adjust)
        self._unveiling = single_shot(1, self._unveil)  # before a heatmap's layer is added, a frame later
        canvas.camera.events.zoom.connect(self._adjust_soon)
        canvas.viewer.layers.events.inserted.connect(self._adjust_soon)
        # Before the next slide's layer comes, which may be in other units.
        canvas.session.events.slide.connect(self.clear, max_args=0, priority=4)

    def show(self, segments: Floats, colours: Floats | str) -> None:
        """(n, 2 ends, level-0 x and y) segments."""
        if not len(segments) or not self._canvas.session.slide:
            return self.clear()
        layers = self._canvas.viewer.layers
        vectors = np.stack([segments[:, 0], segments[:, 1] - segments[:, 0]], axis=1)[..., ::-1]
        if self.layer is None or self.layer not in layers:
            self.layer = Vectors(
                vectors,
                name=self._name,
                vector_style="line",
                opacity=1,
                blending="translucent_no_depth",
                visible=False,  # adding it and first drawing it would together stall the window
                metadata={OVERLAY_KEY: True},
                **self._canvas.placement(),
            )
            host.simplify_thumbnail(self.layer)
            host.insert_unselected(layers, len(layers), self.layer)
            self._unveiling.start()
        else:
            self.layer.data = vectors
            place = self._canvas.placement()
            assign(self.layer, scale=place["scale"], translate=place["translate"])
        self.layer.edge_color = colours
        return self._adjust()

    def clear(self) -> None:
        """The empty layer stays a moment, since the next slide may have lines, and adding one is slow."""
        if self.layer is None or not suits(self.layer, self._canvas.session.slide):
            self._remove()
        elif len(self.layer.data):
            self.layer.data = self.layer.data[:0]
            self._timer.start()

    def release(self) -> None:
        self._timer.stop()
        self._unveiling.stop()
        self._canvas.session.events.slide.disconnect(self.clear)
        self._canvas.camera.events.zoom.disconnect(self._adjust_soon)
        self._canvas.viewer.layers.events.inserted.disconnect(self._adjust_soon)
        self._remove()

    def _remove(self) -> None:
        layer, self.layer = self.layer, None
        if layer is not None and layer in self._canvas.viewer.layers:
            self._canvas.viewer.layers.remove(layer)

    def _unveil(self) -> None:
        if self.layer is not None:
            self.layer.visible = self._canvas.session.overlays

    def _adjust_soon(self) -> None:
        if self.layer is not None:
            self._timer.start()

    def _adjust(self) -> None:
        """Keep the lines' width on screen, and keep them above the heatmaps."""
        layers = self._canvas.viewer.layers
        if self.layer is None or self.layer not in layers:
            return
        if not len(self.layer.data):
            self._remove()
            return
        width = self._width / self._canvas.camera.zoom / self.layer.scale[-1]
        if width != self.layer.edge_width:
            self.layer.edge_width = width
        place = layers.index(self.layer)
        if not all(isinstance(above, Vectors) for above in list(layers)[place:]):
            layers.move(place, len(layers))


class MarkLayer:
    def __init__(self, canvas: SlideCanvas, reviewing: Reviewing) -> None:
        self._reviewing = reviewing
        self.lines, self.tracing = Lines(canvas, MARKS), Latest(canvas.session.jobs)

    def prepare(self) -> None:
        if (session := self._reviewing.session).run:
            session.jobs.in_thread(prepare_vectors, lambda _: None)

    def start_afresh(self) -> None:
        self.lines.clear()
        self.draw()

    def draw(self) -> None:
        if marks := [entry.note for entry in self._reviewing.entries if entry.note.shape is not None]:
            self.tracing.ask(partial(trace, marks), lambda traced: self.lines.show(*traced))
        else:
            self.tracing.cancel()
            self.lines.clear()


class Lasso:
    """While it is on, a drag on the slide draws a region instead of moving the slide."""

    def __init__(self, canvas: SlideCanvas, on_change: Callable[[], object]) -> None:
        self._canvas, self._on_change = canvas, on_change
        self.lines = Lines(canvas, REGION)
        self.region: BaseGeometry | None = None
        self.active = False

    def start(self) -> None:
        self.clear()
        if self._canvas.session.slide:
            self._canvas.session.jobs.in_thread(prepare_vectors, lambda _: None)
            self._canvas.session.overlays = True
            self._switch(True)
            self._on_change()

    def clear(self) -> None:
        self._switch(False)
        self.region = None
        self.lines.clear()
        self._on_change()

    def _switch(self, active: bool) -> None:
        if active != self.active:
            self.active, viewer = active, self._canvas.viewer
            (viewer.mouse_drag_callbacks.append if active else viewer.mouse_drag_callbacks.remove)(self._drag)
            viewer.cursor.style = "cross" if active else "standard"
            self._canvas.camera.mouse_pan = not active

    def _drag(self, _: object, event: Any) -> Iterator[None]:
        points = [self._canvas.point_from_world(event.position)]
        yield
        while event.type == "mouse_move" and self.active:
            points.append(self._canvas.point_from_world(event.position))
            self.lines.show(np.stack([points[:-1], points[1:]], axis=1), "black")
            yield
        if not self.active:
            return
        points.append(self._canvas.point_from_world(event.position))
        area = valid_area(shapely.Polygon(points if len(points) > 3 else ()))
        self.lines.show(edges(np.array([area]))[0], "black")
        if not area.is_empty:
            self.region = area
            self._switch(False)
            self._on_change()


def trace(marks: Sequence[Note]) -> tuple[Floats, Floats]:
    """Segments and their RGB colours, later marks on top."""
    prepare_vectors()
    shapes = np.array([mark.shape for mark in marks])
    tolerance = 1.0
    while shapely.get_num_coordinates(shapes).sum() > _MOST_POINTS and tolerance < 1000:
        shapes, tolerance = shapely.simplify(shapes, tolerance), 2 * tolerance
    segments, owners = edges(shapes)
    # A patch's mark is drawn inside it, clear of its neighbours', and struck through if it is a refusal.
    corners = shapely.bounds(shapes).reshape(-1, 2, 2)
    sides, centres = corners[:, 1] - corners[:, 0], corners.mean(axis=1, keepdims=True)
    patches = np.isclose(shapely.area(shapes), sides.prod(axis=1)) & np.isclose(sides[:, 0], sides[:, 1], 0.2)
    patches &= [mark.kind is not Kind.OUTLINE for mark in marks]
    struck = np.flatnonzero(
        patches & [mark.kind in (Kind.NOT_DISCRIMINATIVE, Kind.ARTEFACT) for mark in marks]
    )
    segments, owners = np.concatenate([segments, corners[struck]]), np.concatenate([owners, struck])
    inset = np.minimum((1 - _INSET) * sides.min(axis=1), 40) / sides.min(axis=1) * patches
    segments = segments + (centres[owners] - segments) * inset[owners, None, None]
    last = {wkb: index for index, wkb in enumerate(shapely.to_wkb(shapes))}
    order = np.argsort(owners, kind="stable")
    order = order[np.isin(owners[order], list(last.values()))]
    return segments[order], np.array([rgb(MARK_COLOURS[mark.kind]) for mark in marks])[owners[order]] / 255


def prepare_vectors() -> None:
    """Call it off the GUI thread, which napari's first Vectors layer would stall with this import."""
    import_module("pandas")


def edges(shapes: Any) -> tuple[Floats, Any]:
    """The edges of all rings, and the index of the shape that each belongs to."""
    polygons, of_polygon = shapely.get_parts(shapes, return_index=True)
    rings, of_ring = shapely.get_rings(polygons, return_index=True)
    points, ring = shapely.get_coordinates(rings, return_index=True)
    starts = np.flatnonzero(ring[:-1] == ring[1:])
    return np.stack([points[starts], points[starts + 1]], axis=1), of_polygon[of_ring[ring[starts]]]
