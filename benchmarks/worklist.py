"""The longest stall of the event loop while the Slides tab holds 10,000 slides. Prints JSON.

    python benchmarks/worklist.py [--slides N]

Run it on a display. The slides are tiny synthetic files and the results are made
up, since only the list is measured. `stall_ms` is wall time; `cpu_ms` is what the window's own thread spent
in one stall, which other programs on the machine do not inflate.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from long_lists import keep_as, measure, small_run

from napari_emmil.cohort.cohort import Cohort, Entry
from napari_emmil.model.result import SlideResult
from napari_emmil.model.run import Run
from napari_emmil.slides.files import slide_id
from napari_emmil.slides.synthetic.cohort import draw_demo_slide
from napari_emmil.study.reviews import Kind, Note
from napari_emmil.study.study import Study
from napari_emmil.viewer.app import open_viewer
from napari_emmil.viewer.panel import panel_of

FIRST_SLIDE = "first slide"
"""Left out of the worst stall: napari then imports libraries and compiles shaders, however short the list."""


def make_cohort(folder: Path, run: Run, result: SlideResult, study: Study, count: int) -> Cohort:
    """Three slides to a patient, each with a kept answer, and a verdict on every fifth."""
    image = draw_demo_slide(folder / "pattern.tif", side=2).read_bytes()
    (folder / "slides").mkdir()
    classes = run.model.classes
    rng, entries = np.random.default_rng(0), []
    for number in range(count):
        path = folder / "slides" / f"slide-{number}.tif"
        path.write_bytes(image + number.to_bytes(4))
        entry = Entry(
            name=path.name,
            path=path,
            slide_id=slide_id(path),
            label=classes[rng.integers(2)],
            patient=f"P{number // 3}",
        )
        second = rng.uniform()
        call = classes[second > 0.5]
        answer = {
            "prediction": call,
            "probabilities": (1 - second, second),
            "unfamiliar": rng.uniform() < 0.05,
        }
        keep_as(entry.slide_id, result, plausible=classes if 0.3 < second < 0.7 else (call,), **answer)
        entries.append(entry)
    study.reviews.add(
        [Note(entry.slide_id, Kind.VERDICT, entry.label) for entry in entries[::5]], "benchmark"
    )
    return Cohort(tuple(entries), classes)


def benchmark(folder: Path, count: int) -> dict[str, object]:
    (run, result), study = small_run(folder), Study.create(folder / "study")
    cohort = make_cohort(folder, run, result, study, count)
    viewer = open_viewer(study=study)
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
        "search": each(tab.search.setText, ["s", "sl", "slide-1", "slide-12 spi", ""]),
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
