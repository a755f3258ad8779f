"""Simulate a reviewer from true tile labels, and print patch AUROC on the test slides as JSON.

Each cohort folder holds slides/, cells.csv (slide, x, y, size, truth) and fold-0/{train,test}.csv.
The simulated marks go through a study in a temporary folder, and through `retrain`.
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from napari_emmil.model.run import Run
from napari_emmil.prediction.analyse import analyse
from napari_emmil.review.patch_lists import Patch, proposed_in_cohort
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


def patch_auroc(run: Run, cohort: Path, tiles: pd.DataFrame) -> float:
    """Of the disease's unsmoothed probability. A tile that was not analysed scores 0."""
    (disease,) = set(run.model.classes) - {run.model.background}
    truths, scores = [], []
    for name in pd.read_csv(cohort / "fold-0/test.csv").slide:
        result = analyse(run, cohort / "slides" / name)
        column = result.probabilities[:, run.model.classes.index(disease)]
        found = dict(zip(map(tuple, result.cells.tolist()), column, strict=True))
        for cell, truth in true_classes(tiles, name, result.grid).items():
            truths.append(truth == disease)
            scores.append(found.get(cell, 0))
    return round(float(roc_auc_score(truths, scores)), 4)


def proposed(run: Run, study: Study) -> Iterator[Patch]:
    """From the top of the gallery's list."""
    patches = proposed_in_cohort(run, study, EVERY_PATCH)
    return (patches[place] for place in range(len(patches)))


def at_random(run: Run, study: Study) -> Iterator[Patch]:
    patches = proposed_in_cohort(run, study, EVERY_PATCH)
    return (patches[place] for place in np.random.default_rng(0).permutation(len(patches)))


def review(
    first: Run, cohort: Path, tiles: pd.DataFrame, choose: Callable[[Run, Study], Iterator[Patch]]
) -> list[float]:
    """Answer "does it show this class?" truthfully, and retrain at each count of `CORRECTIONS`."""
    run, done, curve = first, 0, []
    study = Study.create(first.folder.with_name(choose.__name__))
    for count in CORRECTIONS:
        answers = (
            (p, true_classes(tiles, p.source.name, p.source.grid).get(p.cell)) for p in choose(run, study)
        )
        for patch, truth in islice((answer for answer in answers if answer[1]), count - done):
            kind = Kind.DISCRIMINATIVE if truth == patch.about else Kind.NOT_DISCRIMINATIVE
            study.reviews.add([patch.note(kind, patch.about)], "simulation", run.model.id)
        run, done = retrain(run, study=study), count
        curve.append(patch_auroc(run, cohort, tiles))
    return curve


def simulate(cohort: Path, scratch: Path, options: dict[str, object]) -> dict[str, object]:
    tiles = pd.read_csv(cohort / "cells.csv")
    os.environ["EMMIL_DATA"] = str(scratch / "data")
    first = train(cohort / "fold-0/train.csv", cohort / "slides", scratch / "first", **options)
    start = patch_auroc(first, cohort, tiles)
    curves = {}
    for choose in (proposed, at_random):
        curves[choose.__name__] = [start, *review(first, cohort, tiles, choose)]
    selection = first.model.selection
    return {
        "cohort": cohort.name,
        "p1": selection.p1,
        "p2": selection.p2,
        "corrections": [0, *CORRECTIONS],
    } | curves


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohorts", nargs="+", type=Path, metavar="COHORT")
    parser.add_argument("--patch-size", type=int, default=96)
    parser.add_argument("--mpp", default="0.97,3.88")
    arguments = parser.parse_args()
    options = {"patch_size": arguments.patch_size, "mpp": tuple(map(float, arguments.mpp.split(",")))}
    for cohort in arguments.cohorts:
        with tempfile.TemporaryDirectory() as scratch:
            print(json.dumps(simulate(cohort, Path(scratch), options)), flush=True)


if __name__ == "__main__":
    main()
