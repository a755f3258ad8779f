from dataclasses import dataclass
from pathlib import Path

import pytest

import napari_emmil
from napari_emmil.slides.synthetic import DemoCohort, draw_demo_cohort
from tests.tiny_encoder import write_tiny_encoder


@dataclass(frozen=True)
class Local:
    """A synthetic cohort, trained on and predicted in this process: what every other way must repeat."""

    cohort: DemoCohort
    encoding: dict
    training: dict
    run: napari_emmil.Run
    predicted: Path


@pytest.fixture(scope="session")
def local(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    cohort = draw_demo_cohort(folder, per_class=2, side=10, unseen_side=10)
    encoder = str(write_tiny_encoder(folder / "encoder"))
    # Fewer locations than a slide has, so that training on a sample differs from training on the whole.
    encoding = {"encoder": encoder, "patch_size": cohort.patch_size, "mpp": cohort.mpp, "locations": 24}
    training = {"p1": 50, "p2": 50, "rounds": 1, "evidence": ["histogram", "tails"]}
    run = napari_emmil.train(cohort.labels, cohort.slides, folder / "run", **encoding, **training)
    napari_emmil.predict(run, [cohort.slides, *cohort.unseen], folder / "predicted")
    return Local(cohort, encoding, training, run, folder / "predicted")
