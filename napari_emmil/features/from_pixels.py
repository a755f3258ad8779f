"""From a slide's pixels to its embeddings, block by block. Work that finds them cached never imports this."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_emmil.arrays import Floats, Ints, Pixels
from napari_emmil.features.block_order import Focus, block_order, glimpses
from napari_emmil.features.embeddings import Embeddings, Header
from napari_emmil.features.encoders import EncoderRef, load_networks
from napari_emmil.features.events import TissueFound
from napari_emmil.features.extract import Block, SlideTask
from napari_emmil.nets.augment import augment
from napari_emmil.nets.batches import PatchNetwork
from napari_emmil.nets.device import choose_device
from napari_emmil.nets.streams import run_streams, stream_count
from napari_emmil.progress import READING_PATCHES, Progress, Reporter
from napari_emmil.slides.patches import PatchReader, split_blocks
from napari_emmil.slides.rescanning import rescan
from napari_emmil.slides.sampling import sample_cells
from napari_emmil.slides.slide import open_slide
from napari_emmil.slides.tissue.find import find_tissue
from napari_emmil.slides.tissue.quality import Quality, screen_patches

_RESTAINED_BLOCKS = 16
_RESTAINED_PATCHES = (2, 1)  # of each such block, by scale


def compute(
    task: SlideTask, report: Reporter, focus: Focus, on_block: Callable[[Block], None] | None
) -> Embeddings:
    device = choose_device(task.device)
    with open_slide(task.path, mpp=task.mpp, plane=task.plane) as slide:
        reader = PatchReader(slide, task.geometry)
        tissue = find_tissue(slide, task.geometry, task.filters, report=report)
        cells = tissue.cells if task.whole else tissue.cells[sample_cells(tissue.cells, task.sample)]
        report(TissueFound(tissue.grid, tissue.quality, cells))
        networks = load_networks(task.network, task.geometry, device) if task.network else []
        blocks = split_blocks(cells)
        restained = _restained_blocks(task, cells, blocks)

        def score(rows: Ints, restained_as: int | None = None) -> Block:
            patches = reader.read(cells[rows], scales=None if networks else [0])
            quality = screen_patches(patches.pixels[0], task.geometry.mpp[0], task.filters)[patches.index[0]]
            quality[patches.unreadable] = Quality.UNREADABLE
            if task.network is None:
                return Block(rows, quality, (), (), ())
            restain = restained_as is not None
            rng = np.random.default_rng([int(task.slide_id[:8], 16), restained_as or 0])
            dtype: type[np.floating[Any]] = task.network.dtype
            outputs = [
                _embed(network, pixels, count if restain else 0, rng)
                for network, pixels, count in zip(networks, patches.pixels, _RESTAINED_PATCHES, strict=False)
            ]
            vectors, shifts = (tuple(each[i].astype(dtype) for each in outputs) for i in (0, 1))
            return Block(rows, quality, vectors, patches.index, shifts)

        done: list[Block] = []
        count = 0

        def report_progress() -> None:
            report(Progress(READING_PATCHES, count, len(cells)))

        if on_block:
            early = glimpses(tissue.grid, cells, blocks, focus, stream_count(device))
            with closing(run_streams(score, early, device, report_progress)) as scored:
                for block in scored:
                    on_block(block)
        order = block_order(tissue.grid, cells, blocks, focus)
        scored = run_streams(lambda n: score(blocks[n], restained.get(n)), order, device, report_progress)
        with closing(scored):
            for block in scored:
                done.append(block)
                count += len(block.rows)
                if on_block:
                    on_block(block)
                report_progress()
        header = Header(slide_id=task.slide_id, grid=tissue.grid, bounds_origin=slide.bounds[:2])
    return _assemble(header, tissue.quality.copy(), cells, sorted(done, key=lambda block: block.rows[0]))


def _restained_blocks(task: SlideTask, cells: Ints, blocks: list[Ints]) -> dict[int, int]:
    """The blocks that get restained patches, each with its place among the blocks of the training sample."""
    if not isinstance(task.network, EncoderRef) or (task.whole and not task.portable):
        return {}
    sampled = set(sample_cells(cells, task.sample).tolist() if task.whole else range(len(cells)))
    numbers = [number for number, block in enumerate(blocks) if block[0] in sampled]
    every = -(-len(numbers) // _RESTAINED_BLOCKS)
    return {number: place for place, number in enumerate(numbers) if place % every == 0}


def _embed(
    network: PatchNetwork, pixels: Pixels, restained: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """The patches' vectors, and how restaining and rescanning move those of a few."""
    if not restained:
        vectors = network(pixels)
        return vectors, vectors[:0]
    chosen = rng.permutation(len(pixels))[:restained]
    both = network(np.concatenate([pixels, rescan(augment(pixels[chosen], pixels.shape[1], rng), rng)]))
    return both[: len(pixels)], both[len(pixels) :] - both[chosen]


def _assemble(header: Header, quality: NDArray[np.uint8], cells: Ints, blocks: list[Block]) -> Embeddings:
    rows = np.concatenate([block.rows for block in blocks])
    quality[*cells[rows].T] = np.concatenate([block.quality for block in blocks])
    vectors, index, shifts = [], [], []
    for scale in range(len(blocks[0].vectors)):
        starts = np.cumsum([0] + [len(block.vectors[scale]) for block in blocks])
        placed = np.concatenate([block.index[scale] + starts[i] for i, block in enumerate(blocks)])
        vectors.append(np.concatenate([block.vectors[scale] for block in blocks]))
        index.append(placed[np.argsort(rows)].astype(np.int32))
        shifts.append(np.concatenate([block.stain_shifts[scale] for block in blocks]))
    return Embeddings(header, quality, cells, tuple(vectors), tuple(index), tuple(shifts)).within(quality)
