"""A pretend GPU's batches, and which of its stages work at once. Events stand in for timings."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from napari_emmil.nets import gpu_queue
from napari_emmil.nets.batches import BatchedNetwork
from napari_emmil.nets.feeding import run_networks
from tests.nets.plain import FLOAT32, PRETEND

GPU = replace(PRETEND, cores=3)
PATIENCE = 30


def read(number):
    """16 fine and 4 coarse patches of one pixel, which holds the block, the scale and the row."""
    patches = [[[[[number, scale, row]]] for row in range(count)] for scale, count in enumerate((16, 4))]
    return number, [np.uint8(each) for each in patches]


def network(on_batch=len, device=GPU, size=224):
    def forward(pixels):
        on_batch(pixels)
        return pixels[:, 0, 0]

    return BatchedNetwork(forward, 3, size, device)


def test_blocks_and_scales_are_merged_into_batches_of_one_size():
    sizes, threads = [], set()
    encoder = network(lambda pixels: sizes.append(len(pixels)) or threads.add(threading.current_thread()))
    for blocks in (50, 1):
        assert len(list(run_networks(read, range(blocks), [encoder, encoder], GPU))) == blocks
    assert (sizes, len(threads)) == ([204] * 6, 1)


def test_slides_share_a_batch_and_one_that_stops_spoils_no_other():
    batches, queued, done = [], threading.Event(), threading.Event()
    encoder = network(lambda pixels: batches.append(pixels[:, 0, 0, 0].unique().tolist()))

    def stalling(number):
        assert number == 1 or done.wait(PATIENCE)
        return read(number)

    def stop_once_done():
        queued.set()
        assert done.wait(PATIENCE)
        raise KeyboardInterrupt

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(list, run_networks(stalling, [1, 2], [encoder] * 2, GPU, stop_once_done))
        assert queued.wait(PATIENCE)
        ((_, (fine, _)),) = run_networks(read, [7], [encoder] * 2, GPU)
        done.set()
    assert isinstance(first.exception(), KeyboardInterrupt)
    assert batches == [[0, 1, 7]]  # 0 is the padding
    np.testing.assert_array_equal(fine, read(7)[1][0][:, 0, 0])


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("device", [GPU, FLOAT32])
def test_each_block_gets_its_own_outputs(device, shared):
    networks = [network(device=device)] * 2 if shared else [network(device=device) for _ in range(2)]
    scored = dict(run_networks(read, range(60), networks, device))
    assert sorted(scored) == list(range(60))
    for number, outputs in scored.items():
        for found, pixels in zip(outputs, read(number)[1], strict=True):
            np.testing.assert_array_equal(found, pixels[:, 0, 0])


def test_one_batch_is_computed_while_the_next_is_copied_and_a_third_is_read(monkeypatch):
    together, upload, calls = (
        threading.Barrier(3, timeout=PATIENCE),
        gpu_queue.upload,
        {"copy": 0, "compute": 0},
    )

    def meet_at(stage, call):
        calls[stage] += 1
        if calls[stage] == call:
            together.wait()

    def watched_read(number):
        if number == 28:  # a batch holds about ten blocks
            together.wait()
        return read(number)

    monkeypatch.setattr(gpu_queue, "upload", lambda *what: meet_at("copy", 2) or upload(*what))
    encoder = network(lambda _: meet_at("compute", 1))
    assert len(list(run_networks(watched_read, range(40), [encoder] * 2, GPU))) == 40


def test_a_slow_card_holds_the_reading_back_and_is_spared_the_batches_of_stopped_work():
    items, calls, stopped = iter(range(250)), [], threading.Event()
    encoder = network(lambda _: calls.append(stopped.wait(PATIENCE)))

    def stop():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(run_networks(read, items, [encoder] * 2, GPU, stop))
    stopped.set()
    assert next(items) <= 41 + 8  # four batches, and what the streams hold
    assert not any(thread.name.startswith("emmil-stream") for thread in threading.enumerate())
    assert gpu_queue.gpu_queue(GPU).is_down_to(0, PATIENCE)
    assert len(calls) <= 1


def test_a_networks_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(run_networks(read, range(30), [network(lambda _: 1 / 0)] * 2, GPU))


def test_a_merged_batch_that_does_not_fit_is_halved():
    sizes = []

    def cramped(pixels):
        if len(pixels) > 60:
            raise RuntimeError("CUDA out of memory.")
        sizes.append(len(pixels))

    scored = dict(run_networks(read, range(30), [network(cramped)] * 2, GPU))
    assert [scored[number][0][-1].tolist() for number in range(30)] == [[n, 0, 15] for n in range(30)]
    assert set(sizes) == {51}
