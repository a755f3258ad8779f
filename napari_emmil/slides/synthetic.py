"""The demo's synthetic cohort."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, ImageDraw

CLASSES = ("mixed", "round-cell", "spindle-cell")
PATCH_SIZE = 64
MPP = (1.0, 4.0)


@dataclass(frozen=True)
class DemoCohort:
    labels: Path
    slides: Path
    unseen: list[Path]
    patch_size: int = PATCH_SIZE
    mpp: tuple[float, ...] = MPP


def draw_demo_slide(path: Path, label: str = "mixed", *, seed: int = 0, side: int = 40) -> Path:
    rng, size = np.random.default_rng(seed), side * PATCH_SIZE
    image = Image.new("RGB", (size, size), (243, 242, 244))
    draw = ImageDraw.Draw(image)
    draw.ellipse((0, 0, size, size), (230, 160, 200))
    for x, y in rng.uniform(0, size, (size * size // 300, 2)):
        if np.hypot(x - size / 2, y - size / 2) < size / 2 - 8:
            if y < size / 3:
                draw.circle((x, y), 1.5, (90, 50, 130))
            elif label == "round-cell" or (label == "mixed" and x < size / 2):
                draw.circle((x, y), 7, (90, 50, 130), (245, 235, 245), 3)
            else:
                draw.ellipse((x - 8, y - 2, x + 8, y + 2), (90, 50, 130))
    with tifffile.TiffWriter(path) as tiff:
        for down in (1, 4):
            tiff.write(
                np.asarray(image.reduce(down)),
                tile=(256, 256),
                compression="jpeg",
                metadata=None,
                resolution=(1e4 / MPP[0] / down,) * 2,
                resolutionunit="CENTIMETER",
                subfiletype=int(down > 1),
            )
    return path


def draw_demo_cohort(
    folder: Path, seed: int = 0, *, per_class: int = 10, side: int = 20, unseen_side: int = 40
) -> DemoCohort:
    for name in ("slides", "unseen"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    rows = ["slide,patient,label"]
    for index, label in enumerate(CLASSES * per_class):
        name = f"synthetic-{index + 1:02}"
        draw_demo_slide(folder / "slides" / f"{name}.tiff", label, seed=seed * 1000 + index, side=side)
        rows.append(f"{name}.tiff,{name},{label}")
    (folder / "labels.csv").write_text("\n".join(rows) + "\n")
    unseen = [
        draw_demo_slide(
            folder / "unseen" / f"synthetic-{label}.tiff", label, seed=seed * 1000 + 999, side=unseen_side
        )
        for label in CLASSES
    ]
    return DemoCohort(folder / "labels.csv", folder / "slides", unseen)
