"""Command-line options made from the fields of a settings model, so that each is described once."""

import argparse
import csv
from collections.abc import Collection
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from napari_emmil.settings import DeviceName

_PAIRS = {"merge": "LABEL=CLASS", "contains": "TEXT=CLASS", "relabel": "SLIDE=LABEL"}
_REPEATED = {"leave_out": "LABEL", "score_as": "NAME=A,B", **_PAIRS}
"""Labels may hold commas, so these options are given once for each."""


class Pairs(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, text: Any, option: Any = None) -> None:
        label, equals, merged = text.rpartition("=")
        if not equals:
            raise argparse.ArgumentError(self, f"write {self.metavar}, not {text!r}")
        setattr(namespace, self.dest, getattr(namespace, self.dest, {}) | {label: merged})


class _ScoreAs(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, text: Any, option: Any = None) -> None:
        name, equals, listed = text.partition("=")
        if not equals:
            raise argparse.ArgumentError(self, f"write NAME=A,B, not {text!r}")
        classes = next(csv.reader([" ".join(listed.split())], skipinitialspace=True))  # "A, NOS" in quotes
        vars(namespace).setdefault(self.dest, {}).setdefault(name, []).extend(filter(None, classes))


_ACTIONS = {"score_as": _ScoreAs, **dict.fromkeys(_PAIRS, Pairs)}


def add_fields(
    parser: argparse.ArgumentParser, title: str, model: type[BaseModel], only: Collection[str] = ()
) -> None:
    """An option that is not given stays out of the namespace, and takes the model's default."""
    group = parser.add_argument_group(title, argument_default=argparse.SUPPRESS)
    for name, field in model.model_fields.items():
        if only and name not in only:
            continue
        kind, default, text = field.annotation, field.default, (field.description or "").rstrip(".")
        how: dict[str, Any] = {"metavar": "N" if _is_number(kind) else name.split("_")[-1].upper()}
        if name in _REPEATED:
            how = {"action": _ACTIONS.get(name, "append"), "metavar": _REPEATED[name]}
            text += "; repeat it for more"
        elif kind is bool:
            how = {"action": argparse.BooleanOptionalAction if default else "store_true"}
        elif get_origin(kind) is Literal:
            how = {"choices": get_args(kind)}
        elif get_origin(kind) is tuple:
            item = get_args(kind)[0]
            choices = get_args(item) if get_origin(item) is Literal else ()
            how = {"metavar": ",".join(choices) or "A,B"}
            default = ",".join(map(str, default))
        if isinstance(default, str | int | float) and default != "" and kind is not bool:
            text += f" (default: {default})"
        group.add_argument(f"--{name.replace('_', '-')}", help=text[:1].lower() + text[1:], **how)


def add_study(parser: argparse.ArgumentParser, purpose: str = "it supplies what is not given") -> None:
    parser.add_argument("--study", metavar="STUDY", help=f"a study's folder; {purpose}")


def add_slides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--slides", action="append", metavar="DIR", help="folder that holds the slides; repeat it for more"
    )


def add_cohort(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("labels", nargs="?", metavar="LABELS", help="table with the columns slide and label")
    add_slides(parser)
    add_study(parser)


def add_device(parser: argparse.ArgumentParser, *, cluster: bool = True) -> None:
    parser.add_argument(
        "--device", choices=get_args(DeviceName), default="auto", help="auto takes the fastest (default)"
    )
    if cluster:
        parser.add_argument("--scheduler", metavar="ADDRESS", help="spread the slides over a dask cluster")


def _is_number(kind: Any) -> bool:
    return bool({int, float} & {kind, *get_args(kind)})
