"""How well the detail map places tumour, and what it costs. Prints a Markdown table.

    python benchmarks/detail.py WORK [--parts 1 2 3]

The parts are seeds of the `pcam` cohort. A patch of 288 px holds nine tiles, whose classes are known.
The error is 1 - AUROC of the tiles, averaged over the test slides with tumour.
"""

import resource
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
from reference import print_table, run, tools
from sklearn.metrics import roc_auc_score
from workbench import EMMIL, PCAM_OPTIONS, flags, measure, start

from napari_emmil.store.cache import Cache

PATCH = 288


def cpu_seconds(model: Path, slides: list[Path], out: Path, **options: object) -> float:
    """Of `emmil predict`, with nothing cached."""
    Cache().clear()
    shutil.rmtree(out, ignore_errors=True)
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    measure(*EMMIL, "predict", model, *slides, *flags({"out": out} | options))
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def errors(out: Path, slide: str, tiles: pd.DataFrame) -> tuple[float, float]:
    """Of the smoothed cells and of the detail, whose score for a tile is its mean over the tile."""
    patches = pd.read_csv(out / "patches" / f"{slide}.csv").set_index(["x", "y"])["smoothed_tumour"]
    smoothed = patches.reindex(pd.MultiIndex.from_frame(tiles[["x", "y"]] // PATCH * PATCH)).to_numpy()
    image = tifffile.imread(out / "detail" / f"{slide}.ome.tif")[1]
    image = image.repeat(PATCH // 8, axis=0).repeat(PATCH // 8, axis=1)
    detail = np.array(
        [image[y : y + side, x : x + side].mean() for x, y, side in tiles[["x", "y", "size"]].values]
    )
    analysed, truth = ~np.isnan(smoothed), (tiles["truth"] == "tumour").to_numpy()
    return tuple(1 - roc_auc_score(truth[analysed], scores[analysed]) for scores in (smoothed, detail))


def trial(seed: str) -> list[float]:
    cohort, model, out = Path(f"pcam-{seed}"), Path(f"run-{seed}"), Path(f"detail-{seed}")
    if not (cohort / "cells.csv").exists():
        run(tools() / "make_cohort.py", "pcam", cohort, "--seed", seed)
    options = PCAM_OPTIONS | {"patch_size": PATCH, "slides": cohort / "slides", "out": model}
    measure(*EMMIL, "train", cohort / "fold-0/train.csv", *flags(options), "--overwrite")
    tested, tiles = pd.read_csv(cohort / "fold-0/test.csv"), pd.read_csv(cohort / "cells.csv")
    slides = [cohort / "slides" / name for name in tested["slide"]]
    times = cpu_seconds(model, slides, Path("plain")), cpu_seconds(model, slides, out, export="detail")
    with_tumour = tested["slide"][tested["label"] == "tumour"]
    return [
        *np.mean([errors(out, name, tiles[tiles["slide"] == name]) for name in with_tumour], axis=0),
        *times,
    ]


if __name__ == "__main__":
    found = {seed: trial(seed) for seed in start(__doc__, ["1", "2", "3"], ["0"]).parts}
    found["Mean"] = np.mean(list(found.values()), axis=0)
    print_table(
        ["Seed", "Error, smoothed cells", "Error, detail", "Ratio", "CPU s", "With detail", "More"],
        [
            [
                seed,
                f"{cells:.3f}",
                f"{fine:.3f}",
                f"{fine / cells:.2f}",
                f"{a:.1f}",
                f"{b:.1f}",
                f"{b / a - 1:+.0%}",
            ]
            for seed, (cells, fine, a, b) in found.items()
        ],
    )
