"""Synthetic slides on which a strip of foreign tissue gives the label away, in training only."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
from scipy.ndimage import gaussian_filter

import napari_emmil
from napari_emmil.model.run import Run
from napari_emmil.slides.files import slide_id
from napari_emmil.study.reviews import Kind, Note
from tests.slide_files import write_slide

CELL, SIDE = 32, 8
STRIP = shapely.box(CELL, CELL * (SIDE + 1), CELL * (SIDE + 1), CELL * (SIDE + 3))
FOCUS = shapely.box(2 * CELL, 2 * CELL, 6 * CELL, 6 * CELL)
_COLOURS = {"normal": (205, 135, 185), "tumour": (165, 105, 175), "strip": (200, 80, 120)}


def draw(path, tumour, strip, seed, strip_colour=_COLOURS["strip"]):
    rng = np.random.default_rng(seed)
    image = np.full((CELL * (SIDE + 4), CELL * (SIDE + 2), 3), 243.0)
    parts = [(shapely.box(CELL, CELL, CELL * (SIDE + 1), CELL * (SIDE + 1)), _COLOURS["normal"])]
    for shape, colour in parts + [(FOCUS, _COLOURS["tumour"])] * tumour + [(STRIP, strip_colour)] * strip:
        left, top, right, bottom = map(int, shape.bounds)
        grain = gaussian_filter(rng.normal(size=(bottom - top, right - left, 1)), 0.8)
        image[top:bottom, left:right] = colour + 18 * grain / grain.std()
    return write_slide(path, image.clip(0, 255).astype(np.uint8), mpp=1.0)


@dataclass(frozen=True)
class Strips:
    labels: Path
    slides: Path
    options: dict
    unseen: dict
    """By whether it has a tumour, and whether it has the strip."""
    run: Run
    """Trained without marks."""

    @classmethod
    def make(cls, folder, encoder):
        slides, rows = folder / "slides", ["slide,label"]
        slides.mkdir()
        for n in range(12):
            draw(slides / f"s{n:02}.tiff", n % 2, n % 2, n)
            rows.append(f"s{n:02}.tiff,{'tumour' if n % 2 else 'normal'}")
        (labels := folder / "labels.csv").write_text("\n".join(rows))
        unseen = {
            (tumour, strip): draw(folder / f"new-{tumour}{strip}.tiff", tumour, strip, 100 + tumour)
            for tumour in (0, 1)
            for strip in (0, 1)
        }
        options = {"encoder": str(encoder), "patch_size": CELL, "mpp": (1.0, 4.0), "inner_folds": 3}
        options |= {
            "p1": 85,
            "p2": 85,
            "rounds": 2,
            "evidence": ["histogram", "tails", "pooled", "attention"],
        }
        options |= {"keep": ["pen", "blood"]}
        return cls(
            labels, slides, options, unseen, napari_emmil.train(labels, slides, folder / "run", **options)
        )

    def slide(self, number):
        """Odd ones have the tumour and the strip."""
        return self.slides / f"s{number:02}.tiff"

    def mark(self, study, numbers=(1, 3, 5), kind=Kind.NOT_DISCRIMINATIVE, text="tumour", shape=STRIP):
        return study.reviews.add(
            [Note(slide_id(self.slide(n)), kind, text, shape) for n in numbers], "reader"
        )

    def train(self, study, **changed):
        return napari_emmil.train(self.labels, self.slides, study=study, **self.options | changed)
