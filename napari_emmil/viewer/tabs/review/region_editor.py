"""Reshaping a region with the mouse: a loop that starts inside adds to it, and one from outside cuts."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from napari_emmil.review.annotation_files import valid_area
from napari_emmil.study.reviews import Note
from napari_emmil.viewer.canvas.mark_layers import Lasso, edges
from napari_emmil.viewer.canvas.slide_layer import SlideCanvas
from napari_emmil.viewer.session.reviewing import Reviewing


class EditingLasso(Lasso):
    """While it is `editing`, the first click takes up a saved mark, unless a region has just been drawn."""

    def __init__(self, canvas: SlideCanvas, reviewing: Reviewing, on_change: Callable[[], object]) -> None:
        super().__init__(canvas, on_change)
        self._reviewing = reviewing
        self.editing = False
        self.original: Note | None = None

    def edit(self) -> None:
        region = self.region
        self.start()
        self.editing, self.region = self.active, region
        self._draw([])
        self._on_change()

    def clear(self) -> None:
        self.editing, self.original = False, None
        super().clear()

    def _drag(self, viewer: object, event: Any) -> Iterator[None]:
        if not self.editing:
            yield from super()._drag(viewer, event)
            return
        points = [self._canvas.point_from_world(event.position)]
        start = shapely.Point(points[0])
        if self.region is None:
            marks = (entry.note for entry in reversed(self._reviewing.entries))
            self.original = next((m for m in marks if m.shape is not None and m.shape.covers(start)), None)
            self.region = self.original.shape if self.original else None
        else:
            yield
            while event.type == "mouse_move" and self.editing:
                points.append(self._canvas.point_from_world(event.position))
                self._draw(points)
                yield
            if self.region is not None and len(points) > 2:
                self.region = _reshaped(self.region, valid_area(shapely.Polygon(points)), start)
        self._draw([])
        self._on_change()

    def _draw(self, points: list[tuple[float, float]]) -> None:
        stroke = np.stack([points[:-1], points[1:]], axis=1).reshape(-1, 2, 2)
        outline = np.empty((0, 2, 2)) if self.region is None else edges(np.array([self.region]))[0]
        self.lines.show(np.concatenate([outline, stroke]), "black")


def _reshaped(region: BaseGeometry, loop: BaseGeometry, start: BaseGeometry) -> BaseGeometry:
    """Never nothing: a region is deleted on purpose, with its button."""
    changed = valid_area(region.union(loop) if region.covers(start) else region.difference(loop))
    return region if changed.is_empty else changed
