"""The heatmaps and the chosen patch's outline, as napari layers."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import napari
import numpy as np
from napari.utils.colormaps import Colormap, ensure_colormap
from qtpy.QtCore import QTimer

from napari_emmil.store.placement import as_drawn
from napari_emmil.viewer.heatmaps import Heatmaps
from napari_emmil.viewer.maps import GREY, CellMap, Ramp, Swatches
from napari_emmil.viewer.session import Session
from napari_emmil.viewer.stage import Stage

OUTLINE = "Chosen patch"
OVERLAY_KEY = "emmil_overlay"
"""In the metadata of any other layer that the key for hiding overlays should hide."""
_FILL_MILLISECONDS = 250
_CLICK_PIXELS = 4
_SPARE = [GREY, GREY]  # a stepped colormap needs two colours


@cache
def colormap(legend: Ramp | Swatches) -> Colormap:
    name = f"emmil-{hash(legend):x}"
    if isinstance(legend, Swatches):
        colours = [colour for _, colour in legend.items] + _SPARE
        return Colormap(colours, name=name, interpolation="zero")
    colours = ensure_colormap(legend.colormap).map(np.linspace(0, 1, 256))
    return Colormap(colours, name=name, low_color=GREY if legend.grey else None)


class Overlays:
    """One map is visible at a time. Layers are reused from slide to slide, because adding one is slow."""

    def __init__(self, viewer: napari.Viewer, session: Session, heatmaps: Heatmaps, stage: Stage) -> None:
        self._viewer, self._session, self._heatmaps, self._stage = viewer, session, heatmaps, stage
        self.layers: dict[str, Any] = {}
        self._drawn: dict[str, CellMap] = {}
        self._drawing = False
        self._fill = _timer(_FILL_MILLISECONDS, heatmaps.update)
        self._tidy = _timer(0, self._remove_unused)
        heatmaps.changed.connect(self.draw)
        session.cells_scored.connect(self._on_cells_scored)
        session.events.slide.connect(self._on_slide, priority=4)
        for field in ("selected_cell", "unfinished", "result"):
            session.events[field].connect(self._outline, max_args=0)
        session.events.overlays.connect(self._on_toggled)
        for field in ("shown_map", "opacity"):
            session.events[field].connect(self.draw, max_args=0)
        viewer.layers.events.removed.connect(self._on_removed)
        viewer.mouse_drag_callbacks.append(self._on_press)

    def draw(self) -> None:
        maps, shown = self._heatmaps.maps, self._heatmaps.shown
        self._drawing = True
        try:
            for name in self._drawn.keys() - maps.keys():
                del self._drawn[name]
                self.layers[name].visible = False
                self.layers[name].data[:] = np.nan
                self._tidy.start()
            for name, cell_map in maps.items():
                if self._drawn.get(name) is not cell_map:
                    self._paint(cell_map)
                _set(self.layers[name], visible=cell_map is shown and self._session.overlays)
                if cell_map is shown:
                    _set(self.layers[name], opacity=self._session.opacity)
        finally:
            self._drawing = False

    def close(self) -> None:
        self._fill.stop()
        self._tidy.stop()

    def _paint(self, cell_map: CellMap) -> None:
        name, grid, legend = cell_map.name, cell_map.grid, cell_map.legend
        old, layer = self._drawn.get(name), self.layers.get(name)
        self._drawn[name] = cell_map
        image, result = cell_map.image, self._session.result
        if result and result.grid == grid:
            image, grid = as_drawn(image, grid, result.cells, result.boxes)
        alike = old and (old.grid, old.legend) == (cell_map.grid, legend)
        if layer and alike and layer.data.shape == image.shape:
            layer.data[:] = image
            layer.refresh(extent=False, thumbnail=False)
            return
        place = self._stage.placement()
        cell = np.array([grid.cell_height, grid.cell_width]) * place["scale"]
        limits = legend.limits if isinstance(legend, Ramp) else (-0.5, len(legend.items) + len(_SPARE) - 0.5)
        look = {
            "scale": tuple(cell),
            "translate": tuple(place["translate"] + cell / 2),  # napari centres a pixel on its coordinate
            "colormap": colormap(legend),
            "contrast_limits": list(limits),
        }
        if layer:
            layer.visible = False  # so that it is sliced once, when it is shown
            layer.data = image.copy()
            _set(layer, **look)
        else:
            layer = napari.layers.Image(image.copy(), name=name, units=place["units"], visible=False, **look)
            layer.events.visible.connect(partial(self._on_eye, name))
            self._add(name, layer, self._viewer.layers.index(self._stage.layer) + 1)

    def _outline(self) -> None:
        session, layer = self._session, self.layers.get(OUTLINE)
        source = session.result or session.unfinished
        if session.selected_cell is None or source is None:
            if layer:
                layer.visible = False
            return
        x, y, width, height = source.grid.boxes_from_cells(np.array([session.selected_cell]))[0]
        place = self._stage.placement()
        if layer is None:
            layer = napari.layers.Shapes(name=OUTLINE, ndim=2, opacity=1, **place)
            self._add(OUTLINE, layer, len(self._viewer.layers))
        _set(layer, scale=place["scale"], translate=place["translate"], visible=session.overlays)
        layer.data = []
        corners = [[y, x], [y, x + width], [y + height, x + width], [y + height, x]]
        # Black under white shows on any tissue and any heatmap.
        widths = [width / 9, width / 22]
        layer.add_rectangles(
            [corners] * 2, edge_width=widths, edge_color=["black", "white"], face_color="transparent"
        )
        layer.editable = False

    def _add(self, name: str, layer: Any, index: int) -> None:
        layers = self._viewer.layers
        active = layers.selection.active
        self.layers[name] = layer
        layers.insert(index, layer)
        layers.selection.active = active

    def _remove_unused(self) -> None:
        if self._session.analysis:
            return
        for name, layer in list(self.layers.items()):
            if name not in self._drawn and not (name == OUTLINE and self._drawn):
                self._viewer.layers.remove(layer)

    def _on_slide(self) -> None:
        slide = self._session.slide
        if slide is None or slide.reader.spacing is None:  # napari cannot mix µm and pixels
            for layer in list(self.layers.values()):
                if layer in self._viewer.layers:
                    self._viewer.layers.remove(layer)

    def _on_cells_scored(self) -> None:
        if not self._fill.isActive():
            self._fill.start()

    def _on_toggled(self, shown: bool) -> None:
        self.draw()
        self._outline()
        for layer in self._viewer.layers:
            if layer.metadata.get(OVERLAY_KEY):
                layer.visible = shown

    def _on_eye(self, name: str, event: Any) -> None:
        """The user switched a layer in napari's list."""
        if not self._drawing:
            self._session.shown_map = name if self.layers[name].visible else None
            self._session.overlays = True

    def _on_removed(self, event: Any) -> None:
        for name in [name for name, layer in self.layers.items() if layer is event.value]:
            del self.layers[name]
            self._drawn.pop(name, None)

    def _on_press(self, viewer: napari.Viewer, event: Any) -> Iterator[None]:
        """A click on tissue chooses its patch; a drag, or a click with a drawing tool, does not."""
        start, active = np.array(event.pos), viewer.layers.selection.active
        chooses = event.button == 1 and (active is None or active.mode == "pan_zoom")
        yield
        while event.type == "mouse_move":
            chooses &= np.abs(event.pos - start).max() <= _CLICK_PIXELS
            yield
        if chooses and (result := self._session.result):
            cell = result.grid.cell_from_point(*self._stage.point_from_world(event.position))
            self._session.selected_cell = cell if (result.cells == cell).all(axis=1).any() else None


def _timer(milliseconds: int, action: Any) -> QTimer:
    timer = QTimer()
    timer.setSingleShot(True)
    timer.setInterval(milliseconds)
    timer.timeout.connect(action)
    return timer


def _set(layer: Any, **values: Any) -> None:
    """napari redraws for every assignment, even of the same value."""
    for name, value in values.items():
        old = getattr(layer, name)
        if not (old.name == value.name if isinstance(value, Colormap) else np.array_equal(old, value)):
            setattr(layer, name, value)
