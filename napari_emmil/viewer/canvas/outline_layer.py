"""At high power, the tint gives way to outlines."""

from functools import partial

import numpy as np

from napari_emmil.arrays import Floats
from napari_emmil.export.drawing.cell_maps import CellMap, Tint
from napari_emmil.export.drawing.colours import OUTLINE_OUTSIDE, rgb
from napari_emmil.export.drawing.outlines import outlines, two_sided
from napari_emmil.model.result import SlideResult
from napari_emmil.slides.geometry import Box
from napari_emmil.viewer.canvas.mark_layers import Lines, prepare_vectors
from napari_emmil.viewer.canvas.slide_layer import SlideCanvas
from napari_emmil.viewer.session.latest import Latest
from napari_emmil.viewer.session.overlays.heatmaps import Heatmaps
from napari_emmil.viewer.widgets.timers import PatientTimer

OUTLINES = "Outlines"
HIGH_POWER = 9.5
_WIDTH = 2  # screen pixels, of each side of a line
_REST_MILLISECONDS = 60


class OutlineLayer:
    """Only the view and its surroundings are traced, whenever the camera has come to rest."""

    def __init__(self, canvas: SlideCanvas, heatmaps: Heatmaps) -> None:
        self._canvas, self._heatmaps = canvas, heatmaps
        self.lines, self.tracing = Lines(canvas, OUTLINES, _WIDTH), Latest(canvas.session.jobs)
        self._traced: CellMap | None = None
        self._rest = PatientTimer(_REST_MILLISECONDS, self._on_rest)
        for moved in (canvas.camera.events.zoom, canvas.camera.events.center):
            moved.connect(self._on_moved)
        heatmaps.changed.connect(self._on_maps)
        canvas.session.events.shown_map.connect(self._on_maps, max_args=0)
        canvas.session.events.slide.connect(self._on_rest, max_args=0)

    @property
    def busy(self) -> bool:
        return self._rest.isActive() or self.tracing.pending

    def close(self) -> None:
        self._rest.stop()
        self.lines.release()

    def _on_moved(self) -> None:
        self._rest.start()

    def _on_rest(self) -> None:
        """A small image that is wholly in view is an overview, whatever the power."""
        slide, view = self._canvas.session.slide, self._canvas.visible_box()
        is_part = slide and (
            view.width < slide.reader.bounds.width or view.height < slide.reader.bounds.height
        )
        self._traced = None
        self._heatmaps.look_at(
            view if slide else None, bool(is_part) and (self._canvas.power or 0) >= HIGH_POWER
        )
        self._on_maps()

    def _on_maps(self) -> None:
        canvas, shown = self._canvas, self._heatmaps.shown
        if not (shown and isinstance(shown.legend, Tint) and shown.legend.outlined and canvas.layer):
            self._traced = None
            self.tracing.cancel()
            self.lines.clear()
        elif shown is not self._traced:
            self._traced = shown
            x, y, width, height = canvas.visible_box()
            around = Box(x - width / 2, y - height / 2, 2 * width, 2 * height)
            thickness = _WIDTH / canvas.camera.zoom / canvas.layer.scale[-1]
            work = partial(_trace, shown, shown.legend, canvas.session.result, around, thickness)
            self.tracing.ask(work, lambda traced: self.lines.show(*traced))


def _trace(
    shown: CellMap, tint: Tint, result: SlideResult | None, box: Box, width: float
) -> tuple[Floats, Floats]:
    prepare_vectors()
    inside, outside = two_sided(outlines(shown, result, tint.cutoff, box), width)
    colours = np.array([rgb(OUTLINE_OUTSIDE), rgb(tint.line_colour)]) / 255
    return np.concatenate([outside, inside]), colours.repeat(len(inside), axis=0)
