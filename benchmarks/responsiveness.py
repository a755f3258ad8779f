"""How the window behaves on a 5-gigapixel slide while the networks run. Prints Markdown tables.

    xvfb-run -a -s "-screen 0 1920x1080x24" python benchmarks/responsiveness.py WORK

Analysis is by the default preset. Training is by the preset `paper`, which keeps every core busy for longest.
"""

import resource
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from qtpy.QtCore import QEventLoop, QTimer
from qtpy.QtWidgets import QApplication
from reference import print_table
from workbench import big_slide, full_size_run, gibibytes, seconds, start

from napari_emmil.model.run import Run
from napari_emmil.slides.files import slide_id
from napari_emmil.store.cache import Cache
from napari_emmil.viewer.app import open_viewer
from napari_emmil.viewer.panel import Panel, panel_of
from napari_emmil.viewer.session.jobs import Job

TICK_MILLISECONDS = 5
WATCH_SECONDS = 4
PANS = 20


def wait_until(condition: Callable[[], object], patience: float = 300) -> float:
    """Run the event loop meanwhile, and return its longest stall in seconds."""
    loop, timer, ticks = QEventLoop(), QTimer(), [time.perf_counter()]

    def tick() -> None:
        ticks.append(time.perf_counter())
        if condition() or ticks[-1] - ticks[0] > patience:
            timer.stop()
            loop.quit()

    timer.timeout.connect(tick)
    timer.start(TICK_MILLISECONDS)
    loop.exec()
    if ticks[-1] - ticks[0] > patience:
        raise SystemExit("Gave up waiting for the viewer.")
    return float(np.diff(ticks).max())


def pause(duration: float) -> float:
    end = time.perf_counter() + duration
    return wait_until(lambda: time.perf_counter() > end)


def wait_for_idle_workers(panel: Panel) -> None:
    def spent() -> float:
        return sum(psutil.Process(link.process.pid).cpu_times().user for link in panel.session.jobs.workers)

    before = -1.0
    while before != (before := spent()):
        pause(0.5)


def smoothness(panel: Panel, row: int) -> list[str]:
    """The longest stall of a window left alone, then pans at 10X over tissue that was not yet seen."""
    stall, canvas, bounds = pause(WATCH_SECONDS), panel.canvas, panel.session.slide.reader.bounds
    canvas.set_power(10)

    def pan(step: int) -> None:
        x = 0.3 * bounds.width + step * canvas.visible_box().width / 10
        canvas.centre_on(x, (0.35 + 0.1 * row) * bounds.height)
        for _ in range(2):  # the paint event is posted while the first pass runs
            QApplication.processEvents()

    pan(0)
    pause(0.3)
    pans = [seconds(lambda step=step: pan(step)) for step in range(1, PANS + 1)]
    return [f"{1000 * each:.0f}" for each in (stall, median(pans), max(pans))]


def stop(panel: Panel, job: Job | None) -> str:
    jobs = panel.session.jobs
    if job not in jobs.running:
        raise SystemExit(f"The work ended before it could be stopped. {panel.session.error}")
    return f"{seconds(lambda: (jobs.stop(job), wait_until(lambda: not jobs.busy))):.2f}"


def first_cells(panel: Panel, slide: Path) -> str:
    """From opening the slide until a heatmap with a scored cell has been painted."""
    session = panel.session

    def is_drawn() -> bool:
        layers = (layer for layer in panel.viewer.layers if layer.name == session.shown_map)
        waiting = len(session.unfinished.cells) if session.unfinished else 0  # grey, until they are scored
        return any(layer.visible and (session.result or (layer.data < 0).sum() < waiting) for layer in layers)

    def show() -> None:
        session.open_slide(slide)
        wait_until(is_drawn)
        QApplication.processEvents()

    session.close_slide()
    wait_for_idle_workers(panel)
    return f"{seconds(show):.2f}"


def main() -> None:
    slide, run = big_slide("5-gigapixels"), Run(full_size_run("pretrained-2"))
    Cache().clear(slide_id(slide))
    viewer = open_viewer([slide])
    viewer.window.resize(1366, 768)
    panel = panel_of(viewer)
    session = panel.session
    pause(1)
    rows = [["Idle", *smoothness(panel, 0), ""]]

    session.close_slide()
    session.use_run(run)
    first, again = first_cells(panel, slide), first_cells(panel, slide)
    rows.append(["Analysis", *smoothness(panel, 1), stop(panel, session.analysis)])

    arguments = run.training.labels, run.training.slides_folder, Path("stopped").absolute()
    options = {"preset": "paper", "epochs": 100, "overwrite": True}
    job = Job("Training", "napari_emmil:train", arguments, options)
    session.start_training(job)
    wait_until(lambda: not session.training or (job.progress and "training" in job.progress.stage))
    rows.append(["Training", *smoothness(panel, 2), stop(panel, job)])
    print_table(["During", "Longest stall, ms", "Median pan, ms", "Slowest pan, ms", "Stop, s"], rows)

    peak = gibibytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    rows = [
        ["First heatmap cells, first slide after loading a run", f"{first} s"],
        ["First heatmap cells, a later slide", f"{again} s"],
        ["Peak memory of the viewer's process, over all of the above", f"{peak:.2f} GiB"],
    ]
    print_table(["On 5 gigapixels", "Measured"], rows)
    viewer.close()


if __name__ == "__main__":
    start(__doc__)
    main()
