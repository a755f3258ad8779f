"""Blocks of patches through the networks, in the way that keeps the device busy.

On a CPU each stream reads a block and computes it. A GPU takes many blocks in one batch, and has three
stages that work side by side: the streams read, one thread copies, and one computes.
"""

from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, wait
from contextlib import closing
from typing import cast

import numpy as np
from torch import Tensor

from napari_emmil.arrays import Floats, Pixels
from napari_emmil.nets.batches import BatchedNetwork, PatchNetwork, upload
from napari_emmil.nets.device import Device
from napari_emmil.nets.streams import WAIT_SECONDS, run_streams, stream_pool

type Read[R] = tuple[R, Sequence[Pixels]]
"""Anything that the caller needs later, and a block's patches for each network."""
type Scored[R] = tuple[R, Sequence[Floats]]

_FIRST_BATCH = 1 / 8  # of the largest, so that the card starts early. Each is then twice the last.
_BATCHES_UNDER_WAY = 2  # one is computed while the next is copied


def run_networks[T, R](
    read: Callable[[T], Read[R]],
    items: Iterable[T],
    networks: Sequence[PatchNetwork],
    device: Device,
    meanwhile: Callable[[], None] = lambda: None,
) -> Generator[Scored[R], None, None]:
    """Like `run_streams(read, ...)`, with each network's outputs in place of its patches."""
    batched = [network for network in networks if isinstance(network, BatchedNetwork)]
    if batched and not device.is_cpu:
        return _feed(run_streams(read, items, device, meanwhile, in_order=True), batched, device, meanwhile)

    def score(item: T) -> Scored[R]:
        kept, pixels = read(item)
        return kept, [network(patches) for network, patches in zip(networks, pixels, strict=True)]

    return run_streams(score, items, device, meanwhile)


def _feed[R](
    blocks: Generator[Read[R], None, None],
    networks: list[BatchedNetwork],
    device: Device,
    meanwhile: Callable[[], None],
) -> Generator[Scored[R], None, None]:
    """Blocks are merged in order and never by timing, because a GPU's rounding depends on the batch."""
    under_way: deque[Future[list[Scored[R]]]] = deque()
    batch: list[Read[R]] = []
    patches: Counter[BatchedNetwork] = Counter()
    share = _FIRST_BATCH

    def finished(leave: int) -> Generator[Scored[R], None, None]:
        while len(under_way) > leave or (under_way and under_way[0].done()):
            while wait([under_way[0]], WAIT_SECONDS).not_done:
                meanwhile()
            yield from under_way.popleft().result()

    with stream_pool(device, 1) as copier, stream_pool(device, 1) as computer, closing(blocks):

        def send(batch: list[Read[R]]) -> None:
            copied = copier.submit(_copy, batch, networks, device)
            sizes = [(kept, [len(part) for part in pixels]) for kept, pixels in batch]
            under_way.append(computer.submit(_compute, copied, sizes, networks))

        for block in blocks:
            more: Counter[BatchedNetwork] = Counter()
            for network, pixels in zip(networks, block[1], strict=True):
                more[network] += len(pixels)
            if batch and any(n > share * network.limit.patches for network, n in (patches + more).items()):
                yield from finished(_BATCHES_UNDER_WAY - 1)
                send(batch)
                batch, patches, share = [], Counter(), min(1, 2 * share)
            batch.append(block)
            patches += more
            yield from finished(_BATCHES_UNDER_WAY)
        if batch:
            yield from finished(_BATCHES_UNDER_WAY - 1)
            send(batch)
        yield from finished(0)


def _copy[R](
    batch: list[Read[R]], networks: list[BatchedNetwork], device: Device
) -> dict[BatchedNetwork, Tensor]:
    """Scales that share a network share its batch."""
    parts: dict[BatchedNetwork, list[Pixels]] = {network: [] for network in networks}
    for _, pixels in batch:
        for network, patches in zip(networks, pixels, strict=True):
            parts[network].append(patches)
    return {network: upload(patches, device) for network, patches in parts.items()}


def _compute[R](
    copied: Future[dict[BatchedNetwork, Tensor]],
    sizes: list[tuple[R, list[int]]],
    networks: list[BatchedNetwork],
) -> list[Scored[R]]:
    outputs = {network: network(pixels) for network, pixels in copied.result().items()}

    def take(network: BatchedNetwork, count: int) -> Floats:
        taken, outputs[network] = np.split(outputs[network], [count])
        return cast(Floats, taken)

    return [(kept, list(map(take, networks, counts))) for kept, counts in sizes]
