"""Tiny label tables, and files that stand in for slides."""

import openpyxl

from napari_emmil.cohort.check import check_cohort
from napari_emmil.cohort.options import TableOptions
from napari_emmil.cohort.probe import Probe, Source
from napari_emmil.slides.geometry import Spacing


def listed(*names):
    """A source that has those files, each a different image at 0.5 µm/px, without touching the disk."""
    return Source(
        lambda folder: [folder / name for name in names],
        lambda path: Probe(str(path), Spacing(0.5, 0.5), "aperio"),
    )


def write_text(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_workbook(path, merged=(), **tabs):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in tabs.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
    book.save(path)
    return path


def check(folder, table, files=("a.svs", "b.svs"), *, covariates=(), folds=None, **options):
    """The cohort of a table, which is a path or the content of a CSV file."""
    path = write_text(folder / "labels.csv", table) if isinstance(table, str | bytes) else table
    options = TableOptions(**options)
    return check_cohort(path, folder, options, source=listed(*files), covariates=covariates, folds=folds)


def labels_of(cohort):
    cohort.require_valid()
    return {entry.name: entry.label for entry in cohort.entries}


def saying(cohort, words):
    """The severity and row of each problem that holds those words."""
    return [(problem.severity, problem.row) for problem in cohort.problems if words in problem.message]
