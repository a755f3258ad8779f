"""Patches per second in an M step of the Table 1 network, beside a plain PyTorch loop. Prints JSON.

    python benchmarks/m_step.py SLIDE [--patches 192] [--device auto]

Both sides read 500 px patches at 0.5 µm/px from the file, augment them, and take AdamW steps on
batches of 32, for one epoch. The plain side reads with OpenSlide in a DataLoader and computes in
float32 with PyTorch's own layers. Each first warms up on other patches, outside the clock.
"""

import argparse
import json
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path

import numpy as np
import openslide
import torch
from PIL import Image
from skimage.color import hed_from_rgb, rgb_from_hed
from torch import nn

from napari_emmil.arrays import Ints
from napari_emmil.mil.bags import Bag, Lesson
from napari_emmil.nets.device import Device, choose_device
from napari_emmil.nets.training.pixel_learner import PixelLearner
from napari_emmil.nets.training.trainer import BATCH_SIZE
from napari_emmil.slides.geometry import Grid, PatchGeometry
from napari_emmil.slides.patches import PatchReader
from napari_emmil.slides.ref import SlideRef
from napari_emmil.slides.sampling import sample_cells
from napari_emmil.slides.slide import open_slide
from napari_emmil.slides.tissue.find import find_tissue
from napari_emmil.workers.readers import open_reader

GEOMETRY = PatchGeometry(400, (0.5,))
WITH_MARGIN = 500
WARM_UP = 8
CLASSES = 6

Epoch = Callable[[Ints], object]
"""Trains once on each of the given cells."""


def emmil_epoch(path: Path, device: Device) -> Epoch:
    def readers(key: str) -> AbstractContextManager[PatchReader]:
        return open_reader(SlideRef(name=key, path=path, slide_id=key), GEOMETRY, device)

    learner = PixelLearner(readers, GEOMETRY, CLASSES, epochs=1, rounds=0, seed=0, device=device)

    def epoch(cells: Ints) -> float:
        rows = np.arange(len(cells))
        return learner.fit([Lesson(Bag("slide", cells, 0, ""), rows, rows % CLASSES, np.ones(len(rows)))], 0)

    return epoch


class PlainPatches(torch.utils.data.Dataset):
    def __init__(self, path: Path, grid: Grid, cells: Ints) -> None:
        self.path, self.centres = path, grid.centres_from_cells(cells)
        self.extent = grid.cell_width * WITH_MARGIN / GEOMETRY.size

    @cached_property
    def slide(self) -> openslide.OpenSlide:
        return openslide.OpenSlide(self.path)

    def __len__(self) -> int:
        return len(self.centres)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        rng = np.random.default_rng(index)
        level = self.slide.get_best_level_for_downsample(self.extent / WITH_MARGIN)
        side = round(self.extent / self.slide.level_downsamples[level])
        corner = (self.centres[index] - self.extent / 2).astype(int).tolist()
        image = self.slide.read_region(corner, level, (side, side)).convert("RGB")
        pixels = np.asarray(image.resize((WITH_MARGIN, WITH_MARGIN), Image.Resampling.BILINEAR))
        row, column = rng.integers(WITH_MARGIN - GEOMETRY.size + 1, size=2)
        pixels = np.rot90(pixels[row : row + GEOMETRY.size, column : column + GEOMETRY.size], rng.integers(4))
        pixels = pixels[:: rng.choice([1, -1])]
        mixing = (hed_from_rgb * [*rng.normal(1, 0.15, 2), 1] @ rgb_from_hed).astype(np.float32)
        stained = np.exp(np.log(np.maximum(pixels, 1) / np.float32(255)) @ mixing)
        return torch.from_numpy(stained).permute(2, 0, 1), index % CLASSES


def plain_cnn() -> nn.Module:
    """Table 1, from PyTorch's own layers."""
    return nn.Sequential(
        nn.Conv2d(3, 80, 10, 2), nn.ReLU(True), nn.LocalResponseNorm(5), nn.MaxPool2d(6, 4, ceil_mode=True),
        nn.Conv2d(80, 120, 5), nn.ReLU(True), nn.LocalResponseNorm(5), nn.MaxPool2d(3, 2, ceil_mode=True),
        nn.Conv2d(120, 160, 3), nn.ReLU(True), nn.Conv2d(160, 200, 3), nn.ReLU(True),
        nn.MaxPool2d(3, 2, ceil_mode=True), nn.Flatten(),
        nn.Linear(9 * 9 * 200, 320), nn.ReLU(True), nn.Dropout(),
        nn.Linear(320, 320), nn.ReLU(True), nn.Dropout(), nn.Linear(320, CLASSES),
    )  # fmt: skip


def plain_epoch(path: Path, grid: Grid, device: Device) -> Epoch:
    network = plain_cnn().to(device.torch)
    optimiser = torch.optim.AdamW(network.parameters(), 3e-4)

    def epoch(cells: Ints) -> float:
        loader = torch.utils.data.DataLoader(
            PlainPatches(path, grid, cells),
            BATCH_SIZE,
            shuffle=True,
            num_workers=max(1, device.cores // 2) if device.is_cpu else device.cores,
            pin_memory=device.torch.type == "cuda",
        )
        for images, labels in loader:
            loss = nn.functional.cross_entropy(network(images.to(device.torch)), labels.to(device.torch))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        return loss.item()

    return epoch


def rate(epoch: Epoch, warm_up: Ints, cells: Ints) -> float:
    epoch(warm_up)
    start = time.perf_counter()
    epoch(cells)
    return len(cells) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("slide", type=Path)
    parser.add_argument("--patches", type=int, default=192, help="use thousands on a GPU")
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()

    device = choose_device(options.device)
    with open_slide(options.slide) as slide:
        tissue = find_tissue(slide, GEOMETRY)
    sample = tissue.cells[sample_cells(tissue.cells, options.patches + 2 * WARM_UP)]
    warm_up, cells = sample[:WARM_UP], sample[WARM_UP:][: options.patches]
    plain = rate(plain_epoch(options.slide, tissue.grid, device), warm_up, cells)
    emmil = rate(emmil_epoch(options.slide, device), warm_up, cells)
    rates = {"emmil_patches_per_s": emmil, "plain_patches_per_s": plain, "ratio": emmil / plain}
    rounded = {name: round(value, 2) for name, value in rates.items()}
    print(json.dumps({"device": device.description, "patches": len(cells), **rounded}))


if __name__ == "__main__":
    main()
