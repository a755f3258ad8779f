"""Real slides and images, beside two peers on the same folds. Prints those tables of docs/accuracy.md.

    python benchmarks/tcga.py WORK [--seeds 1 2 3] [--parts tasks ...] [--tasks isup ...]

Every model has the default settings. The peers need torchmil. Answers that WORK already holds are used again.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from reference import print_table, run, tools

import napari_emmil
from napari_emmil.evaluation.record import Evaluation
from napari_emmil.mil.measures import metrics, value_metrics

SURVIVAL = {"time_column": "days", "event_column": "died"}
TASKS = {
    "glioma": ("AUROC", {"score_as": {"LGG": ["AA", "AO", "DA", "OA", "OD"]}}),
    "lung": ("AUROC", {}),
    "idh": ("AUROC", {}),
    "isup": ("quadratic κ", {"target": "ordinal"}),
    "leukocytes": ("r", {"target": "number"}),
    "glioma-survival": ("C-index", SURVIVAL),
    "bladder-survival": ("C-index", SURVIVAL),
}
PEERS = ("mean", "abmil")
HEADINGS = ["Ours", "Linear", "ABMIL", "Ours − the better peer"]
SMALL, MOST_TESTED = (5, 8, 20), 200


def files(task: str, seed: int) -> tuple[Path, Path]:
    """The task's table, and the features."""
    data = WORK / f"tcga-{seed}"
    if not (data / f"{task}.csv").exists():
        run(tools() / "make_tcga.py", data, "--seed", seed)
    return data / f"{task}.csv", data / "features"


def evaluated(
    title: str, task: str, seed: int, rows: pd.DataFrame | None = None, **options: object
) -> tuple[Evaluation, Path]:
    """With the table of our answers."""
    (table, features), out = files(task, seed), WORK / "evaluations" / f"{title}-{seed}"
    if not (out / "evaluation.json").exists():
        options = {"fold_column": "fold"} | TASKS[task][1] | options
        napari_emmil.evaluate(table if rows is None else rows, features, out, **options)
    return Evaluation.model_validate_json((out / "evaluation.json").read_bytes()), out / "slides.csv"


def peers(title: str, task: str, seed: int, fold_column: str = "fold") -> list[Path]:
    out = WORK / f"{title}-{seed}"
    if not (out / f"{PEERS[-1]}.csv").exists():
        run(tools() / "peer_bags.py", *files(task, seed), out, "--fold-column", fold_column)
    return [out / f"{name}.csv" for name in PEERS]


def resampled(truth: pd.DataFrame, path: Path, measure: str) -> np.ndarray:
    """The figure, then its value on each resample of the patients. Every slide must have an answer."""
    said = pd.read_csv(path)
    said = said.set_index(said.slide.str.replace(r"\.\w+$", "", regex=True)).loc[truth.slide]
    if said["risk" if measure == "C-index" else "prediction"].isna().any():
        sys.exit(f"{path} lacks an answer.")
    if measure == "C-index":
        cases = truth.assign(risk=said.risk.to_numpy()).groupby("patient")[["days", "died", "risk", "fold"]]
        days, died, risk, fold = (cases := cases.mean()).to_numpy().T
        weights = metrics.resample_patients(cases.index, 0)
        return value_metrics.concordance(days, died > 0, risk, fold, weights)
    weights = metrics.resample_patients(truth.patient, 0)
    if measure == "r":
        return value_metrics.agreement(truth.value.to_numpy(), said.prediction.to_numpy(), weights)["r"]
    classes, labels = np.unique(truth.label, return_inverse=True)
    probabilities = said[[f"p_{name}" for name in classes]].to_numpy()
    found = metrics.measure(labels, probabilities, weights, np.searchsorted(classes, said.prediction))[0]
    return found["auroc" if measure == "AUROC" else "quadratic_kappa"]


def beside(figures: list[list[np.ndarray]]) -> list[str]:
    """The means of rows of our resampled figures and the peers', and our paired lead with its interval."""
    ours, *others = means = np.mean(figures, axis=0)
    lead = "{:+.3f} ({:+.3f} to {:+.3f})".format(*metrics.interval(ours - max(others, key=lambda x: x[0])))
    return [*(f"{each[0]:.3f}" for each in means), lead.replace("-", "−")]


def tasks() -> None:
    rows = []
    for task in CHOSEN:
        figures, measure = [], TASKS[task][0]
        for seed in SEEDS:
            paths = evaluated(task, task, seed)[1], *peers(task, task, seed)
            figures.append([resampled(pd.read_csv(files(task, seed)[0]), path, measure) for path in paths])
        rows.append([f"`{task}`, {measure}", *beside(figures)])
    print_table(["Task", *HEADINGS], rows)
    if "leukocytes" in CHOSEN:
        found = [evaluated("leukocytes", "leukocytes", seed)[0].values[0].groups[0] for seed in SEEDS]
        print(
            f"90% intervals hold {np.mean([each.figures['interval_coverage'].value for each in found]):.1%}\n"
        )


def sites() -> None:
    """Class shares differ between folds of whole hospitals, so each fold is scored by itself."""
    figures = []
    for seed in SEEDS:
        ours = evaluated("lung-sites", "lung", seed, fold_column="site_fold")[1]
        paths = ours, *peers("lung-sites", "lung", seed, "site_fold")
        for _, fold in pd.read_csv(files("lung", seed)[0]).groupby("site_fold"):
            figures.append([resampled(fold, path, "AUROC") for path in paths])
    print_table(["Task", *HEADINGS], [["`lung`, hospitals held out", *beside(figures)]])


def shuffled() -> None:
    """One task of each kind, with the targets shuffled among the patients' first slides."""
    rows, seed = [], SEEDS[0]
    for task in ("idh", "isup", "leukocytes", "bladder-survival"):
        table = pd.read_csv(files(task, seed)[0]).drop_duplicates("patient")
        target = table.columns.intersection(["label", "value", "days", "died"])
        table[target] = table[target].sample(frac=1, random_state=seed).set_axis(table.index)
        figures = resampled(table, evaluated(f"{task}-shuffled", task, seed, table)[1], TASKS[task][0])
        rows.append(
            [f"`{task}`, {TASKS[task][0]}", "{:.2f} ({:.2f} to {:.2f})".format(*metrics.interval(figures))]
        )
    print_table(["Shuffled", "Ours"], rows)


def small_peers(table: pd.DataFrame, features: Path, out: Path) -> list[Path]:
    """As peer_bags.py, but for fold 0 alone."""
    if not (out / f"{PEERS[-1]}.csv").exists():
        sys.path.insert(0, str(tools()))
        import peer_bags
        import torch

        torch.set_num_threads(1)
        out.mkdir(parents=True, exist_ok=True)
        test, train = (np.flatnonzero(table.fold == fold) for fold in (0, 1))
        raw = [peer_bags.read_bag(features, name) for name in table.slide]
        spread, mean = torch.std_mean(torch.cat([raw[row] for row in train]), dim=0)
        bags = [(bag - mean) / (spread + 1e-6) for bag in raw]
        for name in PEERS:
            logits = peer_bags.outputs_of(peer_bags.fit(name, table, bags, train), bags, test).detach()
            said = pd.DataFrame(logits.softmax(1).numpy(), test, sorted(set(table.label)))
            said = said.add_prefix("p_").assign(prediction=said.idxmax(axis=1), slide=table.slide)
            said.to_csv(out / f"{name}.csv", index=False)
    return [out / f"{name}.csv" for name in PEERS]


def small() -> None:
    """Each seed draws so many patients of each class to train on, and some other slides to test."""
    rows = []
    for task in (each for each in CHOSEN if TASKS[each][0] == "AUROC"):
        for count in SMALL:
            figures, title = [], f"{task}-{count}-patients"
            for seed in SEEDS:
                table, features = files(task, seed)
                mixed = pd.read_csv(table).sample(frac=1, random_state=seed)
                known = mixed.patient.isin(
                    mixed.drop_duplicates("patient").groupby("label").head(count).patient
                )
                test = mixed[~known].head(MOST_TESTED).assign(fold=0)
                drawn = pd.concat([test, mixed[known].assign(fold=1)], ignore_index=True)
                ours = evaluated(title, task, seed, drawn, test_folds=1)[1]
                paths = ours, *small_peers(drawn, features, WORK / f"{title}-{seed}")
                figures.append([resampled(test, path, "AUROC") for path in paths])
            rows.append([f"`{task}`, {count}", *beside(figures)])
    print_table(["Patients of each class", *HEADINGS], rows)


def paper() -> None:
    """Its Tables 3 and 4, under its protocol: two splits that each test a fifth of the patients."""
    scoring = evaluated("glioma-paper", "glioma", SEEDS[0], compare=True, test_folds=2)[0].scorings[0]
    found = [
        ("Default", scoring.groups[0].figures),
        *((each.name, each.figures) for each in scoring.variants),
    ]
    rows = [
        [name, *(f"{figures[key].value:.3f}" for key in ("accuracy", "reciprocal_rank"))]
        for name, figures in found
    ]
    print_table(["Table 3", "Accuracy", "Reciprocal rank"], rows)
    counts = pd.crosstab(*np.array([(item.label, item.prediction) for item in scoring.items]).T)
    counts = counts.reindex(columns=counts.index, fill_value=0).to_numpy().tolist()
    print_table(
        ["Table 4", *scoring.classes], [[c, *row] for c, row in zip(scoring.classes, counts, strict=True)]
    )


def sizes() -> None:
    """Its Fig. 4, on BACH: accuracy by the patch's side, at one scale and two, with EM and without."""
    rows, names, data = [], ("CNN-LR", "EM-CNN-LR, one scale", "EM-CNN-LR"), WORK / "bach-0"
    if not (data / "labels.csv").exists():
        run(tools() / "make_bach.py", data)
    for size in (200, 400):
        features = data / ("emb" if size == 400 else f"emb-{size}")
        if not features.exists():
            napari_emmil.embed(data / "slides", features, patch_size=size)
        out = WORK / "evaluations" / f"bach-{size}-px"
        found = napari_emmil.evaluate(data / "labels.csv", features, out, fold_column="fold", compare=True)
        accuracy = {each.name: each.figures["accuracy"].value for each in found.scorings[0].variants}
        rows.append([size, *(f"{accuracy[name]:.3f}" for name in (*names, "This model"))])
    print_table(["Patch, px", *names, "Default"], rows)


PARTS = {"tasks": tasks, "sites": sites, "shuffled": shuffled, "small": small, "paper": paper, "sizes": sizes}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    arguments = parser.parse_args()
    WORK, SEEDS, CHOSEN = arguments.work.absolute(), arguments.seeds, arguments.tasks
    for part in arguments.parts:
        PARTS[part]()
