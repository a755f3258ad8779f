"""Cohorts on which a slide classifier is easily sure and wrong. Prints those tables of docs/accuracy.md.

    python benchmarks/traps.py WORK [--seeds 1 2 3] [--parts lesions ...]

Every model has the default settings. Slides and embeddings that WORK already holds are used again.
"""

import argparse
import shutil
import sys
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from reference import print_table, run, tools

import napari_emmil
from napari_emmil.evaluation.folds import FoldResult
from napari_emmil.evaluation.record import FOLDS_FOLDER, Evaluation
from napari_emmil.features.emmil_files import read_embedded, read_origin, write_embedded

sys.path.insert(0, str(tools()))
from make_traps import TILE, TILES, Mosaics

MAKERS = {
    "pcam": ("make_cohort.py", "pcam"),
    "panda": ("make_cohort.py", "panda"),
    "lesion": ("make_traps.py", "lesion"),
    "size": ("make_traps.py", "size"),
    "bach": ("make_bach.py",),
    "tcga": ("make_tcga.py",),
}
GEOMETRY = {"panda": {"patch_size": 256, "mpp": (0.95, 3.8)}, "bach": {}}
LOWER_GRADE = {"LGG": ["AA", "AO", "DA", "OA", "OD"]}
HARDEST, CLUSTER = 0.1, 16


@cache
def cohort(name: str, seed: int) -> Path:
    folder = WORK / f"{name}-{seed}"
    if any(folder.glob("*.csv")):
        return folder
    if name == "large":  # 12 normal slides of 1,936 tiles, and 12 with one focus of 25
        mosaics = Mosaics(folder, TILES / "pcam.zip", 1000 + seed)
        for index in range(24):
            mosaics.add("train", ("normal", "tumour")[index % 2], 44, 25 * (index % 2))
        pd.DataFrame(mosaics.rows).drop(columns="split").to_csv(folder / "train.csv", index=False)
    else:
        script, *kind = MAKERS[name]
        run(tools() / script, *kind, folder, "--seed", seed)
    return folder


@cache
def embedded(name: str, seed: int) -> Path:
    """The seeds of panda and BACH differ only in their folds."""
    folder = cohort(name, 0 if name in GEOMETRY else seed)
    if len(list(folder.glob("emb/*.emmil"))) < len(list(folder.glob("slides/*"))):
        geometry = GEOMETRY.get(name, {"patch_size": TILE, "mpp": (0.97, 3.88)})
        napari_emmil.embed(folder / "slides", folder / "emb", **geometry)
    return folder / "emb"


def table(name: str, seed: int, part: str) -> pd.DataFrame:
    folder = cohort(name, seed)
    return pd.read_csv(folder / ("fold-0" if name == "pcam" else "") / f"{part}.csv")


def train(title: str, rows: pd.DataFrame, features: Path | list[Path], **options: object) -> napari_emmil.Run:
    return napari_emmil.train(rows, features, WORK / "runs" / title, **options)


@cache
def usual_run(name: str, seed: int) -> napari_emmil.Run:
    return train(f"{name}-{seed}", table(name, seed, "train"), embedded(name, seed))


def answers(model: napari_emmil.Run, rows: pd.DataFrame, features: Path) -> pd.DataFrame:
    results = [napari_emmil.analyse(model, features / f"{slide}.emmil") for slide in rows.slide]
    return rows.assign(
        result=results,
        prediction=[each.answer.prediction for each in results],
        flagged=[each.answer.uncertain or each.answer.unfamiliar for each in results],
        found=[sum(focus.locations for focus in each.summary.foci) for each in results],
    )


def counts(rows: pd.DataFrame, prediction: str, *, sure: bool) -> str:
    chosen = (rows.prediction == prediction) & ~(rows.flagged & sure)
    return f"{chosen.sum()} of {len(rows)}"


def with_clusters(name: str, seed: int, part: str) -> Path:
    """Slides with a cluster of the hardest normal tiles, as the pcam model ranks them, at the fine scale.

    Every other training slide of each class gets one, and every normal test slide.
    """
    source, out, rng = embedded(name, seed), WORK / f"clustered-{name}-{seed}", np.random.default_rng(seed)
    rows = answers(usual_run("pcam", seed), table(name, seed, part), source)
    slides = {slide: read_embedded(source / f"{slide}.emmil") for slide in rows.slide}
    normal = rows[rows.label == "normal"]
    scores = np.concatenate([each.by_scale[0, :, 1] for each in normal.result])
    pool = np.concatenate([slides[each].vectors[0][slides[each].index[0]] for each in normal.slide])
    pool = pool[scores >= np.quantile(scores, 1 - HARDEST)]
    tumour = pd.read_csv(cohort("pcam", seed) / "cells.csv").query("truth == 'tumour'")
    taken = set(zip(tumour.slide, tumour.y // TILE, tumour.x // TILE, strict=True))
    changed = set(normal.slide if part == "test" else rows.slide[rows.groupby("label").cumcount() % 2 == 0])
    out.mkdir(exist_ok=True)
    for slide, own in slides.items():
        vectors = own.vectors[0][own.index[0]]
        if slide in changed:
            free = np.flatnonzero([(slide, *cell) not in taken for cell in own.cells.tolist()])
            distances = np.hypot(*(own.cells[free] - own.cells[rng.choice(free)]).T)
            vectors[free[np.argsort(distances)[:CLUSTER]]] = rng.choice(pool, CLUSTER, replace=False)
        moved = replace(own, vectors=(vectors, own.vectors[1]), index=(np.arange(len(vectors)), own.index[1]))
        write_embedded(out / f"{slide}.emmil", read_origin(source / f"{slide}.emmil"), moved)
    return out


def lesion_rows(title: str, tested: Iterable[pd.DataFrame]) -> None:
    sizes = list(pd.concat(tested).groupby("tumour_tiles"))
    rows = [
        ["called tumour", *(counts(each, "tumour", sure=False) for _, each in sizes)],
        ["unflagged tumour", *(counts(each, "tumour", sure=True) for _, each in sizes)],
        ["unflagged normal", *(counts(each, "normal", sure=True) for _, each in sizes)],
        ["tiles in the listed foci, median", *(each.found.median() for _, each in sizes)],
    ]
    print_table([title, *(f"{size} tumour tiles" for size, _ in sizes)], rows)


def lesions(name: str = "pcam") -> None:
    tested = (answers(usual_run(name, s), table("lesion", s, "test"), embedded("lesion", s)) for s in SEEDS)
    lesion_rows(f"Trained on {name}", tested)


def clusters() -> None:
    unseen, seen = [], []
    for seed in SEEDS:
        test = table("lesion", seed, "test"), with_clusters("lesion", seed, "test")
        shutil.rmtree(WORK / "runs" / f"clustered-{seed}", ignore_errors=True)
        model = train(f"clustered-{seed}", table("pcam", seed, "train"), with_clusters("pcam", seed, "train"))
        unseen.append(answers(usual_run("pcam", seed), *test))
        seen.append(answers(model, *test))
    lesion_rows("Clusters in the test only", unseen)
    lesion_rows("Clusters in training too", seen)


def size() -> None:
    rows = pd.concat(
        answers(usual_run("size", s), table("size", s, "test"), embedded("size", s)) for s in SEEDS
    )
    print_table(
        ["Normal tissue, larger where labelled tumour", ""],
        [["unflagged tumour", counts(rows, "tumour", sure=True)]],
    )


def renamed() -> None:
    rows = []
    for normal, tumour in (("No metastasis", "Metastasis"), ("0", "1")):
        moves = []
        for seed in SEEDS:
            test = table("pcam", seed, "test"), embedded("pcam", seed)
            labels = table("pcam", seed, "train").replace({"label": {"normal": normal, "tumour": tumour}})
            model = train(f"{tumour}-{seed}", labels, test[1])
            column = model.model.classes.index(tumour)
            pairs = zip(
                answers(usual_run("pcam", seed), *test).result, answers(model, *test).result, strict=True
            )
            moves += [abs(a.answer.probabilities[1] - b.answer.probabilities[column]) for a, b in pairs]
        rows.append([f"{normal} / {tumour}", f"{max(moves):.4f}"])
    print_table(["Classes renamed", "Largest change in a probability"], rows)


def rare() -> None:
    """The normal training slides of all the seeds, and a ninth as many tumour slides of one."""
    folders = [embedded("pcam", seed) for seed in SEEDS]
    normal = pd.concat(table("pcam", seed, "train").query("label == 'normal'") for seed in SEEDS)
    rows = []
    for title, prevalence in (("As trained, 10%", ()), ("Equal", ("tumour=0.5",))):
        tested = []
        for seed, folder in zip(SEEDS, folders, strict=True):
            tumour = table("pcam", seed, "train").query("label == 'tumour'")[: len(normal) // 9]
            model = train(
                f"rare-{seed}-{len(prevalence)}", pd.concat([normal, tumour]), folders, prevalence=prevalence
            )
            tested.append(answers(model, table("pcam", seed, "test").query("label == 'tumour'"), folder))
        rows.append([title, *(counts(pd.concat(tested), "normal", sure=sure) for sure in (False, True))])
    print_table(["Prevalence", "Tumour slides missed", "and not flagged"], rows)


def evaluated(name: str, seed: int, rows: pd.DataFrame, features: Path, **options: object) -> Evaluation:
    return napari_emmil.evaluate(
        rows, features, WORK / "evaluations" / f"{name}-{seed}", fold_column="fold", **options
    )


def summary(name: str, evaluations: list[Evaluation]) -> list[str]:
    groups = [each.scorings[0].groups[0] for each in evaluations]
    names = ("auroc", "accuracy", "calibration_error", "uncertain")
    figures = [np.mean([group.figures[each].value for group in groups]) for each in names]
    figures.append(
        min(np.mean([g.by_class[c]["coverage"].value for g in groups]) for c in groups[0].by_class)
    )
    folds = [
        FoldResult.model_validate_json(path.read_bytes())
        for seed in SEEDS
        for path in (WORK / "evaluations" / f"{name}-{seed}" / FOLDS_FOLDER).glob("*.json")
    ]
    sets = [
        len(each.summary.answer.plausible)
        for fold in folds
        for each in fold.predictions.values()
        if each.summary
    ]
    found = [each.confounds for each in (*evaluations, *(fold.model for fold in folds))]
    confounded = sum(any(each.is_grave for each in confounds) for confounds in found)
    backgrounds = sorted({str(fold.model.background) for fold in folds})
    return [
        name,
        *(f"{each:.3f}" for each in (*figures, np.mean(sets))),
        f"{confounded} of {len(found)}",
        ", ".join(backgrounds),
    ]


def print_summaries(rows: list[list[str]]) -> None:
    headings = ["AUROC", "Accuracy", "Calibration error", "Uncertain", "Least coverage", "Classes in a set"]
    print_table(["Cross-validated", *headings, "Flagged as confounded", "Background"], rows)


def mosaics() -> None:
    """None of them is confounded."""
    panda, bach = [], []
    for seed in SEEDS:
        tests = sorted(cohort("panda", seed).glob("fold-*/test.csv"))
        rows = pd.concat(pd.read_csv(path).assign(fold=path.parent.name) for path in tests)
        panda.append(evaluated("panda", seed, rows, embedded("panda", seed)))
        bach.append(evaluated("bach", seed, table("bach", seed, "labels"), embedded("bach", seed)))
    print_summaries([summary("panda", panda), summary("bach", bach)])
    frozen = [
        napari_emmil.evaluate(
            table("pcam", s, "test"),
            embedded("pcam", s),
            WORK / "evaluations" / f"pcam-{s}",
            run=usual_run("pcam", s),
        )
        for s in SEEDS
    ]
    groups = [each.scorings[0].groups[0].figures for each in frozen]
    figures = (np.mean([each[name].value for each in groups]) for name in ("auroc", "accuracy", "uncertain"))
    found = [each.confounds for each in (*frozen, *(usual_run("pcam", seed).model for seed in SEEDS))]
    confounded = sum(any(each.is_grave for each in confounds) for confounds in found)
    print_table(
        ["Tested", "AUROC", "Accuracy", "Uncertain", "Flagged as confounded"],
        [["pcam", *(f"{each:.3f}" for each in figures), f"{confounded} of {len(found)}"]],
    )


def tcga(task: str, **options: object) -> list[Evaluation]:
    found = [
        evaluated(task, s, table("tcga", s, task), cohort("tcga", s) / "features", **options) for s in SEEDS
    ]
    print_summaries([summary(task, found)])
    return found


def glioma() -> None:
    merged = [
        each.scorings[2].groups[0].figures["accuracy"].value for each in tcga("glioma", score_as=LOWER_GRADE)
    ]
    print(f"GBM against the rest: accuracy {np.mean(merged):.3f}\n")


PARTS = {
    "lesions": lesions,
    "large": lambda: lesions("large"),
    "clusters": clusters,
    "size": size,
    "renamed": renamed,
    "rare": rare,
    "mosaics": mosaics,
    "glioma": glioma,
    "lung": lambda: tcga("lung"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    WORK, SEEDS = arguments.work.absolute(), arguments.seeds
    for part in arguments.parts:
        PARTS[part]()
