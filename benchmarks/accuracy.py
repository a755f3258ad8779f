"""Accuracy on the pcam and panda mosaics, beside ABMIL and DSMIL. Prints the tables of docs/accuracy.md.

    python benchmarks/accuracy.py WORK --peer-python PYTHON [--seeds 1 2 3] [--parts main ...]

PYTHON has torchmil, timm and openslide. Whatever WORK already holds is used again.
"""

import argparse
import shutil
import sys
import time
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import tifffile
from PIL import Image
from reference import print_table, run, run_json, tools
from sklearn.metrics import roc_auc_score

import napari_emmil
from napari_emmil.mil import projection
from napari_emmil.model.result import read_summary
from napari_emmil.nets.augment import scale_stains

sys.path.insert(0, str(tools()))
from make_cohort import write_slide
from score_cohort import at_cells

GEOMETRY = {"pcam": (96, 0.97), "panda": (256, 0.95)}
POSITIVE = {"pcam": "tumour", "panda": "cancer"}
FIGURES = {
    "pcam slide": ("pcam", "slide_auroc"),
    "panda slide": ("panda", "slide_auroc"),
    "pcam patch": ("pcam", "patch_auroc"),
    "pcam patch, within slides": ("pcam", "within_slide_auroc"),
    "pcam smoothed patch": ("pcam", "smoothed_patch_auroc"),
}
VARIANTS = {
    "default": {},
    "fine scale alone": {"scales": 1},
    "no EM": {"rounds": 0},
    "paper's 30/5": {"p1": 30, "p2": 5},
    "histogram alone": {"evidence": ["histogram"]},
}
PEERS = ("abmil", "dsmil")
ENCODERS = ("resnet18.a1_in1k", "convnext_atto.d2_in1k", "resnet50.a1_in1k")
RESAMPLES = 400


@cache
def cohort(name: str, seed: int) -> Path:
    folder = WORK / f"{name}{seed}"
    if not (folder / "cells.csv").exists():
        run(tools() / "make_cohort.py", name, folder, "--seed", seed)
    return folder


def trained(name: str, seed: int, fold: str, title: str, /, scales: int = 2, **options: object) -> Path:
    size, mpp = GEOMETRY[name]
    data, out = cohort(name, seed), WORK / "runs" / title.replace("/", "-") / f"{name}{seed}" / fold
    if not (out / "run.json").exists():
        geometry = {"patch_size": size, "mpp": (mpp, 4 * mpp)[:scales]}
        napari_emmil.train(data / fold / "train.csv", data / "slides", out, **geometry, **options)
    return out


def predicted(trained_run: Path, table: Path, slides: Path, tag: str = "test") -> Path:
    out = trained_run.with_name(f"{trained_run.name}-{tag}")
    if not (out / "slides.csv").exists():
        napari_emmil.predict(trained_run, [slides / each for each in pd.read_csv(table).slide], out)
    return out


def outputs(method: str, name: str, seed: int, /, **options: object) -> list[Path]:
    """The method's prediction folders, one for each fold."""
    data = cohort(name, seed)
    if method in PEERS:
        out = WORK / f"peer-{name}{seed}"
        if not (out / PEERS[-1] / "slides.csv").exists():
            run(tools() / "peer_accuracy.py", data, out, python=ARGUMENTS.peer_python)
        return [out / method]
    options = options or VARIANTS[method]
    return [
        predicted(trained(name, seed, fold.name, method, **options), fold / "test.csv", data / "slides")
        for fold in sorted(data.glob("fold-*"))
    ]


def score(name: str, seed: int, folders: list[Path]) -> dict:
    return run_json(tools() / "score_cohort.py", cohort(name, seed), *folders)


def mean_figures(method: str, seeds: list[int], **options: object) -> list[str]:
    scores = {n: [score(n, seed, outputs(method, n, seed, **options)) for seed in seeds] for n in GEOMETRY}
    return [f"{np.mean([each[key] for each in scores[name]]):.3f}" for name, key in FIGURES.values()]


def main_table() -> None:
    rows = [[method, *mean_figures(method, ARGUMENTS.seeds)] for method in (*VARIANTS, *PEERS)]
    print_table(["AUROC", *FIGURES], rows)


def by_slide(method: str, name: str, seed: int, key: str) -> list[tuple[np.ndarray, np.ndarray]]:
    """Truth and scores of each tested slide, in the order of their names."""
    data, column = cohort(name, seed), ("smoothed_" if "smoothed" in key else "p_") + POSITIVE[name]
    folders = outputs(method, name, seed)
    rows = pd.concat(pd.read_csv(each / "slides.csv").assign(folder=each) for each in folders)
    rows = rows.merge(pd.read_csv(data / "labels.csv")[["slide", "label"]]).sort_values("slide")
    if key == "slide_auroc":
        return list(
            zip((rows.label == POSITIVE[name]).to_numpy()[:, None], rows[[column]].to_numpy(), strict=True)
        )
    cells = dict(list(pd.read_csv(data / "cells.csv").groupby("slide")))
    return [
        (
            (cells[row.slide].truth == POSITIVE[name]).to_numpy(),
            at_cells(cells[row.slide], pd.read_csv(row.folder / "patches" / f"{row.slide}.csv"), column),
        )
        for row in rows.itertuples()
    ]


def resampled(method: str, name: str, key: str) -> np.ndarray:
    """The mean over seeds as it is, then on resamples of the slides. Every method gets the same resamples."""
    figures = []
    for seed in ARGUMENTS.seeds:
        slides = by_slide(method, name, seed, key)
        rng = np.random.default_rng(seed if name == "pcam" else 0)  # panda's seeds have the same slides
        draws = [np.arange(len(slides)), *rng.integers(len(slides), size=(RESAMPLES, len(slides)))]
        if key == "within_slide_auroc":
            own = np.array([roc_auc_score(*each) if each[0].any() else np.nan for each in slides])
            figures.append([np.nanmean(own[draw]) for draw in draws])
        else:
            pools = (zip(*(slides[i] for i in draw), strict=True) for draw in draws)
            figures.append([roc_auc_score(*map(np.concatenate, pool)) for pool in pools])
    return np.mean(figures, axis=0)


def intervals() -> None:
    rows = []
    for title, (name, key) in FIGURES.items():
        ours = resampled("default", name, key)
        peer = max((resampled(each, name, key) for each in PEERS), key=lambda figures: figures[0])
        gains = (ours - other for other in (peer, resampled("no EM", name, key)))
        rows.append([title, *(_interval(gain) for gain in gains)])
    print_table(["Difference in AUROC (95% interval)", "default − better peer", "default − no EM"], rows)


def _interval(gain: np.ndarray) -> str:
    low, high = np.quantile(gain[1:], [0.025, 0.975])
    return f"{gain[0]:+.3f} ({low:+.3f} to {high:+.3f})"


def confidence() -> None:
    rows = []
    for name in GEOMETRY:
        answers = []
        for seed in ARGUMENTS.seeds:
            labels = pd.read_csv(cohort(name, seed) / "labels.csv").set_index("slide").label
            for folder in outputs("default", name, seed):
                for row in pd.read_csv(folder / "slides.csv", dtype=str).itertuples():
                    answer = read_summary(folder / "results" / f"{row.slide_id}.safetensors").answer
                    answers.append(
                        (
                            labels[row.slide],
                            labels[row.slide] in answer.plausible,
                            answer.uncertain,
                            answer.unfamiliar,
                        )
                    )
        table = pd.DataFrame(answers, columns=["label", "covered", "uncertain", "unfamiliar"])
        rows += [
            [f"{name} {label}", *(f"{v:.0%}" for v in row)]
            for label, row in table.groupby("label").mean().iterrows()
        ]
    flagged = []
    for seed in ARGUMENTS.seeds:
        other = cohort("panda", seed)
        out = predicted(
            trained("pcam", seed, "fold-0", "default"), other / "labels.csv", other / "slides", "panda"
        )
        flagged.append((pd.read_csv(out / "slides.csv", dtype=str).unfamiliar == "true").mean())
    rows.append(["panda, by the pcam models", "", "", f"{np.mean(flagged):.0%}"])
    print_table(["Test slides", "True class in the set", "Uncertain", "Unfamiliar"], rows)


def restained(seed: int) -> Path:
    """pcam's test slides, with each slide's haematoxylin and eosin 30% stronger or weaker."""
    data, folder, rng = cohort("pcam", seed), WORK / f"restained{seed}", np.random.default_rng(seed)
    folder.mkdir(exist_ok=True)
    for slide in pd.read_csv(data / "fold-0" / "test.csv").slide:
        pixels = scale_stains(tifffile.imread(data / "slides" / slide), rng.choice([0.7, 1.3], 2))
        write_slide(folder / slide, Image.fromarray(pixels), GEOMETRY["pcam"][1])
    return folder


def stains() -> None:
    keys, rows = ("slide_auroc", "balanced_accuracy", "patch_auroc", "smoothed_patch_auroc"), []
    shifted = {seed: restained(seed) for seed in ARGUMENTS.seeds}
    for title, penalty in (("default", projection.STAIN_PENALTY), ("without the stain penalty", 0)):
        for tag in ("test", "restained"):
            scores = []
            for seed in ARGUMENTS.seeds:
                data = cohort("pcam", seed)
                with patch.object(projection, "STAIN_PENALTY", penalty):
                    model = trained("pcam", seed, "fold-0", title)
                slides = shifted[seed] if tag == "restained" else data / "slides"
                scores.append(
                    score("pcam", seed, [predicted(model, data / "fold-0" / "test.csv", slides, tag)])
                )
            rows.append([title, tag, *(f"{np.mean([each[key] for each in scores]):.3f}" for key in keys)])
    print_table(["Model", "Slides", *keys], rows)


def paper() -> None:
    """Training seeds on one cohort, timed from nothing."""
    rows, data = [], cohort("pcam", ARGUMENTS.seeds[0])
    for seed in range(3):
        shutil.rmtree(WORK / "runs" / f"paper-{seed}", ignore_errors=True)
        start = time.perf_counter()
        folders = outputs(
            f"paper-{seed}", "pcam", ARGUMENTS.seeds[0], preset="paper", p1=80, p2=80, seed=seed
        )
        seconds = time.perf_counter() - start
        scores = run_json(tools() / "score_cohort.py", data, *folders)
        rows.append(
            [
                seed,
                *(scores[key] for key in ("slide_auroc", "patch_auroc", "smoothed_patch_auroc")),
                f"{seconds:.0f}",
            ]
        )
    print_table(["Training seed", "Slide AUROC", "Patch AUROC", "Smoothed patch AUROC", "Seconds"], rows)


def encoders() -> None:
    rows = [[name, *mean_figures(name, ARGUMENTS.seeds[:1], encoder=name)] for name in ENCODERS]
    print_table(["Encoder", *FIGURES], rows)


PARTS = {
    "main": main_table,
    "intervals": intervals,
    "confidence": confidence,
    "stains": stains,
    "paper": paper,
    "encoders": encoders,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("--peer-python", required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    ARGUMENTS = parser.parse_args()
    WORK = ARGUMENTS.work.absolute()
    for part in ARGUMENTS.parts:
        PARTS[part]()
