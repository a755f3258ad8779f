"""Real TCGA slides, as features, beside two peers on the same folds. Prints that table of docs/accuracy.md.

    python benchmarks/tcga.py WORK --peer-python PYTHON [--seeds 1 2 3] [--tasks isup ...]

Every model has the default settings. Answers that WORK already holds are used again.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from reference import print_table, run, tools

import napari_emmil
from napari_emmil.mil.measures import metrics, value_metrics

SURVIVAL = {"time_column": "days", "event_column": "died"}
TASKS = {
    "isup": ("quadratic κ", {"target": "ordinal"}),
    "leukocytes": ("r", {"target": "number"}),
    "glioma-survival": ("C-index", SURVIVAL),
    "bladder-survival": ("C-index", SURVIVAL),
    "glioma": ("AUROC", {}),
    "lung": ("AUROC", {}),
    "idh": ("AUROC", {}),
}
PEERS = ("mean", "abmil")


def answers(work: Path, task: str, seed: int, python: str) -> tuple[Path, list[Path]]:
    """The task's table; and our answers, then each peer's."""
    data, out = work / f"tcga-{seed}", work / f"{task}-{seed}"
    table, features = data / f"{task}.csv", data / "features"
    if not table.exists():
        run(tools() / "make_tcga.py", data, "--seed", seed)
    if not (out / "slides.csv").exists():
        napari_emmil.evaluate(table, features, out, fold_column="fold", **TASKS[task][1])
    if not (out / f"{PEERS[-1]}.csv").exists():
        run(tools() / "peer_bags.py", table, features, out, python=python)
    return table, [out / f"{name}.csv" for name in ("slides", *PEERS)]


def resampled(table: Path, path: Path, measure: str) -> np.ndarray:
    """The figure, then its value on each resample of the patients. Every slide must have an answer."""
    truth, said = pd.read_csv(table, index_col="slide"), pd.read_csv(path)
    said = said.set_index(said.slide.str.replace(r"\.\w+$", "", regex=True)).loc[truth.index]
    if said["risk" if measure == "C-index" else "prediction"].isna().any():
        sys.exit(f"{path} lacks an answer.")
    if measure == "C-index":
        cases = truth.assign(risk=said.risk).groupby("patient")[["days", "died", "risk", "fold"]].mean()
        days, died, risk, fold = cases.to_numpy().T
        return value_metrics.concordance(
            days, died > 0, risk, fold, metrics.resample_patients(cases.index, 0)
        )
    weights = metrics.resample_patients(truth.patient, 0)
    if measure == "r":
        return value_metrics.agreement(truth.value.to_numpy(), said.prediction.to_numpy(), weights)["r"]
    classes, labels = np.unique(truth.label, return_inverse=True)
    probabilities = said[[f"p_{name}" for name in classes]].to_numpy()
    found = metrics.measure(labels, probabilities, weights, np.searchsorted(classes, said.prediction))[0]
    return found["auroc" if measure == "AUROC" else "quadratic_kappa"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--peer-python", default=sys.executable, help="one that has torchmil")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    args = parser.parse_args()
    rows = []
    for task in args.tasks:
        found = [answers(args.work, task, seed, args.peer_python) for seed in args.seeds]
        measure = TASKS[task][0]
        by_seed = [[resampled(table, path, measure) for path in paths] for table, paths in found]
        ours, *peers = means = np.mean(by_seed, axis=0)
        lead = "{:+.3f} ({:+.3f} to {:+.3f})".format(*metrics.interval(ours - max(peers, key=lambda x: x[0])))
        figures = (f"{each[0]:.3f}" for each in means)
        rows.append(
            [f"`{task}`, {measure}", ", ".join(map(str, args.seeds)), *figures, lead.replace("-", "−")]
        )
    print_table(["Task", "Seeds", "Ours", "Linear on the mean", "ABMIL", "Ours − the better peer"], rows)


if __name__ == "__main__":
    main()
