"""Dragging P1, P2 and σ on 100,000 locations, against napari redrawing that layer unchanged. Prints JSON.

Run it on a display: python benchmarks/slider.py
Each step lasts until the window is painted. Steps of the two kinds alternate, and the medians are compared.
"""

import json
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from long_lists import resized, small_run
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication
from scipy.ndimage import gaussian_filter
from scipy.special import expit

from napari_emmil.mil.thresholds import PERCENTILES, SIGMAS
from napari_emmil.model.run import CLASS_SCORES, Run, write_run
from napari_emmil.slides.geometry import Grid, Spacing
from napari_emmil.slides.synthetic.cohort import draw_demo_slide
from napari_emmil.viewer.session.maps import REGION

LOCATIONS, SIDE = 100_000, 450
DRAGS = {"p1": range(20, 80), "p2": range(20, 80), "sigma": (*SIGMAS[1:], *SIGMAS[-2::-1])}


def milliseconds(step: Callable[[], object]) -> float:
    start = time.perf_counter()
    step()
    for _ in range(2):  # the paint event is posted while the first pass runs
        QApplication.processEvents()
    return 1000 * (time.perf_counter() - start)


def main(folder: Path) -> None:
    os.environ["NAPARI_CONFIG"] = str(folder / "s.yaml")
    from napari_emmil.viewer.app import open_viewer
    from napari_emmil.viewer.panel import panel_of

    rng = np.random.default_rng(0)
    blobs = gaussian_filter(rng.normal(size=(SIDE, SIDE)), 12)
    tissue = blobs > np.sort(blobs, axis=None)[-LOCATIONS - 1]
    tumour = expit(40 * blobs[tissue] - 2 + rng.normal(size=LOCATIONS))
    class_scores = np.broadcast_to(np.percentile(tumour, PERCENTILES), (2, len(SIGMAS), len(PERCENTILES)))
    plain, result = small_run(folder)
    write_run(folder / "shared", plain.model, {CLASS_SCORES: class_scores}, None)
    run = Run(folder / "shared")
    slide = draw_demo_slide(folder / "slide.tif", side=34)  # at least 1,800 px each way, at 1 µm/px
    result = resized(result, Grid(SIDE, SIDE, 4, 4, Spacing(1, 1)), tissue, tumour)
    viewer = open_viewer([slide])
    viewer.window.resize(1366, 768)
    panel = panel_of(viewer)
    QTest.qWait(500)  # the tabs find their places
    session, tab = panel.session, panel.show_tab("Thresholds")
    session.run, session.selection, session.shown_class = run, run.model.selection, run.model.classes[1]
    session.result = result
    session.show_map(REGION)
    layer = viewer.layers[REGION]
    for _ in range(20):
        milliseconds(layer.refresh)

    figures: dict[str, object] = {"locations": len(result.cells)}
    for name, values in DRAGS.items():
        drag = partial(setattr, tab.sliders[name], "value")
        pairs = [(milliseconds(partial(drag, value)), milliseconds(layer.refresh)) for value in values]
        dragged, unchanged = np.median(pairs, axis=0)
        times = {"drag_ms": dragged, "redraw_ms": unchanged, "ratio": dragged / unchanged}
        figures[name] = {key: round(value, 2) for key, value in times.items()}
    viewer.close()
    print(json.dumps(figures))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
