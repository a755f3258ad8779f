"""A microscope's habits around the canvas: objectives, the power, a minimap, and what is under the cursor."""

import re
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtWidgets import QDockWidget, QHBoxLayout, QMainWindow, QWidget

from napari_emmil.arrays import Pixels
from napari_emmil.text import percent
from napari_emmil.viewer.canvas.legend import Legend
from napari_emmil.viewer.canvas.minimap import SIDE, Minimap
from napari_emmil.viewer.canvas.ruler import Ruler
from napari_emmil.viewer.canvas.slide_layer import SlideCanvas
from napari_emmil.viewer.session.latest import Latest
from napari_emmil.viewer.session.overlays.heatmaps import Heatmaps
from napari_emmil.viewer.session.state import OpenSlide
from napari_emmil.viewer.widgets.controls import button, label
from napari_emmil.viewer.widgets.keys import ARROWS, Keys

POWERS = (1.25, 2.5, 5, 10, 20, 40)
_GAP = 14
_CLASSES_UNDER_CURSOR = 3


class Toolbar(QWidget):
    """The bar above the canvas. It also places the minimap and the legend in the canvas's corners."""

    def __init__(self, window: QMainWindow, canvas: SlideCanvas, heatmaps: Heatmaps, keys: Keys) -> None:
        super().__init__()
        self._window, self._canvas, self._heatmaps = window, canvas, heatmaps
        self._session = session = canvas.session
        self._picturing = Latest(session.jobs)
        self._pictured: OpenSlide | None = None
        self.fit = button("Fit", "Show the whole slide (key 0).", canvas.fit)
        keys.add("0", "Whole slide", canvas.fit)
        self.objectives = {}
        for key, power in enumerate(POWERS, start=1):
            zoom = partial(canvas.set_power, power)
            self.objectives[power] = button(f"{power:g}X", f"Magnify {power:g} times (key {key}).", zoom)
            keys.add(str(key), f"{power:g}X", zoom)
        for arrow, way in ARROWS.items():
            keys.add(arrow, f"Move {arrow.lower()} on the slide", partial(canvas.pan, *way))
        self.ruler = Ruler(canvas)
        keys.add("U", "Measure a length", self.ruler.toggle)
        keys.share("Esc", "Put the ruler away", self.ruler.put_away)
        self.power = label(tip="The present magnification. 20X is 0.5 µm per screen pixel.", style="heading")
        self.power.setFixedWidth(self.fontMetrics().horizontalAdvance("No scale") + 20)
        self.under_cursor = label(
            tip="What the patch under the cursor resembles: its own probabilities, unsmoothed."
        )
        self.under_cursor.setWordWrap(False)
        self.use_plane = button(
            "Use this plane", "Analyse the focal plane in view, from now on.", self._use_plane
        )
        self.hide_overlays = button("Hide overlays", "Show the tissue alone (key H).", self._toggle_overlays)
        self.hide_overlays.setCheckable(True)
        keys.add("H", "Hide or show all overlays", self._toggle_overlays)
        keys.add("M", "Next map", self._next_map)
        keys.add("?", "This list", keys.show_list)
        layers = button("Layers", "Show or hide napari's list of layers.", self.toggle_layer_docks)
        self.key_list = button("Keys", "List every key (key ?).", keys.show_list)

        layout = QHBoxLayout(self)
        layout.setContentsMargins(6, 3, 6, 3)
        layout.setSpacing(4)
        for widget in (self.fit, *self.objectives.values(), self.power):
            layout.addWidget(widget)
        layout.addWidget(self.under_cursor, 1)
        for widget in (self.use_plane, self.ruler.button, self.hide_overlays, layers, self.key_list):
            layout.addWidget(widget)

        frame: Any = window.centralWidget()
        self._frame = frame
        self._frame.layout().setMenuBar(self)
        self.legend, self.minimap = Legend(), Minimap(canvas)
        for corner in (self.legend, self.minimap):
            corner.setParent(self._frame)
        self._frame.installEventFilter(self)
        canvas.camera.events.zoom.connect(self._on_camera)
        canvas.camera.events.center.connect(self._on_camera)
        canvas.viewer.cursor.events.position.connect(self._read_cursor)
        canvas.viewer.dims.events.point.connect(self._on_camera)
        canvas.viewer.events.help.connect(self._drop_mode_hint, position="last")
        heatmaps.changed.connect(self._on_maps)
        session.events.slide.connect(self._on_slide, max_args=0)
        for field in ("shown_map", "overlays"):
            session.events[field].connect(self._on_maps, max_args=0)
        self._on_slide()
        self._on_maps()

    def toggle_layer_docks(self) -> None:
        window = self._window
        left = Qt.DockWidgetArea.LeftDockWidgetArea
        docks = [dock for dock in window.findChildren(QDockWidget) if window.dockWidgetArea(dock) == left]
        docks = [dock for dock in docks if not type(dock.widget()).__module__.startswith("napari_emmil")]
        show = all(dock.isHidden() for dock in docks)
        for dock in docks:
            dock.setVisible(show)
        window.resizeDocks(docks, [window.height()] * len(docks), Qt.Orientation.Vertical)  # in equal parts

    def eventFilter(self, watched: QObject | None, event: QEvent | None) -> bool:
        if event and event.type() == QEvent.Type.Resize:
            self._place_corners()
        elif event and event.type() == QEvent.Type.Leave:
            self.under_cursor.clear()  # or it would pass for the slide's answer
        return False

    def _drop_mode_hint(self) -> None:
        """napari's status bar advertises digits for a layer's modes, but here they are the objectives."""
        if re.search(r"<[0-6]>", self._canvas.viewer.help):
            self._canvas.viewer.help = ""

    def _place_corners(self) -> None:
        top = self.sizeHint().height() + _GAP
        self.legend.move(_GAP, top)
        self.minimap.move(self._frame.width() - self.minimap.width() - _GAP, top)

    def _on_slide(self) -> None:
        slide = self._session.slide
        self.fit.setEnabled(slide is not None)
        self.hide_overlays.setEnabled(slide is not None)
        for objective in self.objectives.values():
            objective.setEnabled(self._canvas.power is not None)
        self._pictured = None
        self._picturing.cancel()
        if slide:
            area = slide.reader.bounds
            step = max(area.width, area.height) / SIDE
            size = max(1, round(area.width / step)), max(1, round(area.height / step))
            self._picturing.ask(partial(slide.reader.view, area, size), partial(self._on_picture, slide))
        self._on_camera()

    def _on_picture(self, slide: OpenSlide, pixels: Pixels) -> None:
        self._pictured = slide
        self.minimap.set_picture(slide.reader.bounds, pixels)
        self._place_corners()
        self._on_camera()

    def _on_camera(self) -> None:
        slide, power = self._session.slide, self._canvas.power
        self.power.setText(f" {float(f'{power:.3g}'):g}X" if power else " No scale" if slide else "")
        self.use_plane.setVisible(slide is not None and self._canvas.plane != slide.plane)
        view, area = self._canvas.visible_box(), self._pictured and self._pictured.reader.bounds
        self.minimap.setVisible(bool(area and (view.width < area.width or view.height < area.height)))
        self.minimap.update()
        if shown := self._heatmaps.shown:
            self.legend.describe(shown, view)

    def _on_maps(self) -> None:
        shown = self._heatmaps.shown
        if shown:
            self.legend.describe(shown, self._canvas.visible_box())
        self.legend.setVisible(bool(shown) and self._session.overlays)
        self.hide_overlays.setChecked(not self._session.overlays)
        if not self._session.visible_result:
            self.under_cursor.clear()

    def _read_cursor(self) -> None:
        result, run, text = self._session.visible_result, self._session.run, ""
        if result and run:
            row, column = result.grid.cell_from_point(
                *self._canvas.point_from_world(self._canvas.viewer.cursor.position)
            )
            for index in np.flatnonzero((result.cells[:, 0] == row) & (result.cells[:, 1] == column)):
                shares, names = result.probabilities[index], run.model.patch_classes
                likeliest = np.argsort(-shares)[:_CLASSES_UNDER_CURSOR]
                texts = accumulate(
                    (f"{names[each]} {percent(shares[each])}" for each in likeliest), "{} · {}".format
                )
                room, measure = self.under_cursor.width(), self.under_cursor.fontMetrics().horizontalAdvance
                text = [each for place, each in enumerate(texts) if not place or measure(each) <= room][-1]
        self.under_cursor.setText(text)

    def _toggle_overlays(self) -> None:
        self._session.overlays = not self._session.overlays

    def _next_map(self) -> None:
        names, shown = list(self._heatmaps.maps), self._heatmaps.shown
        if names:
            self._session.show_map(names[(names.index(shown.name) + 1) % len(names) if shown else 0])

    def _use_plane(self) -> None:
        with self._session.reporting():
            self._session.tell(plane=self._canvas.plane)
