"""How soon the map shows a mark or an undo on a slide of 10,000 cells, and the longest stall. Prints JSON.

    python benchmarks/preview.py COHORT [--run RUN]

Run it on a display. COHORT is from make_traps.py shortcut. The slide is synthetic, and its result is that of
the cohort's test slides laid side by side, so that rules find real look-alikes. `preview_ms` is the longest
time from a click until the new preview is painted. `stall_ms` and `cpu_ms` are as in worklist.py.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
import tifffile
from long_lists import keep_as, measure
from workbench import EMMIL, PCAM_OPTIONS, flags
from workbench import measure as run_python

import napari_emmil as api
from napari_emmil.model.result import SlideResult, read_result
from napari_emmil.prediction.kept_results import RESULTS_FOLDER
from napari_emmil.review.kinds import kinds_of
from napari_emmil.review.patch_lists import proposed_in_cohort
from napari_emmil.slides.files import slide_id
from napari_emmil.slides.tissue.quality import Quality
from napari_emmil.study.marks import patch_shape
from napari_emmil.study.reviews import Kind, Note
from napari_emmil.viewer.panel import panel_of
from napari_emmil.viewer.session import maps

CELLS, ACROSS, TILE, MPP = 10_000, 10, 96, 0.97
ROWS, COLUMNS = 12, 10  # of a mosaic with the strip


def side_by_side(results: list[SlideResult]) -> SlideResult:
    parts = [results[n % len(results)] for n in range(ACROSS**2)]
    corners = (np.array(divmod(n, ACROSS)) * (ROWS, COLUMNS) - 1 for n in range(len(parts)))
    cells = np.concatenate([part.cells + corner for part, corner in zip(parts, corners, strict=True)])[:CELLS]
    grid = replace(results[0].grid, rows=ACROSS * ROWS, columns=ACROSS * COLUMNS)
    quality = np.zeros(grid.shape, np.uint8)
    quality[*cells.T] = Quality.TISSUE
    names = ("novelty", "influence", "descriptors")
    return SlideResult(
        results[0].summary.model_copy(update={"grid": grid, "locations": len(cells), "foci": ()}),
        quality,
        cells.astype(np.int32),
        np.concatenate([part.by_scale for part in parts], axis=1)[:, :CELLS],
        *(np.concatenate([getattr(part, name) for part in parts])[:CELLS] for name in names),
    )


def prepare(folder: Path, cohort: Path, run: Path | None, files: str) -> tuple[api.Run, Path]:
    os.environ.update(EMMIL_CACHE=f"{folder}/cache", EMMIL_DATA=f"{folder}/data")
    if run is None:
        run = folder / "run"
        run_python(
            *EMMIL,
            "train",
            cohort / "train.csv",
            *flags({"slides": cohort / files, "out": run} | PCAM_OPTIONS),
        )
    tests = pd.read_csv(cohort / "test.csv").query("strip").slide
    run_python(
        *EMMIL,
        "predict",
        run,
        *(next((cohort / files).glob(f"{n}*")) for n in tests),
        "--out",
        folder / "out",
    )
    result = side_by_side(
        [read_result(p) for p in sorted((folder / "out" / RESULTS_FOLDER).glob("*.safetensors"))]
    )
    shape, path = (TILE * result.grid.rows, TILE * result.grid.columns, 3), folder / "slide.tiff"
    pink = np.broadcast_to(np.array([205, 135, 185], np.uint8), shape)
    with tifffile.TiffWriter(path) as tiff:
        for step in (1, 4, 16):
            scale = {"resolution": (1e4 / MPP / step,) * 2, "resolutionunit": "CENTIMETER"}
            tiff.write(
                pink[::step, ::step], tile=(256, 256), compression="jpeg", subfiletype=step > 1, **scale
            )
    keep_as(slide_id(path), result, prediction="tumour")
    return api.Run(run), path


def benchmark(folder: Path, cohort: Path, given: Path | None, files: str) -> dict[str, object]:
    run, path = prepare(folder, cohort, given, files)
    viewer = api.open_viewer([path], study=api.Study.create(folder / "study"))
    viewer.window.resize(1366, 768)
    tab = (panel := panel_of(viewer)).show_tab("Review")
    session, reviewing, gallery = tab.session, tab.reviewing, tab.browser.gallery
    session.run, session.selection = run, run.model.selection  # use_run would start a worker
    session.refresh()
    begun, waits = [0.0], []

    def painted() -> None:
        if begun[0] and not (tab.previewing.busy or tab.reach.unveiling.isActive()):
            viewer.window._qt_viewer.canvas.native.repaint()
            waits.append(time.perf_counter() - begun[0])
            begun[0] = 0

    def timed(step: Callable[[], object]) -> Callable[[], object]:
        return lambda: (begun.__setitem__(0, time.perf_counter()), step())

    def busy() -> bool:
        painted()
        return bool(begun[0]) or tab.browser.busy or gallery.thumbnails.busy or panel.heatmap_layers.busy

    def no(*shapes: shapely.Geometry) -> Callable[[], None]:
        notes = [Note(session.slide.slide_id, Kind.NOT_DISCRIMINATIVE, "tumour", each) for each in shapes]
        return partial(reviewing.save, notes)

    proposals = proposed_in_cohort(run, session.study, 100)
    hundred = []
    for patch in map(proposals.__getitem__, range(100)):
        is_yes = patch.source.label == "tumour" and patch.cell[0] < ROWS - 1  # anything but the strip
        hundred.append(patch.note(Kind.DISCRIMINATIVE if is_yes else Kind.NOT_DISCRIMINATIVE, "tumour"))
    patches = [patch_shape(session.result.grid, cell) for cell in session.result.cells[:4]]
    phases = {
        "first mark": [no(patches[0])],
        "outline": [no(shapely.box(0, 10 * TILE, 20 * TILE, 12 * TILE))],
        "undo": [reviewing.undo_last],
        "kind of tissue": [partial(reviewing.save, kinds_of(run, "tumour")[0].marks())],
        "100 marks on other slides": [partial(reviewing.save, hundred)],
        "mark": list(map(no, patches[1:])),
        "undo again": [reviewing.undo_last] * 3,
    }
    measure([], busy)
    results = {}
    for name, steps in phases.items():
        waits.clear()
        each = [measure([timed(step)], busy) for step in steps]
        assert panel.heatmaps.shown.name == maps.PREVIEW, session.error or name
        results[name] = {key: max(one[key] for one in each) for key in ("stall_ms", "cpu_ms")}
        results[name] |= {
            "preview_ms": round(1000 * max(waits)),
            "ruled_out": int(session.preview.ruled_out.sum()),
        }
    cells = len(session.result.cells)
    viewer.close()
    worst = {
        f"worst_{key}": max(each[key] for each in results.values()) for key in ("preview_ms", "stall_ms")
    }
    return {"cells": cells} | worst | {"phases": results}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cohort", type=Path)
    parser.add_argument("--run", type=Path, help="one that was trained on the cohort without marks")
    parser.add_argument("--folder", default="slides", help="in the cohort: its slides, or their .emmil files")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):  # napari prints its notices
        figures = benchmark(Path(scratch), arguments.cohort, arguments.run, arguments.folder)
    print(json.dumps(figures, indent=1))
