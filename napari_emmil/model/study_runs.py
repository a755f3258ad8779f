"""A study's targets. Each has runs of its own, and all share the slides, their embeddings and the marks."""

from collections.abc import Sequence
from contextlib import suppress

from napari_emmil.cohort.options import TableOptions
from napari_emmil.cohort.tables.table import target_name
from napari_emmil.errors import StoreError
from napari_emmil.model.record import Training
from napari_emmil.model.run import Run
from napari_emmil.study.study import Study
from napari_emmil.text import column_key, text_key

_TARGET_OPTIONS = ("label_column", "target", "time_column", "event_column")


def trained_target(training: Training) -> str:
    options = training.table_options
    return target_name(TableOptions(**{name: options[name] for name in _TARGET_OPTIONS if name in options}))


def other_targets(study: Study, own: str) -> dict[str, Run]:
    """The newest finished run of each target but `own`, by the target's name."""
    found: dict[str, tuple[str, Run]] = {}
    for folder in study.outputs("run"):
        with suppress(StoreError):  # unfinished or damaged
            if training := (run := Run(folder)).training:
                name = trained_target(training)
                found[column_key(name)] = name, run
    return dict(pair for key, pair in found.items() if key != column_key(own))


def foreign_classes(study: Study, table: TableOptions, own: Sequence[str]) -> tuple[str, ...]:
    """The classes that only other targets have. A mark of one says nothing about this target."""
    names = {name for run in other_targets(study, target_name(table)).values() for name in run.model.classes}
    return tuple(sorted(name for name in names if text_key(name) not in map(text_key, own)))
