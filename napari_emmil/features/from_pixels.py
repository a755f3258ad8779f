"""From a slide's pixels to its embeddings, block by block. Work that finds them cached never imports this."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_emmil.arrays import Floats, Ints, Mask, Pixels
from napari_emmil.errors import SlideError
from napari_emmil.features.block_order import Focus, block_order, glimpses
from napari_emmil.features.embeddings import Embeddings, Header
from napari_emmil.features.encoders import EncoderRef, load_networks
from napari_emmil.features.events import TissueFound
from napari_emmil.features.parts import Parts, bare_parts
from napari_emmil.features.task import Block, SlideTask
from napari_emmil.nets.augment import augment
from napari_emmil.nets.batches import PatchNetwork
from napari_emmil.nets.device import choose_device
from napari_emmil.nets.feeding import run_networks
from napari_emmil.nets.readout import EncoderNetwork
from napari_emmil.nets.streams import stream_count
from napari_emmil.progress import READING_PATCHES, Progress, Reporter
from napari_emmil.slides.geometry import PARTS
from napari_emmil.slides.patches import split_blocks
from napari_emmil.slides.rescanning import rescan
from napari_emmil.slides.sampling import sample_cells
from napari_emmil.slides.tissue.find import find_tissue
from napari_emmil.slides.tissue.quality import Quality, screen_patches
from napari_emmil.workers.local import RoomForAnother
from napari_emmil.workers.readers import open_reader

_RESTAINED_BLOCKS = 16
_RESTAINED_PATCHES = (2, 1)  # of each such block, by scale


@dataclass(frozen=True, eq=False)
class _Read:
    """A block that awaits the networks."""

    rows: Ints
    quality: NDArray[np.uint8]
    index: tuple[Ints, ...]
    restained: list[Ints]
    """By scale, the patches whose restained copies come last."""
    bare: Mask | None
    """Of the fine patches' parts, where those are wanted."""

    def block(self, outputs: Sequence[Floats], dtype: type[np.floating[Any]]) -> Block:
        vectors, shifts = [], []
        for both, chosen in zip(outputs, self.restained, strict=True):
            own = len(both) - len(chosen)
            vectors.append(both[:own].astype(dtype))
            shifts.append((both[own:] - both[chosen]).astype(dtype))
        return Block(self.rows, self.quality, tuple(vectors), self.index, tuple(shifts))


def compute(
    task: SlideTask, report: Reporter, focus: Focus, on_block: Callable[[Block], None] | None
) -> Embeddings:
    device = choose_device(task.device, task.precision)
    with open_reader(task.slide, task.geometry, device) as reader:
        slide = reader.slide
        tissue = find_tissue(slide, task.geometry, task.filters, report=report)
        cells = tissue.cells if task.whole else tissue.cells[sample_cells(tissue.cells, task.sample)]
        report(TissueFound(tissue.grid, tissue.quality, cells))
        networks = load_networks(task.network, task.geometry, device) if task.network else []
        if detailed := _with_readout(networks, task):
            networks = [detailed] * len(networks)  # so that the scales share a GPU's batches
        parts: list[Parts] = []
        blocks = split_blocks(cells)
        restained = _restained_blocks(task, cells, blocks)

        def read(item: tuple[Ints, int | None]) -> tuple[_Read, list[Pixels]]:
            rows, restained_as = item
            patches = reader.read(cells[rows], scales=None if networks else [0])
            quality = screen_patches(patches.pixels[0], task.geometry.mpp[0], task.filters)[patches.index[0]]
            quality[patches.unreadable] = Quality.UNREADABLE
            rng = np.random.default_rng([int(task.slide.slide_id[:8], 16), restained_as or 0])
            inputs = [
                _with_restained(pixels, 0 if restained_as is None else count, rng)
                for pixels, count in zip(patches.pixels[: len(networks)], _RESTAINED_PATCHES, strict=False)
            ]
            bare = bare_parts(patches.pixels[0]) if detailed else None
            kept = _Read(rows, quality, patches.index[: len(networks)], [each for _, each in inputs], bare)
            return kept, [pixels for pixels, _ in inputs]

        def score(items: Iterable[tuple[Ints, int | None]]) -> Generator[Block, None, None]:
            with closing(run_networks(read, items, networks, device, report_progress)) as scored:
                for kept, outputs in scored:
                    if kept.bare is not None:
                        own, added = kept.index[0], _added_columns(task)
                        found = Parts.of(cells[kept.rows], outputs[0][own, -added:], kept.bare[own])
                        parts.append(found.only(kept.quality == Quality.TISSUE))
                        outputs = [each[:, :-added] for each in outputs]
                    yield kept.block(outputs, task.network.dtype if task.network else np.float32)

        done: list[Block] = []
        count = 0

        def report_progress() -> None:
            report(Progress(READING_PATCHES, count, len(cells)))

        if not device.is_cpu:
            report(RoomForAnother())
        if on_block:
            early = glimpses(tissue.grid, cells, blocks, focus, stream_count(device))
            with closing(score((rows, None) for rows in early)) as scored:
                for block in scored:
                    on_block(block)
        order = block_order(tissue.grid, cells, blocks, focus)
        with closing(score((blocks[number], restained.get(number)) for number in order)) as scored:
            for block in scored:
                done.append(block)
                count += len(block.rows)
                if on_block:
                    on_block(block)
                report_progress()
        scenes = slide.scene_boxes if slide.scenes > 1 else ()
        header = Header(
            slide_id=task.slide.slide_id,
            grid=tissue.grid,
            bounds_origin=slide.bounds[:2],
            scenes=scenes,
            other_images=slide.other_images,
            coarse_scenes=reader.coarse_scenes,
            colour=tissue.colour,
        )
    embeddings = _assemble(
        header, tissue.quality.copy(), cells, sorted(done, key=lambda block: block.rows[0])
    )
    return replace(embeddings, parts=Parts.joined(parts)) if parts else embeddings


def compute_parts(task: SlideTask, cells: Ints, report: Reporter) -> Parts | None:
    """Of cells that were analysed before, as `compute` gives them; None if the encoder has no parts."""
    assert task.network
    device = choose_device(task.device, task.precision)
    if not (network := _with_readout(load_networks(task.network, task.geometry, device), task)):
        return None
    parts: list[Parts] = []
    count = 0

    def read(rows: Ints) -> tuple[tuple[Ints, Mask], list[Pixels]]:
        patches = reader.read(cells[rows], scales=[0])
        if patches.unreadable.any():
            raise SlideError(f"Part of {task.slide.path} can no longer be read. Check its drive.")
        pixels = patches.pixels[0][patches.index[0]]
        return (cells[rows], bare_parts(pixels)), [pixels]

    def report_progress() -> None:
        report(Progress(READING_PATCHES, count, len(cells)))

    with (
        open_reader(task.slide, task.geometry, device) as reader,
        closing(run_networks(read, split_blocks(cells), [network], device, report_progress)) as scored,
    ):
        for (own, bare), (outputs,) in scored:
            parts.append(Parts.of(own, outputs[:, -_added_columns(task) :], bare))
            count += len(own)
            report_progress()
    return Parts.joined(parts)


def _with_readout(networks: Sequence[PatchNetwork], task: SlideTask) -> PatchNetwork | None:
    if task.readout is not None and isinstance(fine := networks[0], EncoderNetwork) and fine.is_spatial_mean:
        return fine.with_readout(task.readout)
    return None


def _added_columns(task: SlideTask) -> int:
    assert task.readout is not None
    return int(PARTS**2 * task.readout.shape[1])


def _restained_blocks(task: SlideTask, cells: Ints, blocks: list[Ints]) -> dict[int, int]:
    """The blocks that get restained patches, each with its place among the blocks of the training sample."""
    if not isinstance(task.network, EncoderRef) or (task.whole and not task.portable):
        return {}
    sampled = set(sample_cells(cells, task.sample).tolist() if task.whole else range(len(cells)))
    numbers = [number for number, block in enumerate(blocks) if block[0] in sampled]
    every = -(-len(numbers) // _RESTAINED_BLOCKS)
    return {number: place for place, number in enumerate(numbers) if place % every == 0}


def _with_restained(pixels: Pixels, count: int, rng: np.random.Generator) -> tuple[Pixels, Ints]:
    """The patches, followed by restained and rescanned copies of a few; and which those are."""
    if not count:
        return pixels, np.empty(0, int)
    chosen = rng.permutation(len(pixels))[:count]
    return np.concatenate([pixels, rescan(augment(pixels[chosen], pixels.shape[1], rng), rng)]), chosen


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
