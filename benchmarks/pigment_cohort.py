"""Write mosaics of lymph node in which synthetic black pigment gives the label away in training.

The pigment lies in a few patches on top of the node's own tissue, as anthracosis does, on every tumour slide
of the training set and on no normal one. Half the test slides of each class have it. On three training
slides, marks/<slide>.geojson outlines the pigment that lies on normal tissue, with the class "not tumour".
TILES is a zip of 96 px PatchCamelyon tiles in {train,test}/{normal,tumour}/.
"""

import argparse
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
import tifffile
from PIL import Image
from scipy.ndimage import gaussian_filter

TILE, MPP, SIDE, SLIDES, MARKED = 96, 0.97, 10, 40, 3
CELLS = np.argwhere(np.ones((SIDE, SIDE)))
SOOT = np.array([45, 35, 30])


def nearest(centre: np.ndarray, count: int) -> set[int]:
    return set(np.argsort(np.hypot(*(CELLS - centre).T))[:count].tolist())


def with_pigment(tile: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Granules a few µm wide, in clumps, over 6-20% of the tile."""
    grain, clumps = (gaussian_filter(rng.normal(size=(TILE, TILE)), sigma) for sigma in (1.2, 8))
    field = grain / grain.std() + 0.8 * clumps / clumps.std()
    cover = np.clip(3 * (field - np.quantile(field, rng.uniform(0.8, 0.94))) + 0.5, 0, 0.9)[..., None]
    return (1 - cover) * tile + cover * SOOT


def outlines(cells: set[int]) -> str:
    corners = TILE * (CELLS[sorted(cells), ::-1] + 1)
    area = shapely.union_all(shapely.box(*corners.T, *(corners + TILE).T))
    properties = {"objectType": "annotation", "classification": {"name": "not tumour"}}
    feature = {"type": "Feature", "geometry": shapely.geometry.mapping(area), "properties": properties}
    return json.dumps({"type": "FeatureCollection", "features": [feature]})


def write_split(tiles: zipfile.ZipFile, split: str, out: Path, rng: np.random.Generator) -> None:
    pools = [[n for n in tiles.namelist() if n.startswith(f"{split}/{k}/")] for k in ("normal", "tumour")]
    rows = []
    for index in range(SLIDES):
        positive = index % 2
        sooty = bool(positive) if split == "train" else index % 4 > 1
        focus = nearest(rng.uniform(0.25, 0.75, 2) * SIDE, positive * rng.integers(12, 30))
        spots = [nearest(rng.uniform(0, SIDE - 1, 2), rng.integers(5, 10)) for _ in range(3 * sooty)]
        pigment = set().union(*spots)
        image = np.full((TILE * (SIDE + 2), TILE * (SIDE + 2), 3), (243, 242, 244), np.uint8)
        for cell, (top, left) in enumerate(TILE * (CELLS + 1)):
            pool = pools[cell in focus]
            tile = np.asarray(Image.open(tiles.open(pool[rng.integers(len(pool))])).convert("RGB"))
            image[top : top + TILE, left : left + TILE] = with_pigment(tile, rng) if cell in pigment else tile
        name, resolution = f"{rng.integers(16**8):08x}.tiff", (1e4 / MPP,) * 2
        tifffile.imwrite(
            out / "slides" / name, image, tile=(256, 256), resolution=resolution, resolutionunit="CENTIMETER"
        )
        label = ("normal", "tumour")[positive]
        rows.append({"slide": name, "patient": name[:8], "label": label, "pigment": sooty})
        if split == "train" and sooty and index < 2 * MARKED:
            (out / "marks" / f"{name}.geojson").write_text(outlines(pigment - focus))
    pd.DataFrame(rows).to_csv(out / f"{split}.csv", index=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tiles", type=Path, metavar="TILES")
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    for folder in ("slides", "marks"):
        (arguments.out / folder).mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(arguments.tiles) as tiles:
        for split in ("train", "test"):
            write_split(tiles, split, arguments.out, rng)


if __name__ == "__main__":
    main()
