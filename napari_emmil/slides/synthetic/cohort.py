"""The demo's synthetic cohort: two kinds of lesion, and a third class that mixes regions of both."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile

from napari_emmil.progress import Progress, Reporter, silent
from napari_emmil.slides.synthetic.section import draw_section

_ROUND_SHARE = {"mixed": (0.4, 0.6), "round-cell": (1, 1), "spindle-cell": (0, 0)}
CLASSES = tuple(_ROUND_SHARE)
PATCH_SIZE = 64
MPP = (1.0, 4.0)
_UNSEEN_SIDE = 44
_ASPECT = 1.2  # the width grows by this factor, and the height shrinks by it


@dataclass(frozen=True)
class DemoCohort:
    """`labels` names the files in the folder `slides`. `unseen` has one more slide of each of `CLASSES`."""

    labels: Path
    slides: Path
    unseen: list[Path]
    patch_size: int = PATCH_SIZE
    mpp: tuple[float, ...] = MPP


def draw_demo_cohort(
    folder: Path,
    seed: int = 0,
    *,
    per_class: int = 10,
    side: int = 20,
    unseen_side: int = _UNSEEN_SIDE,
    report: Reporter = silent,
) -> DemoCohort:
    """Write the slides and their label table into `folder`. The sides are as in `draw_demo_slide`."""
    training = {
        folder / "slides" / f"synthetic-{number:02}.tiff": label
        for number, label in enumerate(CLASSES * per_class, start=1)
    }
    unseen = {folder / "unseen" / f"synthetic-{label}.tiff": label for label in CLASSES}
    slides = unseen | training
    for number, (path, label) in enumerate(slides.items()):
        size = unseen_side if path in unseen else side
        draw_demo_slide(path, label, seed=seed * len(slides) + number, side=size)
        report(Progress("Drawing synthetic slides", number + 1, len(slides)))
    rows = [f"{path.name},{path.stem},{label}\n" for path, label in training.items()]
    (folder / "labels.csv").write_text("".join(["slide,patient,label\n", *rows]), encoding="utf-8")
    return DemoCohort(folder / "labels.csv", folder / "slides", list(unseen))


def draw_demo_slide(path: Path, label: str = "mixed", *, seed: int = 0, side: int = _UNSEEN_SIDE) -> Path:
    """Write a pyramidal JPEG TIFF of about `side`² cells, just over half of them tissue."""
    rng = np.random.default_rng(seed)
    width, height = (PATCH_SIZE * round(side * factor) for factor in (_ASPECT, 1 / _ASPECT))
    image = draw_section(width, height, rng.uniform(*_ROUND_SHARE[label]), rng)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path) as tiff:
        for downsample in (1, 4):
            tiff.write(
                np.asarray(image.reduce(downsample)),
                tile=(256, 256),
                compression="jpeg",
                compressionargs={"level": 90},
                subsampling=(1, 1),
                resolution=(1e4 / MPP[0] / downsample,) * 2,
                resolutionunit="CENTIMETER",
                subfiletype=int(downsample > 1),
                description="Synthetic tissue, drawn by napari-emmil",
                metadata=None,
            )
    return path
