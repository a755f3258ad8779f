"""The maps of the pcam mosaics, beside ABMIL's and DSMIL's. Prints that table of docs/accuracy.md.

    python benchmarks/accuracy.py WORK --peer-python PYTHON [--seeds 1 2 3]

PYTHON has torchmil, timm and openslide. Whatever WORK already holds, as from traps.py, is used again.
"""

import argparse
from pathlib import Path

import numpy as np
import traps
from reference import print_table, run, run_json, tools

import napari_emmil

FIGURES = {"Slide": "slide_auroc", "Patch": "patch_auroc", "Smoothed patch": "smoothed_patch_auroc"}
VARIANTS = {"default": {}, "no-em": {"rounds": 0}}
PEERS = ("abmil", "dsmil")


def answers(method: str, seed: int, python: str) -> Path:
    """The folder of that method's predictions."""
    if method in PEERS:
        out = traps.WORK / f"peer-pcam-{seed}"
        if not (out / PEERS[-1] / "slides.csv").exists():
            run(tools() / "peer_accuracy.py", traps.cohort("pcam", seed), out, python=python)
        return out / method
    features, out = traps.embedded("pcam", seed), traps.WORK / "predictions" / f"{method}-{seed}"
    if not (out / "slides.csv").exists():
        model = traps.train(
            f"{method}-{seed}", traps.table("pcam", seed, "train"), features, **VARIANTS[method]
        )
        tested = [features / f"{slide}.emmil" for slide in traps.table("pcam", seed, "test").slide]
        napari_emmil.predict(model, tested, out)
    return out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("--peer-python", help="without it, the peers are left out")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    arguments = parser.parse_args()
    traps.WORK, python, rows = arguments.work.absolute(), arguments.peer_python, []
    for method in (*VARIANTS, *(PEERS if python else ())):
        scores = [
            run_json(tools() / "score_cohort.py", traps.cohort("pcam", seed), answers(method, seed, python))
            for seed in arguments.seeds
        ]
        rows.append([method, *(f"{np.mean([each[key] for each in scores]):.3f}" for key in FIGURES.values())])
    print_table(["AUROC", *FIGURES], rows)


if __name__ == "__main__":
    main()
