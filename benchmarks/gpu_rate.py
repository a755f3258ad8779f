"""Locations per second of one side of gpu.py, each a fine patch and a quarter of a coarse one. Prints JSON.

    python benchmarks/gpu_rate.py predict|embed|plain|reading RUN FOLDER

`plain` is one DataLoader over OpenSlide for all slides, with a worker for each core and page-locked bytes,
and the network in bfloat16 and channels last. It is told where the tissue is, and writes nothing.
`reading` is our decoding and resampling in a process for each core, with nothing else: our limit.
"""

import json
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

import cv2
import joblib
import numpy as np
import openslide
import timm
import torch
from PIL import Image
from safetensors.torch import load_file

from napari_emmil.arrays import Ints
from napari_emmil.commands.embed import embed
from napari_emmil.features.emmil_files import read_embedded
from napari_emmil.model.run import Run
from napari_emmil.nets.device import choose_device
from napari_emmil.prediction.analyse import prepare
from napari_emmil.prediction.batch import predict
from napari_emmil.slides.geometry import COARSE_SPAN, Box
from napari_emmil.slides.patches import PatchReader, patch_box, split_blocks
from napari_emmil.slides.slide import open_slide
from napari_emmil.slides.tissue.find import Tissue, find_tissue

SIDE, RUN, FOLDER = sys.argv[1], Run(sys.argv[2]), Path(sys.argv[3])
GEOMETRY, ENCODER = RUN.model.geometry, RUN.folder / "encoder"
DEVICE, CORES, BATCH = "cuda", joblib.cpu_count(), 64
FORK = multiprocessing.get_context("fork")  # the quickest start


def timed[Result](work: Callable[[], Result]) -> tuple[Result, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def tissues() -> dict[Path, Tissue]:
    def find(path: Path) -> Tissue:
        with open_slide(path) as slide:
            return find_tissue(slide, GEOMETRY)

    return {path: find(path) for path in sorted(FOLDER.iterdir())}


class PlainPatches(torch.utils.data.Dataset):
    def __init__(self, found: dict[Path, Tissue]) -> None:
        self.boxes: list[tuple[Path, Box]] = [
            (path, patch_box(tissue.grid, GEOMETRY, cell, scale))
            for path, tissue in found.items()
            for scale, span in enumerate((1, COARSE_SPAN))
            for cell in np.unique(tissue.cells // span * span, axis=0)
        ]
        self.open = lru_cache(2)(openslide.OpenSlide)

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, index: int) -> torch.Tensor:
        (path, box), size = self.boxes[index], GEOMETRY.size
        slide = self.open(path)
        level = slide.get_best_level_for_downsample(1.01 * box.width / size)
        side = round(box.width / slide.level_downsamples[level])
        image = slide.read_region((round(box.x), round(box.y)), level, (side, side)).convert("RGB")
        return torch.from_numpy(np.array(image.resize((size, size), Image.Resampling.BILINEAR)))


@torch.inference_mode()
def plain_loop(patches: PlainPatches) -> list[torch.Tensor]:
    loader = torch.utils.data.DataLoader(
        patches, BATCH, num_workers=CORES, pin_memory=True, multiprocessing_context=FORK
    )
    batches = iter(loader)  # the workers read while the network loads
    network = timm.create_model("resnet18", num_classes=0).eval()
    network.load_state_dict(load_file(ENCODER / "model.safetensors"))
    network.to(DEVICE, torch.bfloat16, memory_format=torch.channels_last)
    images = (batch.to(DEVICE, non_blocking=True).permute(0, 3, 1, 2).bfloat16() for batch in batches)
    return [each.cpu() for each in [network(each.div_(127.5).sub_(1)) for each in images]]


@lru_cache(2)
def reader_of(path: Path) -> PatchReader:
    return PatchReader(open_slide(path), GEOMETRY)


def read_block(path: Path, cells: Ints) -> None:
    reader_of(path).read(cells)


def others() -> tuple[int, float]:
    found = tissues()
    locations = sum(len(tissue.cells) for tissue in found.values())
    if SIDE == "plain":
        return locations, timed(partial(plain_loop, PlainPatches(found)))[1]
    blocks = [(path, each.cells[rows]) for path, each in found.items() for rows in split_blocks(each.cells)]
    with FORK.Pool(CORES) as pool:
        return locations, timed(partial(pool.starmap, read_block, blocks, 4))[1]


def ours(out: Path) -> tuple[int, float]:
    prepare()  # imports what is imported on first use; it loads no network
    if SIDE == "predict":
        predictions, seconds = timed(partial(predict, RUN, FOLDER, out, device=DEVICE))
        return sum(each.summary.locations for each in predictions), seconds
    embedded, seconds = timed(
        partial(embed, FOLDER, out, device=DEVICE, encoder=str(ENCODER), mpp=GEOMETRY.mpp)
    )
    return sum(len(read_embedded(each.path).cells) for each in embedded), seconds


cv2.setNumThreads(1)  # as the command does
with tempfile.TemporaryDirectory() as work:
    os.environ.update(EMMIL_CACHE=f"{work}/cache", EMMIL_DATA=f"{work}/data")
    locations, seconds = ours(Path(work, "out")) if SIDE in ("predict", "embed") else others()
device = choose_device(DEVICE).description if SIDE in ("predict", "embed") else ""
print(
    json.dumps({"device": device, "locations": locations, "seconds": seconds, "per_s": locations / seconds})
)
