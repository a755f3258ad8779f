"""The table that speaks of a batch: the one given, or else the study's own."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from napari_emmil.cohort.options import TableOptions
from napari_emmil.cohort.slide_rows import SlideRows, read_slide_rows
from napari_emmil.errors import EmmilError
from napari_emmil.model.run import Run
from napari_emmil.store.files import file_digest
from napari_emmil.study.study import Study


@dataclass(frozen=True)
class BatchTable:
    rows: SlideRows = field(default_factory=SlideRows)
    name: str = ""
    edition: str = ""
    """A digest of its content."""
    by_prefix: bool = False
    about: Collection[str] | None = None
    """The ids of the slides that its rows can mean, if those are known."""


def batch_table(
    run: Run, ids: Mapping[Path, str], table: Path | None, options: TableOptions, study: Study
) -> BatchTable:
    """`ids` has each slide's id by its path. The study's table speaks only of the study's slides."""
    covariates, setup = [each.name for each in run.model.covariates], study.setup
    if table:
        rows = read_slide_rows(table, list(ids), options, covariates)
        return BatchTable(rows, str(table.resolve()), file_digest(table), options.match_prefix)
    if setup.labels and (real := _as_in_table(ids, study)):
        rows = read_slide_rows(setup.labels, list(real), setup.table, covariates, required=False)
        former_first = sorted(rows.found, key=lambda path: real[path] == path)  # a row of its own name wins
        rows = replace(rows, found={real[path]: rows.found[path] for path in former_first})
        return BatchTable(
            rows, "study", file_digest(setup.labels), setup.table.match_prefix, study.index.names()
        )
    if covariates:
        raise EmmilError(f"The run {run.folder} also uses {', '.join(covariates)}. Give them with --table.")
    return BatchTable()


def _as_in_table(ids: Mapping[Path, str], study: Study) -> dict[Path, Path]:
    """The study's slides among those, by the paths that its table may know them by."""
    names, folders = study.index.names(), [folder.resolve() for folder in study.setup.slides]
    real = {path: path for path in ids if any(map(path.parent.resolve().is_relative_to, folders))}
    for path, slide_id in ids.items():
        if name := names.get(slide_id):
            if Path(name).name == path.name:
                real[path] = path
            elif not (path in real and (path.parent / Path(name).name).exists()):  # no other has its name
                real.setdefault(path.parent / name, path)
    return real
