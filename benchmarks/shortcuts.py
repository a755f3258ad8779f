"""Whether marks end a shortcut: test figures with none, with imported outlines and with one click, as JSON.

Each cohort folder holds slides/, train.csv, test.csv and marks/, as make_traps.py shortcut and
pigment_cohort.py write them. The click rules out the kind with the greatest share of the evidence for tumour.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import napari_emmil as api


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cohorts", nargs="+", type=Path, metavar="COHORT")
    parser.add_argument(
        "--folder", default="slides", help="in each cohort: its slides, or their .emmil files"
    )
    parser.add_argument("--patch-size", type=int, default=96)
    parser.add_argument("--mpp", default="0.97,3.88")


def training_options(arguments: argparse.Namespace) -> dict[str, object]:
    return {"patch_size": arguments.patch_size, "mpp": arguments.mpp}


def file_of(folder: Path, name: str) -> Path:
    return folder / name if (folder / name).exists() else folder / f"{name}.emmil"


def answers(run: api.Run, table: Path, folder: Path) -> dict[str, object]:
    rows = pd.read_csv(table)
    found = [api.analyse(run, file_of(folder, name)).answer for name in rows.slide]
    tumour, column = (rows.label == "tumour").to_numpy(), run.model.classes.index("tumour")
    right = np.array([answer.prediction for answer in found]) == rows.label.to_numpy()
    unsure = np.array([answer.uncertain for answer in found])
    sizes = rows.get("tumour_tiles", rows.slide)
    return {
        "auroc": round(float(roc_auc_score(tumour, [answer.probabilities[column] for answer in found])), 4),
        "right": int(right.sum()),
        "uncertain": int(unsure.sum()),
        "sure_and_wrong": int((~right & ~unsure).sum()),
        "surely_normal": int((right & ~tumour & ~unsure).sum()),
        "missed": sizes[~right & tumour].tolist(),
        "missed_and_sure": sizes[~right & tumour & ~unsure].tolist(),
    }


def simulate(cohort: Path, scratch: Path, arguments: argparse.Namespace) -> dict[str, object]:
    os.environ["EMMIL_DATA"] = str(scratch / "data")
    folder, options = cohort / arguments.folder, training_options(arguments)
    outlined, clicked = (
        api.init(scratch / name, labels=cohort / "train.csv", slides=folder, **options) for name in "ab"
    )
    runs = {"none": api.train(study=clicked)}
    api.import_marks(outlined, cohort / "marks", slides=cohort / "slides")
    api.mark_kind(clicked, next(kind for kind in api.tissue_kinds(clicked) if kind.about == "tumour"))
    runs |= {"outlines": api.train(study=outlined), "click": api.retrain(runs["none"])}
    return {"cohort": cohort.name} | {
        name: answers(run, cohort / "test.csv", folder) for name, run in runs.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_options(parser)
    arguments = parser.parse_args()
    for cohort in arguments.cohorts:
        with tempfile.TemporaryDirectory() as scratch:
            print(json.dumps(simulate(cohort, Path(scratch), arguments)), flush=True)


if __name__ == "__main__":
    main()
