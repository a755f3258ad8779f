"""A tiny synthetic cohort and runs trained on it, made once for all the tests that use them."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import napari_emmil
from napari_emmil.model.run import Run
from napari_emmil.slides.synthetic.cohort import DemoCohort, draw_demo_cohort

PAPER = {"preset": "paper", "rounds": 2, "epochs": 1, "inner_folds": 2}
PRETRAINED = {"p1": 30, "p2": 30, "rounds": 2, "inner_folds": 3}


@dataclass(frozen=True)
class Tiny:
    labels: Path
    slides: Path
    unseen: list[Path]
    encoder: Path

    @classmethod
    def draw(cls, folder):
        from tests.tiny_encoder import write_tiny_encoder

        drawn = draw_demo_cohort(folder, per_class=6, side=8, unseen_side=12)
        return cls(drawn.labels, drawn.slides, drawn.unseen, write_tiny_encoder(folder / "encoder"))

    def settings(self, **changed):
        return {"patch_size": 64, "mpp": (1.0, 4.0), "encoder": str(self.encoder), **changed}

    def options(self, **changed):
        return {"device": "cpu", **self.settings(**changed)}

    def train(self, out, labels=None, **changed):
        return napari_emmil.train(labels or self.labels, self.slides, out, **self.options(**changed))

    def arguments(self, out, **changed):
        """The same training, for the command line."""
        arguments = ["train", str(self.labels), "--slides", str(self.slides), "--out", str(out)]
        for name, value in self.options(**changed).items():
            arguments += [f"--{name.replace('_', '-')}", ",".join(map(str, np.atleast_1d(value)))]
        return arguments


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@dataclass(frozen=True)
class Local:
    """A synthetic cohort, trained on and predicted in this process: what every other way must repeat."""

    cohort: DemoCohort
    encoding: dict
    training: dict
    run: Run
    predicted: Path

    @classmethod
    def make(cls, folder):
        from tests.tiny_encoder import write_tiny_encoder

        cohort = draw_demo_cohort(folder, per_class=2, side=10, unseen_side=10)
        encoder = str(write_tiny_encoder(folder / "encoder"))
        # Fewer locations than a slide has, so that training on a sample differs from training on the whole.
        encoding = {"encoder": encoder, "patch_size": cohort.patch_size, "mpp": cohort.mpp, "locations": 24}
        training = {"p1": 50, "p2": 50, "rounds": 1, "evidence": ["histogram", "tails"]}
        run = napari_emmil.train(cohort.labels, cohort.slides, folder / "run", **encoding, **training)
        napari_emmil.predict(run, [cohort.slides, *cohort.unseen], folder / "predicted")
        return cls(cohort, encoding, training, run, folder / "predicted")
