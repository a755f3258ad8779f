"""The longest stall of the event loop while the Review gallery holds 100,000 patches. Prints JSON.

    python benchmarks/gallery.py [SLIDE] [--patches N]

Run it on a display. Thumbnails are read from SLIDE, or else from a small synthetic one; the scores are made
up, since only the gallery is measured. `stall_ms` and `cpu_ms` are as in worklist.py.
"""

import argparse
import json
import math
import sys
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from long_lists import keep_as, measure, resized, small_run

from napari_emmil.model.run import Run
from napari_emmil.slides.files import slide_id
from napari_emmil.slides.geometry import Grid
from napari_emmil.slides.slide import open_slide
from napari_emmil.slides.synthetic.cohort import draw_demo_slide
from napari_emmil.study.reviews import Kind
from napari_emmil.study.study import Study
from napari_emmil.viewer.app import open_viewer
from napari_emmil.viewer.panel import panel_of

MARKS = 1000
PATCH_SIZE = 32


def prepare(folder: Path, path: Path, count: int) -> Run:
    """A run whose cells are small enough for the slide to have `count`, and its result."""
    with open_slide(path) as slide:
        spacing, size = slide.require_spacing(), (slide.width, slide.height)
    mpp = math.sqrt(size[0] * spacing.x * size[1] * spacing.y / count) / PATCH_SIZE
    run, result = small_run(folder)
    settings = run.model.settings.model_copy(update={"patch_size": PATCH_SIZE, "mpp": (mpp, 4 * mpp)})
    run.model = run.model.model_copy(update={"settings": settings})
    grid = Grid.covering(*size, spacing, run.model.geometry)
    tissue = np.arange(grid.rows * grid.columns).reshape(grid.shape) < count
    keep_as(slide_id(path), resized(result, grid, tissue, np.random.default_rng(0).uniform(size=count)))
    return run


def benchmark(folder: Path, path: Path | None, count: int) -> dict[str, object]:
    path = path or draw_demo_slide(folder / "slide.tif", side=64)
    run = prepare(folder, path, count)
    viewer = open_viewer([path], study=Study.create(folder / "study"))
    viewer.window.resize(1366, 768)
    tab = panel_of(viewer).show_tab("Review")
    session, browser, gallery = tab.session, tab.browser, tab.browser.gallery
    session.run, session.selection = run, run.model.selection  # use_run would start a worker
    session.refresh()

    def busy() -> bool:
        return (
            browser.busy
            or gallery.thumbnails.busy
            or tab.reviewing.loading.pending
            or tab.mark_layer.tracing.pending
        )

    def scroll(share: float) -> None:
        gallery.bar.setValue(int(share * gallery.bar.maximum()))

    def smooth(sigma: float) -> None:
        session.selection = replace(session.selection, sigma=sigma)

    def mark(start: int, stop: int) -> Callable[[], None]:
        return lambda: tab.reviewing.save(
            [gallery.patches[n].note(Kind.CLASS, run.model.classes[0]) for n in range(start, stop)]
        )

    measure([], busy)  # the window's first painting is not the gallery's
    phases = {
        "list": [partial(browser.lists.setCurrentIndex, index) for index in (1, 2, 0)],
        "scroll": [partial(scroll, share) for share in np.linspace(1, 0, 30)],
        "reorder": [partial(smooth, sigma) for sigma in (0.5, 2.0)],
        "select all": [gallery.selectAll, partial(gallery.select, 0)],
        "first mark": [mark(10, 11)],
        f"mark {MARKS:,} at once": [mark(11, 11 + MARKS)],
        "mark": [mark(n, n + 1) for n in range(10)],
        "undo": [tab.reviewing.undo_last] * 10,
        "go to a patch": [partial(browser.step, 1)] * 10,
    }
    results = {name: measure(steps, busy) for name, steps in phases.items()}
    listed = len(gallery.patches)
    viewer.close()
    worst = max(result["stall_ms"] for result in results.values())
    return {"patches": listed, "worst_stall_ms": worst, "phases": results}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("slide", nargs="?", type=Path)
    parser.add_argument("--patches", type=int, default=100_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):  # napari prints its notices
        figures = benchmark(Path(scratch), arguments.slide, arguments.patches)
    print(json.dumps(figures, indent=1))
