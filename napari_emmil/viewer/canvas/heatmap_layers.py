"""The heatmaps and the chosen patch's outline, as napari layers."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import napari
import numpy as np
from napari.utils.colormaps import Colormap, ensure_colormap
from numpy.typing import NDArray
from psygnal import Signal

from napari_emmil.export.drawing.cell_maps import GREY, CellMap, Ramp, Swatches, Tint
from napari_emmil.export.drawing.placement import as_drawn
from napari_emmil.slides.geometry import Grid
from napari_emmil.viewer import host
from napari_emmil.viewer.canvas.slide_layer import SlideCanvas, assign
from napari_emmil.viewer.session.overlays.heatmaps import Heatmaps
from napari_emmil.viewer.session.session import Session
from napari_emmil.viewer.widgets.timers import FRAME_MILLISECONDS, PatientTimer, single_shot

OUTLINE = "Chosen patch"
OVERLAY_KEY = "emmil_overlay"
"""In the metadata of any other layer that the key for hiding overlays should hide."""
_FILL_MILLISECONDS = 250
_CLICK_PIXELS = 4
_FRAME_SIDES = (36, 72, 144, 288)
_FRAME_PIXELS = 2  # on screen, at most, for each pixel of the frame
_SPARE = [GREY, GREY]  # a stepped colormap needs two colours


def colormap(legend: Ramp | Swatches) -> Colormap:
    if isinstance(legend, Swatches):
        return _stepped(legend)
    return _ramp(
        legend.colormap, GREY if legend.grey else "transparent" if isinstance(legend, Tint) else None
    )


@cache
def _stepped(legend: Swatches) -> Colormap:
    colours = [colour for _, colour in legend.items] + _SPARE
    return Colormap(colours, name=f"emmil-{hash(legend):x}", interpolation="zero")


@cache
def _ramp(colours: str | tuple[str, str], below: str | None) -> Colormap:
    steps = (
        ensure_colormap(colours).map(np.linspace(0, 1, 256)) if isinstance(colours, str) else list(colours)
    )
    return Colormap(steps, name=f"emmil-{hash((colours, below)):x}", low_color=below)


class HeatmapLayers:
    """One map is visible at a time. Layers are reused from slide to slide, because adding one is slow."""

    added = Signal(str)

    def __init__(
        self, viewer: napari.Viewer, session: Session, heatmaps: Heatmaps, canvas: SlideCanvas
    ) -> None:
        self._viewer, self._session, self._heatmaps, self._canvas = viewer, session, heatmaps, canvas
        self.layers: dict[str, Any] = {}
        self._drawn: dict[str, CellMap] = {}
        self._bared: dict[str, tuple[int, int] | None] = {}
        self._drawing = False
        self._filling: object = None
        self._fill = single_shot(_FILL_MILLISECONDS, heatmaps.update)
        self._tidy = PatientTimer(FRAME_MILLISECONDS, self._catch_up)
        heatmaps.changed.connect(self.draw)
        session.cells_scored.connect(self._on_cells_scored)
        session.events.slide.connect(self._on_slide, priority=4)
        # A frame after the camera has moved there: drawing both at once would stall the window.
        self._mark = PatientTimer(FRAME_MILLISECONDS, self._on_chosen)
        session.events.selected_cell.connect(lambda: self._mark.start())
        canvas.camera.events.zoom.connect(lambda: self._mark.start() if session.selected_cell else None)
        for field in ("unfinished", "result"):
            session.events[field].connect(self._outline, max_args=0)
        session.events.overlays.connect(self._on_toggled)
        for field in ("shown_map", "opacity"):
            session.events[field].connect(self.draw, max_args=0)
        viewer.layers.events.removed.connect(self._on_removed)
        viewer.mouse_drag_callbacks.append(self._on_press)

    @property
    def busy(self) -> bool:
        """Hidden layers are still being added, filled or removed."""
        return self._tidy.isActive()

    def draw(self) -> None:
        maps, shown = self._heatmaps.maps, self._heatmaps.shown
        if self._canvas.layer is None:  # napari has removed the slide, and its result is on the way out
            maps, shown = {}, None
        self._drawing = True
        try:
            for name in self._drawn.keys() - maps.keys():
                del self._drawn[name]
                assign(self.layers[name], visible=False)
                self.layers[name].data[:] = np.nan
                self._tidy.start()
            for name, cell_map in maps.items():
                if cell_map is shown or name in self._drawn:
                    self._paint(cell_map, self._session.selected_cell if cell_map is shown else None)
                    assign(self.layers[name], visible=cell_map is shown and self._session.overlays)
                else:
                    self._tidy.start()
            if shown:
                is_outlined = isinstance(shown.legend, Tint) and shown.legend.outlined
                assign(self.layers[shown.name], opacity=0 if is_outlined else self._session.opacity)
        finally:
            self._drawing = False

    def close(self) -> None:
        self._fill.stop()
        self._tidy.stop()
        self._mark.stop()

    def _paint(self, cell_map: CellMap, bare: tuple[int, int] | None = None) -> None:
        """The `bare` cell is under review, and is left untinted."""
        name, grid, legend = cell_map.name, cell_map.grid, cell_map.legend
        old, layer = self._drawn.get(name), self.layers.get(name)
        limits = _limits(legend)
        self._drawn[name] = cell_map
        if layer and old and old.image is cell_map.image and self._bared[name] == bare:
            assign(layer, colormap=colormap(legend), contrast_limits=limits)
            return
        self._bared[name] = bare
        image, result = cell_map.image.copy(), self._session.result
        if bare and result:
            (top, left), parts = bare, grid.rows // result.grid.rows
            image[top * parts : (top + 1) * parts, left * parts : (left + 1) * parts] = np.nan
        if result and result.grid == grid:
            image, grid = as_drawn(image, grid, result.cells, result.boxes)
        alike = old and (old.grid, old.legend) == (cell_map.grid, legend)
        if layer and alike and layer.data.shape == image.shape:
            layer.data[:] = image
            layer.refresh(extent=False, thumbnail=False)
            return
        place = self._canvas.placement()
        cell = np.array([grid.cell_height, grid.cell_width]) * place["scale"]
        look = {
            "scale": tuple(cell),
            "translate": tuple(place["translate"] + cell / 2),  # napari centres a pixel on its coordinate
            "colormap": colormap(legend),
            "contrast_limits": limits,
        }
        if layer:
            assign(layer, visible=False)  # so that it is sliced once, when it is shown
            layer.data = image
            assign(layer, **look)
        else:
            layer = napari.layers.Image(image, name=name, units=place["units"], visible=False, **look)
            layer.events.visible.connect(partial(self._on_eye, name))
            self._add(name, layer, self._viewer.layers.index(self._canvas.layer) + 1)

    def _on_chosen(self) -> None:
        self.draw()
        self._outline()

    def _outline(self) -> None:
        session, layer = self._session, self.layers.get(OUTLINE)
        source = session.result or session.unfinished
        if session.selected_cell is None or source is None:
            if layer:
                assign(layer, visible=False)
            return
        self._place_outline(source.grid, session.selected_cell, session.overlays)

    def _place_outline(self, grid: Grid, cell: tuple[int, int], visible: bool) -> None:
        x, y, width, height = grid.boxes_from_cells(np.array([cell]))[0]
        place = self._canvas.placement()
        size = np.array([height, width]) * place["scale"]
        fewest = size.max() * self._canvas.camera.zoom / _FRAME_PIXELS
        side = next((each for each in _FRAME_SIDES if each >= fewest), _FRAME_SIDES[-1])
        pixel = size / side
        # The frame's first pixel lies two outside the patch, and napari centres it on its coordinate.
        where = {"scale": pixel, "translate": self._canvas.world_from_point(x, y) - 1.5 * pixel}
        if OUTLINE not in self.layers:
            look = {"rgb": True, "blending": "translucent_no_depth", "units": place["units"]}
            layer = napari.layers.Image(_frame(side), name=OUTLINE, visible=visible, **look, **where)
            self._add(OUTLINE, layer, len(self._viewer.layers))
        assign(self.layers[OUTLINE], data=_frame(side), **where, visible=visible)

    def _add(self, name: str, layer: Any, index: int) -> None:
        self.layers[name] = layer
        host.insert_unselected(self._viewer.layers, index, layer)
        self.added.emit(name)

    def _catch_up(self) -> None:
        """Fill one hidden map's layer or remove one unused layer. All at once would stall the window."""
        maps = self._heatmaps.maps
        unused = [name for name in self.layers if name not in maps and not (name == OUTLINE and maps)]
        if waiting := [each for name, each in maps.items() if name not in self._drawn]:
            self._paint(waiting[0])
        elif maps and OUTLINE not in self.layers:  # ahead of the first click, which has enough to draw
            grid = next(iter(maps.values())).grid
            self._place_outline(grid, (grid.rows // 2, grid.columns // 2), visible=False)
        elif unused and not self._session.analysis:
            self._viewer.layers.remove(self.layers[unused[0]])
        else:
            return
        self._tidy.start()

    def _on_slide(self) -> None:
        slide = self._session.slide
        if slide is None or slide.reader.spacing is None:  # napari cannot mix µm and pixels
            for layer in list(self.layers.values()):
                if layer in self._viewer.layers:
                    self._viewer.layers.remove(layer)

    def _on_cells_scored(self) -> None:
        """The first cells are drawn at once, and later ones a few times a second."""
        if not self._fill.isActive():
            is_first, self._filling = self._filling is not self._session.analysis, self._session.analysis
            self._fill.start(0 if is_first else _FILL_MILLISECONDS)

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
        chooses &= self._canvas.camera.mouse_pan  # which our own tools switch off
        yield
        while event.type == "mouse_move":
            chooses &= np.abs(event.pos - start).max() <= _CLICK_PIXELS
            yield
        if chooses and (result := self._session.result):
            cell = result.grid.cell_from_point(*self._canvas.point_from_world(event.position))
            known = (each for each in (result.cells, result.ruled_cells) if each is not None)
            self._session.selected_cell = cell if any((c == cell).all(axis=1).any() for c in known) else None


def _limits(legend: Ramp | Swatches) -> list[float]:
    if isinstance(legend, Swatches):
        return [-0.5, len(legend.items) + len(_SPARE) - 0.5]
    # napari counts the lower limit itself as below the ramp.
    return [legend.cutoff - 1e-6, 1] if isinstance(legend, Tint) else list(legend.limits)


def _frame(side: int) -> NDArray[np.uint8]:
    """An RGBA outline, since a picture moves faster than a shape. Black and white show on anything."""
    frame = np.zeros((side - 4, side - 4, 4), np.uint8)
    for grey in (0, 255, 255, 0):
        frame = np.pad(frame, ((1, 1), (1, 1), (0, 0)))
        frame[[0, -1]] = frame[:, [0, -1]] = grey, grey, grey, 255
    return frame
