"""Seconds that each feature takes, on a small input and on ten times as much. Prints Markdown tables.

    python benchmarks/features.py WORK [--parts slide cohort marks]

A command's time includes starting Python. The API's and the widgets' do not, and the widgets' worker is warm.
No window is drawn, so no display is needed. All embeddings are cached: speed.py times the networks.
"""

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from queue import SimpleQueue

from reference import print_table
from workbench import EMMIL, PCAM_OPTIONS, big_slide, flags, measure, pcam, pcam_run, seconds, start

import napari_emmil as api
from napari_emmil.export.formats import FORMATS, export_slide
from napari_emmil.progress import silent
from napari_emmil.review.compare_runs import compare_runs
from napari_emmil.review.kinds import kinds_of
from napari_emmil.review.patch_lists import Source, proposed_in_cohort, proposed_on_slide
from napari_emmil.slides.slide import open_slide
from napari_emmil.slides.tissue.find import find_tissue
from napari_emmil.study.setup import Setup
from napari_emmil.study.study import NO_STUDY
from napari_emmil.viewer.session.jobs import Job, Jobs
from napari_emmil.viewer.session.session import Session
from napari_emmil.viewer.session.training_plan import make_plan
from napari_emmil.viewer.tabs.prediction.export_snapshot import Snapshot

Work = Callable[[], object] | None
Feature = tuple[str, Work, Work, Work]
"""Its name, and how it is done by API, command and widget."""

WRITERS = {
    "geojson": Snapshot.regions,
    "ome-tiff": Snapshot.heatmaps,
    "html": Snapshot.report,
    "png": Snapshot.figure,
    "detail": Snapshot.detail,
}
OUT = Path("out")
POSTED: SimpleQueue[Callable[[], None]] = SimpleQueue()
SESSION = Session(Jobs(POSTED.put))


def command(name: str, *arguments: object, **options: object) -> Work:
    return partial(measure, *EMMIL, name, *arguments, *flags(options))


def widget(action: Callable[[], object]) -> Work:
    def work() -> None:
        action()
        while SESSION.jobs.busy:
            POSTED.get()()
        if problem := SESSION.error or SESSION.no_answer:
            raise SystemExit(problem)

    return work


def every_way(function: Callable[..., object], *arguments: object, **options: object) -> tuple[Work, ...]:
    job = Job("", f"{function.__module__}:{function.__name__}", arguments, options)
    by_command = command(function.__name__, *arguments, **options)
    return partial(function, *arguments, **options), by_command, widget(partial(SESSION.jobs.submit, job))


def slide_features(path: Path) -> Iterator[Feature]:
    run = SESSION.run
    result = api.analyse(run, path)
    kept = SESSION.find_result(path, result.summary.slide_id)[1]
    predict = partial(api.predict, run, path, OUT), command("predict", run.folder, path, out=OUT)
    predict += (widget(partial(SESSION.open_slide, path)),)

    def afresh(work: Work) -> Work:
        return lambda: (kept.unlink(), work())

    yield "Info", partial(api.info, path), command("info", path), None
    with open_slide(path) as slide:
        yield "Tissue detection", partial(find_tissue, slide, run.model.geometry), None, None
        yield "Predict from a kept result", *predict
        yield "Predict from cached embeddings", *map(afresh, predict)
        widget(partial(SESSION.open_slide, path))()
        snapshot = Snapshot.of(SESSION, slide.bounds, None, [], "")
        source = Source.of(SESSION.slide, result.grid, None)
        yield (
            "Order the gallery",
            None,
            None,
            partial(proposed_on_slide, run.model, source, result, 1, NO_STUDY),
        )
        for each in FORMATS:
            by_api = partial(export_slide, each, OUT, "slide", run, result, slide)
            by_command = command("predict", run.folder, path, out=OUT, export=each)
            yield f"Export {each}", by_api, by_command, partial(WRITERS[each], snapshot, OUT / each)


def cohort_features(table: Path) -> Iterator[Feature]:
    slides = pcam()[1]
    given, thresholds = {"slides": slides, **PCAM_OPTIONS}, {"p1": 70, "p2": 70}
    form = Setup().updated(table, slides, **PCAM_OPTIONS)
    yield "Check", *every_way(api.check, table, **given)[:2], partial(make_plan, form, NO_STUDY, None, silent)
    yield "Default train", *every_way(api.train, table, out=OUT, **given)
    run = api.Run(OUT.rename(f"{table.stem}-run"))
    yield "Open the run", partial(api.Run, run.folder), None, lambda: SESSION.use_run(api.Run(run.folder))
    yield "Propose patches from all slides", None, None, partial(proposed_in_cohort, run, NO_STUDY, 500)
    retrain = Job("", "napari_emmil.training.train:retrain", (run, OUT), thresholds)
    yield (
        "Retrain with these thresholds",
        partial(api.retrain, run, OUT, **thresholds),
        command("train", table, out=OUT, **given, **thresholds),
        widget(partial(SESSION.start_training, retrain)),
    )
    SESSION.use_run(run)
    yield "Evaluate a run", *every_way(api.evaluate, table, slides=slides, out=OUT, run=run.folder)
    yield "Cross-validate, one fold", *every_way(api.evaluate, table, out=OUT, folds=3, test_folds=1, **given)
    shutil.rmtree(run.folder)


def mark_features(table: Path) -> Iterator[Feature]:
    study = api.init(f"{table.stem}-study", table, pcam()[1], **PCAM_OPTIONS, p1=70, p2=70)
    run = api.train(study=study)
    kinds = partial(api.tissue_kinds, study)
    yield "Kinds of tissue", kinds, None, partial(kinds_of, run, "tumour")
    api.mark_kind(study, next(kind for kind in kinds() if kind.about == "tumour"))
    yield "Reach of 48 marks", partial(api.reach, study), None, None
    exporting = command("marks", "export", study.folder, out=OUT)
    yield "Export marks", partial(api.export_marks, study, OUT), exporting, None
    retrain = Job("", "napari_emmil:retrain", (run, OUT), {"study": study})
    yield (
        "Retrain with marks",
        partial(api.retrain, run, OUT, study=study),
        command("train", study=study.folder, out=OUT),
        widget(partial(SESSION.start_training, retrain)),
    )
    yield "What changed", None, None, partial(compare_runs, run, run, study)
    shutil.rmtree(study.folder)


def timed(work: Work) -> str:
    if work is None:
        return ""
    shutil.rmtree(OUT, ignore_errors=True)  # or the work would be found finished
    taken = seconds(work)
    return f"{taken:.{3 if taken < 0.1 else 2}f}"


def compare(title: str, small: Iterator[Feature], large: Iterator[Feature]) -> None:
    times = [{name: list(map(timed, ways)) for name, *ways in features} for features in (small, large)]
    rows = [
        [name, *(a and f"{a} / {b}" for a, b in zip(times[0][name], times[1][name], strict=True))]
        for name in times[0]
    ]
    print_table([title, "API", "Command", "Widget"], rows)


def slide() -> None:
    small, large = big_slide("small", 15360, 7680), big_slide("large", 38400, 30720)
    for _, by_api, _, by_widget in slide_features(small):  # the first use imports libraries
        timed(by_api)
        timed(by_widget)
    counts = " / ".join(f"{len(api.analyse(SESSION.run, path).cells):,}" for path in (small, large))
    compare(f"Seconds: 0.12 / 1.2 gigapixels, {counts} locations", *map(slide_features, (small, large)))
    SESSION.close_slide()


def cohort(features: Callable[[Path], Iterator[Feature]] = cohort_features) -> None:
    table, few = pcam()[0], Path("few.csv")
    header, *rows = table.read_text().splitlines()
    rows.sort(key=lambda row: row.rpartition(",")[2])
    few.write_text("\n".join([header, *rows[:3], *rows[-3:]]))
    for warm_up in every_way(api.train, few, slides=pcam()[1], out=OUT, rounds=0, **PCAM_OPTIONS)[::2]:
        timed(warm_up)
    compare(f"Seconds: 6 / {len(rows)} `pcam` slides", features(few), features(table))


if __name__ == "__main__":
    parts = {"slide": slide, "cohort": cohort, "marks": partial(cohort, mark_features)}
    chosen = start(__doc__, list(parts)).parts
    SESSION.use_run(api.Run(pcam_run()))
    for part in chosen:
        parts[part]()
    SESSION.jobs.close()
