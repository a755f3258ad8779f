"""The commands and their arguments. Each command's keywords are those of the API function of its name."""

import argparse
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from napari_emmil.cli.options import Pairs, add_cohort, add_device, add_fields, add_slides, add_study
from napari_emmil.cohort.options import TableOptions
from napari_emmil.settings import EvaluateOptions, PredictOptions, Settings

_COHORT = {"labels": "LABELS", "slides": "--slides"}
_FROM_A_STUDY = {
    "check": _COHORT,
    "train": _COHORT | {"out": "--out"},
    "evaluate": _COHORT | {"out": "--out"},
    "predict": {"run": "RUN", "slides": "SLIDE", "out": "--out"},
}


def parse(argv: Sequence[str] | None) -> dict[str, Any]:
    parser = build_parser()
    known, rest = parser.parse_known_args(argv)
    arguments = vars(known)
    if known.command == "predict" and not any(word.startswith("-") for word in rest):
        arguments["slides"] += rest  # argparse takes optional positionals only up to the first option
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    needed = {} if arguments.get("study") else _FROM_A_STUDY.get(arguments["command"], {})
    if missing := [shown for name, shown in needed.items() if not arguments[name]]:
        parser.error(f"without --study, the following arguments are required: {', '.join(missing)}")
    return arguments


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="emmil",
        description="Train on whole-slide images from slide labels. For research, not diagnosis.",
    )
    parser.add_argument("--version", action="version", version=version("napari-emmil"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        description = purpose[0].upper() + purpose[1:] + "."
        return commands.add_parser(name, help=purpose, description=description, allow_abbrev=False)

    demo = command("demo", "draw a synthetic cohort, train on it, and show an unseen slide")
    demo.add_argument("--no-gui", action="store_true", help="write the heatmaps as PNG files instead")
    demo.add_argument(
        "--out", default="emmil-demo", metavar="DIR", help="where to put it (default: emmil-demo)"
    )
    add_device(demo, cluster=False)

    view = command("view", "open napari with the plugin's panel")
    view.add_argument("slides", nargs="*", metavar="SLIDE", help="slides, or a folder of them")
    add_study(view, "open it as it was left; the default is the last one")
    view.add_argument("--run", metavar="RUN", help="a trained run")
    view.add_argument("--results", action="append", default=[], metavar="DIR", help="an output of predict")

    info = command("info", "show a slide's size and scale")
    info.add_argument("slide", metavar="SLIDE")
    add_study(info, "its typed scale and plane count")
    info.add_argument("--json", action="store_true", help="print JSON")

    init = command("init", "start a study, or change its set-up")
    init.add_argument("study", metavar="STUDY", help="its folder")
    init.add_argument("--labels", metavar="TABLE", help="table with the columns slide and label")
    add_slides(init)
    init.add_argument(
        "--adopt-reviews",
        action="store_true",
        help="copy in the reviews, labels and scales from before studies",
    )
    add_fields(init, "model", Settings)
    add_fields(init, "label table", TableOptions)

    check = command("check", "list every problem of a label table and its slides")
    add_cohort(check)
    check.add_argument("--json", action="store_true", help="print JSON")
    add_fields(check, "model", Settings, only=["covariates", "encoder", "patch_size", "mpp"])
    add_fields(check, "label table", TableOptions)

    train = command("train", "train a model; repeat the command to resume it")
    add_cohort(train)
    train.add_argument("--out", metavar="RUN", help="new folder for the run")
    train.add_argument("--overwrite", action="store_true", help="replace the run that is there")
    add_device(train)
    add_fields(train, "model", Settings)
    add_fields(train, "label table", TableOptions)

    predict = command("predict", "write a run's answers and patch maps for slides")
    predict.add_argument("run", nargs="?", metavar="RUN", help="with --study, its newest by default")
    predict.add_argument("slides", nargs="*", metavar="SLIDE", help="slides, or folders of them")
    predict.add_argument("--out", metavar="DIR", help="folder for the results")
    add_study(predict)
    add_device(predict)
    add_fields(predict, "slides and exports", PredictOptions)
    about_rows = set(TableOptions.model_fields) - {
        "label_column",
        "target",
        "order",
        "time_column",
        "event_column",
        "merge",
        "contains",
        "relabel",
        "leave_out",
    }
    add_fields(predict, "how to read --table", TableOptions, only=about_rows)

    evaluate = command("evaluate", "cross-validate on a cohort, or test a trained run on it")
    add_cohort(evaluate)
    evaluate.add_argument("--out", metavar="DIR", help="folder for the tables, plots and page")
    evaluate.add_argument("--run", metavar="RUN", help="test this run as it is, and train nothing")
    evaluate.add_argument("--overwrite", action="store_true", help="replace the evaluation that is there")
    add_device(evaluate)
    add_fields(evaluate, "evaluation", EvaluateOptions)
    add_fields(evaluate, "model", Settings)
    add_fields(evaluate, "label table", TableOptions)

    compare = command("compare", "give paired differences between evaluations, on the slides that they share")
    compare.add_argument("evaluations", nargs="+", metavar="EVALUATION", help="the first is the reference")
    compare.add_argument("--json", action="store_true", help="print JSON")

    embed = command("embed", "run only the encoder, into a folder that stands in for the slides")
    embed.add_argument("slides", nargs="+", metavar="SLIDE", help="slides, or folders of them")
    embed.add_argument("--out", required=True, metavar="DIR", help="folder for the embeddings")
    embed.add_argument("--shard", metavar="I/N", help="take every Nth slide, as job I of an array of N")
    add_device(embed)
    add_fields(embed, "model", Settings, only=["encoder", "patch_size", "mpp", "keep", "locations"])
    add_fields(embed, "scales", PredictOptions, only=["slide_mpp", "table"])
    add_fields(embed, "how to read --table", TableOptions, only=about_rows)

    marks = command("marks", "import or export a study's marks, see their reach, or mark a kind of tissue")
    actions = marks.add_subparsers(dest="action", required=True)
    importing = actions.add_parser("import", help="from QuPath's GeoJSON, or ASAP's or ImageScope's XML")
    exporting = actions.add_parser("export", help="as GeoJSON, with the verdicts as a table")
    for action in (importing, exporting):
        action.add_argument("study", metavar="STUDY")
        action.add_argument(
            "--slides", action="append", metavar="DIR", help="slides outside the study's folders"
        )
    importing.add_argument(
        "paths", nargs="+", metavar="PATH", help="files named after their slides, or folders"
    )
    importing.add_argument(
        "--class",
        dest="classes",
        action=Pairs,
        default={},
        metavar="NAME=MEANING",
        help="what an annotation's class means: a class, 'not CLASS', artefact, 'analyse here' or skip",
    )
    importing.add_argument("--reviewer", metavar="NAME", help="who made them (default: your user name)")
    exporting.add_argument("--out", required=True, metavar="DIR")
    reaching = actions.add_parser("reach", help="say what retraining would learn from the marks")
    kinds = actions.add_parser("kinds", help="list the kinds of tissue behind the evidence, or mark one")
    for action in (reaching, kinds):
        action.add_argument("study", metavar="STUDY")
        action.add_argument("--run", metavar="RUN", help="default: the study's last")
    kinds.add_argument("--out", metavar="DIR", help="write a sheet of example patches for each kind")
    marking = kinds.add_mutually_exclusive_group()
    marking.add_argument("--rule-out", type=int, metavar="N", help="mark kind N as not its class")
    marking.add_argument("--name", nargs=2, metavar=("N", "NAME"), help="mark kind N as the class NAME")
    kinds.add_argument("--reviewer", metavar="NAME", help="who marks it (default: your user name)")

    share = command("share", "copy a run without any slide name, path, patient or patch")
    share.add_argument("run", metavar="RUN")
    share.add_argument("--out", metavar="DIR", help="new folder for the copy (default: RUN-shared)")

    forget = command("forget", "erase a patient from caches, reviews and results")
    forget.add_argument("patient", metavar="PATIENT", help="the patient's id")
    forget.add_argument("--yes", action="store_true", help="erase without asking")
    add_study(forget, "its table names the patient's slides, and other studies are left alone")
    forget.add_argument("--labels", metavar="TABLE", help="a label table that names the patient's slides")
    add_slides(forget)
    forget.add_argument(
        "--search", action="append", default=[], metavar="DIR", help="look for runs and results here too"
    )
    forget.add_argument(
        "--everywhere", action="store_true", help="the id means this patient in every cohort that has it"
    )
    forget.add_argument(
        "--trust-table", action="store_true", help="where sources disagree, the table is right"
    )
    forget.add_argument(
        "--deleted", action="store_true", help="recorded folders that are missing were deleted"
    )
    forget.add_argument(
        "--pseudonym-key-file", metavar="FILE", help="for pseudonyms made on another computer"
    )
    add_fields(forget, "label table", TableOptions)

    cache = command("cache", "show the cache's place and size, or clear it")
    cache.add_argument("action", nargs="?", choices=["info", "clear"], default="info")
    return parser
