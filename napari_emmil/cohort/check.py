"""From a label table and a folder to a cohort, with every problem found on the way."""

import csv
from collections.abc import Callable, Sequence
from pathlib import Path

from napari_emmil.cohort.cohort import Cohort, Entry, Problem
from napari_emmil.cohort.options import TableOptions
from napari_emmil.cohort.source import SLIDE_FILES, Source
from napari_emmil.progress import Reporter, silent


def check_cohort(
    labels: Path,
    slides: Path,
    options: TableOptions = TableOptions(),  # noqa: B008
    *,
    known_mpp: Callable[[str], float | None] = lambda _: None,
    covariates: Sequence[str] = (),
    folds: int | None = None,
    source: Source = SLIDE_FILES,
    report: Reporter = silent,
) -> Cohort:
    files = {path.name: path for path in source.find(slides)}
    entries, problems = [], []
    for number, row in enumerate(csv.DictReader(labels.read_text("utf-8-sig").splitlines()), 2):
        if (path := files.get(row["slide"])) is None:
            problems.append(Problem("error", number, f"No slide is named '{row['slide']}'."))
            continue
        probe = source.probe(path)
        mpp = float(row["mpp"]) if row.get("mpp") else known_mpp(probe.slide_id)
        patient = row.get("patient", path.name)
        entries.append(Entry(path.name, path, probe.slide_id, row["label"], patient, mpp, number, row))
    entries.sort(key=lambda entry: entry.name)
    return Cohort(tuple(entries), tuple(sorted({e.label for e in entries})), tuple(problems), labels)
