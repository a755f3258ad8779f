"""Synthetic cohorts of features, as CLAM writes them, in which the truth of every patch is known."""

import h5py
import numpy as np
import pandas as pd

import napari_emmil

WIDTH, SIDE, MPP = 8, 200, 0.5
CELL_MM = SIDE * MPP / 1000
QUICK = {"patch_size": SIDE, "mpp": [MPP], "p1": 80, "p2": 80, "rounds": 2, "inner_folds": 3}
MAPS = {"evidence": ["histogram", "tails", "focus"]}


class Planter:
    def __init__(self, folder, seed=0):
        self.folder, self.rng, self.rows = folder, np.random.default_rng(seed), []
        (folder / "features").mkdir(parents=True)

    def slide(self, side, lesion=(0, 0), *, at=None, shift=0.0, strength=2.5):
        """A square with a lesion of so many rows and columns. `shift` changes all of its tissue."""
        features = self.rng.normal(size=(side, side, WIDTH)).astype(np.float32)
        row, column = at or (self.rng.integers(side - each + 1) for each in lesion)
        features[row : row + lesion[0], column : column + lesion[1], 0] += strength
        features[..., 1] += shift
        path = self.folder / "features" / f"s{len(list(self.folder.glob('*/*.h5'))):03}.h5"
        with h5py.File(path, "w") as file:
            file["features"] = features.reshape(-1, WIDTH)
            file["coords"] = np.argwhere(np.ones((side, side)))[:, ::-1] * SIDE
        return path

    def add(self, label, *shape, columns=(), **options):
        name = self.slide(*shape, **options).name
        self.rows.append({"slide": name, "patient": name, "label": label, "mpp": MPP, **dict(columns)})

    def table(self, **renamed):
        return pd.DataFrame(self.rows).replace({"label": renamed})

    def train(self, out="run", renamed=(), **options):
        labels = self.table(**dict(renamed))
        return napari_emmil.train(labels, self.folder / "features", self.folder / out, **QUICK | options)

    def analyse(self, run, *shape, covariates=None, **options):
        return napari_emmil.analyse(run, self.slide(*shape, **options), mpp=MPP, covariates=covariates)
