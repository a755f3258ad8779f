"""What each command calls and prints. A function gets the parsed arguments, and returns the exit status."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import napari_emmil as api
from napari_emmil.cli.bars import progress_bars
from napari_emmil.errors import CohortError, EmmilError
from napari_emmil.store.cache import Cache
from napari_emmil.text import counted

_LISTED_SLIDES = 20


def demo(no_gui: bool, **arguments: Any) -> int:
    from napari_emmil.viewer.display_check import display_problem

    with progress_bars() as report:
        made = api.demo(report=report, **arguments)
    print(f"The synthetic cohort is in {made.labels.parent}, and its run in {made.run}.")
    print("Heatmaps of the unseen slides:", *made.pictures, sep="\n  ")
    if not no_gui:
        if problem := display_problem():
            print(f"The viewer was not opened. {problem}")
        else:
            return view(slides=made.unseen, run=made.run, labels=made.labels, slides_folder=made.slides)
    return 0


def view(**arguments: Any) -> int:
    from napari_emmil.viewer.display_check import display_problem

    if problem := display_problem():
        raise EmmilError(problem)
    api.view(**arguments)
    return 0


def info(slide: str, study: str | None, **flags: bool) -> int:
    facts = api.info(slide, study=study)
    if flags["json"]:
        print(json.dumps(facts))
        return 0
    print(f"{slide}: {facts['width']} × {facts['height']} px, {facts['scanner']}")
    print(f"Levels: {facts['levels']}. Focal planes: {facts['planes']}.")
    if facts["planes"] > 1:
        print(f"Plane {facts['plane']} is analysed, counting from 0. Choose another with predict --plane.")
    if facts["scenes"] > 1:
        print("Its scenes count as one slide. Leave some out with predict --leave-out-scenes.")
        for number, (x, y, width, height) in enumerate(facts["scene_boxes"], start=1):
            print(f"  Scene {number}: {width} × {height} px at x {x}, y {y}")
    if facts["other_images"]:
        print(f"Previews and rescans, which are not analysed: {facts['other_images']}.")
    if facts["mpp"] is None:
        print("Scale: unknown. To analyse it, give --slide-mpp, or an mpp column in the label table.")
    else:
        print(f"Scale: {' × '.join(dict.fromkeys(f'{facts[axis]:.4g}' for axis in ('mpp', 'mpp_y')))} µm/px")
    return 0


def init(**arguments: Any) -> int:
    with progress_bars() as report:
        study = api.init(report=report, **arguments)
    print(f"The study is in {study.folder}. Give it to the other commands with --study.")
    return 0


def check(**arguments: Any) -> int:
    as_json = arguments.pop("json")
    try:
        with progress_bars() as report:
            cohort = api.check(report=report, **arguments)
    except CohortError as error:
        if as_json:  # a script gets JSON even of a table that cannot be read
            from napari_emmil.cohort.cohort import Cohort, Problem

            print(json.dumps(Cohort((), (), (Problem("error", None, str(error)),)).to_json()))
        raise
    if as_json:
        print(json.dumps(cohort.to_json()))
    else:
        counts = ", ".join(f"{name} {cohort.labels.count(name)}" for name in cohort.classes)
        print(f"{len(cohort.entries)} slides of {len(set(cohort.patients))} patients: {counts}")
        for problem in cohort.problems:
            print(f"{problem.severity}: {problem}")
    if cohort.errors:
        raise EmmilError(f"{cohort.table} cannot be trained on until the errors listed are mended.")
    return 0


def train(**arguments: Any) -> int:
    with progress_bars() as report:
        run = api.train(report=report, **arguments)
    scale = run.model.scale
    learnt = (
        f"Target: {scale.kind}, {scale.columns[0]}" if scale else f"Classes: {', '.join(run.model.classes)}"
    )
    print(f"The run is in {run.folder}. {learnt}.")
    return 0


def predict(run: str | None, slides: list[str], **arguments: Any) -> int:
    from napari_emmil.export.answers import headline

    if run is not None and arguments["study"] and Path(run).exists() and not api.Run.is_in(Path(run)):
        slides = [run, *slides]
        run = None  # the study supplies it
    folders: list[Path] = []
    with progress_bars(folders.append) as report:
        predictions = api.predict(run, slides or None, report=report, **arguments)
    for each in predictions if len(predictions) <= _LISTED_SLIDES else []:
        if each.summary:
            answer = each.summary.answer
            flags = [", uncertain"] * answer.uncertain + [", unlike the training slides"] * answer.unfamiliar
            ending = "".join(flags)
            is_value = answer.score and answer.score.is_value
            said = headline(answer) + ending if is_value else headline(answer, f"{{}} ({{}}{ending})")
            print(f"{each.slide}: {said}")
    table = Path(arguments["out"] or folders[0]) / "slides.csv"
    answered = sum(each.summary is not None for each in predictions)
    print(f"{answered} of {len(predictions)} slides have an answer in {table}.")
    if failed := [each.slide for each in predictions if each.failed]:
        raise EmmilError(f"{len(failed)} could not be analysed, such as {failed[0]}. See the column 'note'.")
    return 0


def evaluate(**arguments: Any) -> int:
    from napari_emmil.evaluation.record import PAGE
    from napari_emmil.evaluation.report.wording import summary_lines

    folders: list[Path] = []
    with progress_bars(folders.append) as report:
        evaluation = api.evaluate(report=report, **arguments)
    print(*summary_lines(evaluation), f"All the results: {folders[0] / PAGE}", sep="\n")
    if failed := [each.name for each in evaluation.slides if each.failed]:
        raise EmmilError(f"{len(failed)} could not be analysed, such as {failed[0]}. See the column 'note'.")
    return 0


def compare(evaluations: list[str], **flags: bool) -> int:
    from napari_emmil.evaluation.report.wording import PAIRED, comparison_lines

    found = api.compare(*evaluations)
    if flags["json"]:
        print(json.dumps([each.model_dump() for each in found]))
    else:
        print(*(line for each in found for line in comparison_lines(each)), PAIRED, sep="\n")
    return 0


def embed(**arguments: Any) -> int:
    with progress_bars() as report:
        slides = api.embed(report=report, **arguments)
    failed = [each.slide for each in slides if each.path is None]
    print(f"{len(slides) - len(failed)} of {len(slides)} slides are embedded in {arguments['out']}.")
    if failed:
        raise EmmilError(f"{len(failed)} failed, such as {failed[0]}. Mend them, and repeat the command.")
    return 0


def share(**arguments: Any) -> int:
    print(f"The copy and its model card are in {api.share(**arguments).folder}.")
    return 0


def marks(action: str, **arguments: Any) -> int:
    if action in ("reach", "kinds"):
        return (_reach if action == "reach" else _kinds)(**arguments)
    with progress_bars() as report:
        files = (api.import_marks if action == "import" else api.export_marks)(report=report, **arguments)
    marked = [each.marks for each in files if each.marks]
    print(f"{action.capitalize()}ed {counted(sum(marked), 'mark')} on {counted(len(marked), 'slide')}.")
    if repeated := len(files) - len(marked):
        print(f"{counted(repeated, 'file')} added nothing new.")
    return 0


def _reach(study: str, run: str | None = None) -> int:
    print("\n".join(map(str, api.reach(study, run=run))) or "No mark reaches any other tissue.")
    return 0


def _kinds(
    study: str,
    run: str | None = None,
    out: str | None = None,
    rule_out: int | None = None,
    name: list[str] | None = None,
    reviewer: str | None = None,
) -> int:
    kinds = {str(number): kind for number, kind in enumerate(api.tissue_kinds(study, run=run, out=out), 1)}
    if rule_out is None and name is None:
        print(
            "\n".join(f"{number}. {kind}" for number, kind in kinds.items()) or "No patch counts for a class."
        )
        return 0
    number, text = name or (str(rule_out), None)
    if number not in kinds:
        raise EmmilError(f"There is no kind {number}. 'emmil marks kinds STUDY' lists the {len(kinds)}.")
    api.mark_kind(study, kinds[number], text, reviewer=reviewer)
    print(f"Marked {counted(len(kinds[number].examples), 'patch')}. Train again to use them.")
    return _reach(study, run)


def forget(yes: bool, **arguments: Any) -> int:
    def confirm(erasure: object) -> bool:
        print(erasure, flush=True)
        with suppress(EOFError):
            return yes or (
                sys.stdin.isatty() and input("Erase this for good? [y/N] ").lower() in ("y", "yes")
            )
        return False

    api.forget(yes=confirm, **arguments)
    print("Erased.")
    return 0


def cache(action: str) -> int:
    if action == "clear":
        Cache().clear()
    usage = Cache().usage()
    print(f"{usage.folder}: {usage.size / 1e9:.3f} of {usage.limit / 1e9:g} GB, for {usage.slides} slides.")
    return 0
