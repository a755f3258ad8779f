"""The maps of what marks do: the preview, and the tissue that is ruled out."""

import numpy as np

from napari_emmil.export.drawing.cell_maps import GREY, CellMap, Swatches, Tint, paint, with_tint
from napari_emmil.export.drawing.colours import CYANS, YELLOWS
from napari_emmil.model.result import SlideResult
from napari_emmil.model.run import Run
from napari_emmil.review.preview import Preview
from napari_emmil.slides.tissue.quality import Quality
from napari_emmil.text import counted
from napari_emmil.viewer.session import maps

_STATES = (
    ("By this model", CYANS[0]),
    ("Once you retrain", YELLOWS[0]),
    ("No longer, once you retrain", GREY),
)


def preview_map(run: Run, preview: Preview | None, name: str, tint: Tint) -> CellMap | None:
    if preview is None:
        return None
    image = paint(preview.grid, preview.cells, preview.probabilities[:, run.model.patch_classes.index(name)])
    caption = f"Preview with your marks, not the model's own map: resembles “{name}”"
    return with_tint(CellMap(maps.PREVIEW, caption, preview.grid, image, tint), tint)


def ruled_out_map(run: Run, result: SlideResult | None, preview: Preview | None) -> CellMap | None:
    """None unless the run or the marks have some bearing on the slide."""
    if result is None or not (preview or run.model.rules):
        return None
    now = later = result.quality == Quality.RULED_OUT
    if preview and preview.grid == result.grid:
        later = paint(result.grid, preview.cells, preview.ruled_out.astype(np.float32)) == 1
    states = [now & later, later & ~now, now & ~later]
    image = np.select(states, range(len(states)), np.nan).astype(np.float32)
    items = tuple(
        (f"{title}: {counted(int(where.sum()), 'patch')}" * bool(where.any()), colour)
        for (title, colour), where in zip(_STATES, states, strict=True)
    )
    caption = "Ruled out, as it looks like marked tissue" if np.any(states) else "Nothing is ruled out here"
    return CellMap(maps.RULED_OUT, caption, result.grid, image, Swatches(items))
