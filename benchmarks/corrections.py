"""Simulate a reviewer from true tile labels, and print what the marks do on the test slides as JSON.

Each cohort folder holds slides/, cells.csv (slide, x, y, size, truth) and fold-0/{train,test}.csv.
The marks go through a temporary study, and through `retrain`. One reviewer errs in every tenth answer.
Each folder of --lesions goes with a cohort, and holds slides/ and test.csv, as from make_traps.py lesion.
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from itertools import islice, zip_longest
from pathlib import Path

import pandas as pd
from shortcuts import add_options, answers, file_of, training_options
from sklearn.metrics import roc_auc_score

from napari_emmil.model.run import Run
from napari_emmil.prediction.analyse import analyse
from napari_emmil.review.patch_lists import proposed_in_cohort
from napari_emmil.slides.geometry import Grid
from napari_emmil.study.reviews import Kind
from napari_emmil.study.study import Study
from napari_emmil.training.train import retrain, train

CORRECTIONS = (25, 50, 100)
EVERY_PATCH = sys.maxsize


def true_classes(tiles: pd.DataFrame, name: str, grid: Grid) -> dict[tuple[int, int], str]:
    own = tiles[tiles.slide == name]
    centres = zip(own.x + own["size"] / 2, own.y + own["size"] / 2, strict=True)
    return {grid.cell_from_point(*centre): truth for centre, truth in zip(centres, own.truth, strict=True)}


def patch_auroc(run: Run, cohort: Path, folder: str, tiles: pd.DataFrame) -> float:
    """Of the disease's unsmoothed probability. A tile that was not analysed scores 0."""
    (disease,) = set(run.model.classes) - {run.model.background}
    truths, scores = [], []
    for name in pd.read_csv(cohort / "fold-0/test.csv").slide:
        result = analyse(run, file_of(cohort / folder, name))
        column = result.probabilities[:, run.model.classes.index(disease)]
        found = dict(zip(map(tuple, result.cells.tolist()), column, strict=True))
        for cell, truth in true_classes(tiles, name, result.grid).items():
            truths.append(truth == disease)
            scores.append(found.get(cell, 0))
    return round(float(roc_auc_score(truths, scores)), 4)


def review(first: Run, study: Study, tiles: pd.DataFrame, errs: bool) -> Iterator[Run]:
    """Answer from the top of the gallery, and retrain at each count of `CORRECTIONS`."""
    run, done = first, 0
    for count in CORRECTIONS:
        proposals = proposed_in_cohort(run, study, EVERY_PATCH)
        truths = (
            (p, true_classes(tiles, p.source.name, p.source.grid).get(p.cell))
            for p in map(proposals.__getitem__, range(len(proposals)))
        )
        for number, (patch, truth) in enumerate(islice((t for t in truths if t[1]), count - done), done + 1):
            is_yes = (truth == patch.about) != (errs and number % 10 == 0)
            kind = Kind.DISCRIMINATIVE if is_yes else Kind.NOT_DISCRIMINATIVE
            study.reviews.add([patch.note(kind, patch.about)], "simulation", run.model.id)
        run, done = retrain(run, study=study), count
        yield run


def simulate(cohort: Path, lesions: Path | None, scratch: Path, arguments: argparse.Namespace) -> dict:
    def figures(run: Run) -> dict[str, object]:
        found = {"patch_auroc": patch_auroc(run, cohort, folder, tiles), "rules": run.model.rules}
        found |= answers(run, cohort / "fold-0/test.csv", cohort / folder)
        return found | ({"lesions": answers(run, lesions / "test.csv", lesions / folder)} if lesions else {})

    tiles, folder = pd.read_csv(cohort / "cells.csv"), arguments.folder
    os.environ["EMMIL_DATA"] = str(scratch / "data")
    first = train(
        cohort / "fold-0/train.csv", cohort / folder, scratch / "first", **training_options(arguments)
    )
    found = {"cohort": cohort.name, "none": figures(first)}
    for name, errs in (("right", False), ("erring", True)):
        *earlier, last = review(first, Study.create(scratch / name), tiles, errs)
        found[name] = figures(last) | {"earlier_rules": [run.model.rules for run in earlier]}
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_options(parser)
    parser.add_argument("--lesions", nargs="+", type=Path, default=[])
    arguments = parser.parse_args()
    for cohort, lesions in zip_longest(arguments.cohorts, arguments.lesions):
        with tempfile.TemporaryDirectory() as scratch:
            print(json.dumps(simulate(cohort, lesions, Path(scratch), arguments)), flush=True)


if __name__ == "__main__":
    main()
