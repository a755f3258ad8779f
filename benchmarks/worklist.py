"""The longest stall of the event loop while the Slides tab holds 10,000 slides. Prints JSON.

    python benchmarks/worklist.py [--slides N]

Run it from the repository root, on a display. The slides are tiny synthetic files and the results are made
up, since only the list is measured. `stall_ms` is wall time; `cpu_ms` is what the window's own thread spent
in one stall, which other programs on the machine do not inflate.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from qtpy.QtCore import QEventLoop, QTimer

from napari_emmil.cohort.cohort import Cohort, Entry
from napari_emmil.model.result import write_result
from napari_emmil.model.run import Run
from napari_emmil.prediction.kept_results import cached_result_path
from napari_emmil.slides.files import slide_id
from napari_emmil.store.cache import Cache
from napari_emmil.study.reviews import Kind, Note, Reviews
from napari_emmil.viewer.app import open_viewer
from napari_emmil.viewer.panel import panel_of

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.export.planted import CLASSES, make_run
from tests.slide_files import texture, write_slide
from tests.viewer.made_up import made_up_result

FIRST_SLIDE = "first slide"
"""Left out of the worst stall: napari then imports libraries and compiles shaders, however short the list."""


def make_cohort(folder: Path, run: Run, count: int) -> Cohort:
    """Three slides to a patient, each with a kept answer, and a verdict on every fifth."""
    image = write_slide(folder / "pattern.tif", texture(64, 64), tile=64).read_bytes()
    (folder / "slides").mkdir()
    rng, entries = np.random.default_rng(0), []
    for number in range(count):
        path = folder / "slides" / f"slide-{number}.tif"
        path.write_bytes(image + number.to_bytes(4))
        entry = Entry(
            name=path.name,
            path=path,
            slide_id=slide_id(path),
            label=CLASSES[rng.integers(2)],
            patient=f"P{number // 3}",
        )
        result = made_up_result(run, entry.slide_id, rng.uniform(), rng.uniform() < 0.05)
        write_result(cached_result_path(Cache(), run, entry.slide_id), result)
        entries.append(entry)
    Reviews().add([Note(entry.slide_id, Kind.VERDICT, entry.label) for entry in entries[::5]], "benchmark")
    return Cohort(tuple(entries), CLASSES)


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


def benchmark(folder: Path, count: int) -> dict[str, object]:
    os.environ.update(EMMIL_CACHE=str(folder / "cache"), EMMIL_DATA=str(folder / "data"))
    run = make_run(folder / "run")
    cohort = make_cohort(folder, run, count)
    viewer = open_viewer()
    viewer.window.resize(1366, 768)
    tab = panel_of(viewer).show_tab("Slides")
    session, bar = tab.session, tab.table.verticalScrollBar()
    session.run, session.selection, session.reviewer = run, run.model.selection, "benchmark"
    measure([], lambda: False)  # the window's first painting is not the list's

    def each(act: Callable[..., object], values: list[object]) -> list[Callable[[], object]]:
        return [lambda value=value: act(value) for value in values]

    phases = {
        "open a folder": [lambda: tab.session.open_folder(folder / "slides")],
        "load a cohort": [lambda: setattr(session, "cohort", cohort)],
        "sort": each(tab.order.setCurrentIndex, [*range(tab.order.count()), 1]),
        "filter": each(tab.filter.setCurrentIndex, [*range(tab.filter.count()), 0]),
        "search": each(tab.search.setText, ["s", "sl", "slide-1", "slide-12 tum", ""]),
        "scroll": each(lambda share: bar.setValue(int(share * bar.maximum())), [*np.linspace(0, 1, 20)]),
        "blind": each(lambda on: setattr(session, "blinded", on), [True, False]),
        "verdict": [lambda: session.reviews_changed.emit(cohort.entries[0].slide_id)],
        FIRST_SLIDE: [lambda: tab.step(1)],
        "next slide": each(tab.step, [1] * 20),
    }

    def busy() -> bool:
        return tab.catalogue.busy or not tab.catalogue.items or tab.panel.heatmap_layers.busy

    results = {name: measure(steps, busy) for name, steps in phases.items()}
    answered = sum(bool(item.finding) for item in tab.catalogue.items.values())
    viewer.close()
    worst = max(result["stall_ms"] for name, result in results.items() if name != FIRST_SLIDE)
    return {"slides": count, "answers_listed": answered, "worst_stall_ms": worst, "phases": results}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--slides", type=int, default=10_000)
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):  # napari prints its notices
        figures = benchmark(Path(scratch), parser.parse_args().slides)
    print(json.dumps(figures, indent=1))
