"""What the benchmarks of the window's long lists share: results of any size, and a measure of stalls."""

import os
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from qtpy.QtCore import QEventLoop, QTimer
from workbench import EMMIL, flags
from workbench import measure as run_python

from napari_emmil.model.result import SlideResult, read_result, write_result
from napari_emmil.model.run import Run
from napari_emmil.prediction.kept_results import RESULTS_FOLDER, ResultKey
from napari_emmil.slides.geometry import Grid
from napari_emmil.slides.synthetic.cohort import draw_demo_cohort
from napari_emmil.slides.tissue.quality import Quality


def small_run(folder: Path) -> tuple[Run, SlideResult]:
    """A brief training on two synthetic classes, and one result. From here on, all is kept in `folder`."""
    os.environ.update(EMMIL_CACHE=f"{folder}/cache", EMMIL_DATA=f"{folder}/data")
    cohort = draw_demo_cohort(folder / "cohort", per_class=3, side=8, unseen_side=8)
    options = {"slides": cohort.slides, "out": folder / "run", "leave_out": "mixed", "preset": "paper"}
    brief = {"patch_size": 64, "mpp": "1,4", "p1": 80, "p2": 80, "rounds": 1, "epochs": 1}
    run_python(*EMMIL, "train", cohort.labels, *flags(options | brief))
    run_python(*EMMIL, "predict", folder / "run", cohort.unseen[0], "--out", folder / "out")
    (path,) = (folder / "out" / RESULTS_FOLDER).glob("*.safetensors")
    return Run(folder / "run"), read_result(path)


def resized(result: SlideResult, grid: Grid, tissue: np.ndarray, second_class: np.ndarray) -> SlideResult:
    """Its cells repeated over the `tissue` of another grid, with made-up probabilities."""
    cells = np.argwhere(tissue).astype(np.int32)
    rows = np.arange(len(cells)) % len(result.cells)
    scores = np.stack([1 - second_class, second_class], axis=1).astype(np.float32)
    return replace(
        result,
        summary=result.summary.model_copy(update={"grid": grid, "locations": len(cells)}),
        quality=np.where(tissue, Quality.TISSUE, Quality.GLASS).astype(np.uint8),
        cells=cells,
        by_scale=np.stack([scores] * len(result.by_scale)),
        **{name: getattr(result, name)[rows] for name in ("novelty", "influence", "descriptors")},
    )


def keep_as(slide_id: str, result: SlideResult, **answer: object) -> None:
    """Put it in the cache as that slide's, with these parts of its answer changed."""
    changed = {"slide_id": slide_id, "answer": result.answer.model_copy(update=answer)}
    summary = result.summary.model_copy(update=changed)
    write_result(
        ResultKey(summary.run_id, slide_id, summary.inputs).cache_path, replace(result, summary=summary)
    )


def measure(steps: list[Callable[[], object]], busy: Callable[[], bool]) -> dict[str, float]:
    """Take one step every 0.1 s, as a quick user would, then wait for the work that they started."""
    loop, timer = QEventLoop(), QTimer()
    beats = [(time.perf_counter(), time.thread_time())]
    due = beats[0][0]

    def beat() -> None:
        nonlocal due
        beats.append((now := time.perf_counter(), time.thread_time()))
        if steps and now > due:
            steps.pop(0)()
            due = time.perf_counter() + 0.1
        elif busy():
            due = max(due, now)
        elif now > due + 0.4:
            loop.quit()

    timer.timeout.connect(beat)
    timer.start(2)
    loop.exec()
    timer.stop()
    stall, cpu = (1000 * np.diff(beats, axis=0).max(axis=0)).round(1)
    return {"stall_ms": stall, "cpu_ms": cpu, "seconds": round(beats[-1][0] - beats[0][0], 1)}
