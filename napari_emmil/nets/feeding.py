"""Blocks of patches through the networks, in the way that keeps the device busy.

On a CPU each stream reads a block and computes it. For a GPU the streams only read, into its queue.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import closing
from itertools import chain

import numpy as np

from napari_emmil.arrays import Floats, Pixels
from napari_emmil.nets.batches import BatchedNetwork, PatchNetwork
from napari_emmil.nets.device import Device
from napari_emmil.nets.gpu_queue import GpuQueue, gpu_queue
from napari_emmil.nets.streams import WAIT_SECONDS, run_streams

type Read[R] = tuple[R, Sequence[Pixels]]
"""Anything that the caller needs later, and a block's patches for each network."""
type Scored[R] = tuple[R, Sequence[Floats]]

_BATCHES_UNDER_WAY = 3  # one is computed, one is copied, and one evens out the reading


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
        return _feed(run_streams(read, items, device, meanwhile), batched, gpu_queue(device), meanwhile)

    def score(item: T) -> Scored[R]:
        kept, pixels = read(item)
        return kept, [network(patches) for network, patches in zip(networks, pixels, strict=True)]

    return run_streams(score, items, device, meanwhile)


def _feed[R](
    blocks: Generator[Read[R], None, None],
    networks: list[BatchedNetwork],
    queue: GpuQueue,
    meanwhile: Callable[[], None],
) -> Generator[Scored[R], None, None]:
    under_way: deque[tuple[R, list[list[Future[Floats]]]]] = deque()

    def finished(seconds: float) -> Iterator[Scored[R]]:
        while under_way and not wait(list(chain(*under_way[0][1])), seconds).not_done:
            kept, pieces = under_way.popleft()
            yield kept, list(map(_joined, networks, pieces))

    def wait_for_room(batches: int) -> Iterator[Scored[R]]:
        while not queue.is_down_to(batches, WAIT_SECONDS):
            meanwhile()
        yield from finished(0)

    try:
        with closing(blocks):
            for kept, pixels in blocks:
                under_way.append((kept, [queue.add(*each) for each in zip(networks, pixels, strict=True)]))
                yield from wait_for_room(_BATCHES_UNDER_WAY)
        yield from wait_for_room(1)  # while the card has work, other slides may fill the last batch
        if under_way:
            queue.flush(networks)
        while under_way:
            yield from finished(WAIT_SECONDS)
            meanwhile()
    finally:
        if under_way:
            for piece in chain(*(own for _, pieces in under_way for own in pieces)):
                piece.cancel()
            queue.flush(networks)  # which lets go of the patches


def _joined(network: BatchedNetwork, pieces: list[Future[Floats]]) -> Floats:
    return np.concatenate([np.empty((0, network.width), np.float32), *(piece.result() for piece in pieces)])
