"""A pretend GPU's batches, and which of its stages work at once. Events stand in for timings."""

import threading
from dataclasses import replace

import numpy as np
import pytest

from napari_emmil.nets import feeding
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


def test_blocks_and_scales_are_merged_into_batches_that_grow_to_the_limit():
    sizes = []
    encoder = network(lambda pixels: sizes.append(len(pixels)))
    assert encoder.limit.patches == 816
    assert len(list(run_networks(read, range(200), [encoder, encoder], GPU))) == 200
    assert sizes == [100, 200, 400, 800, 800, 800, 800, 100]


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("device", [GPU, FLOAT32])
def test_each_block_gets_its_own_outputs(device, shared):
    networks = [network(device=device)] * 2 if shared else [network(device=device) for _ in range(2)]
    scored = dict(run_networks(read, range(60), networks, device))
    assert sorted(scored) == list(range(60))
    for number, outputs in scored.items():
        for found, pixels in zip(outputs, read(number)[1], strict=True):
            np.testing.assert_array_equal(found, pixels[:, 0, 0])


def test_batches_do_not_depend_on_which_block_is_read_first():
    batches, overtaken = [], threading.Event()

    def slow_first(number):
        if number == 6:
            overtaken.set()
        assert number or overtaken.wait(PATIENCE)
        return read(number)

    encoder = network(lambda pixels: batches.append(pixels[:, 0, 0, 0].unique().tolist()))
    list(run_networks(slow_first, range(15), [encoder] * 2, GPU))
    assert batches == [list(range(5)), list(range(5, 15))]


def test_one_batch_is_computed_while_the_next_is_copied_and_a_third_is_read(monkeypatch):
    together, upload, calls = (
        threading.Barrier(3, timeout=PATIENCE),
        feeding.upload,
        {"copy": 0, "compute": 0},
    )

    def meet_at(stage, call):
        calls[stage] += 1
        if calls[stage] == call:
            together.wait()

    def watched_read(number):
        if number == 25:  # the batches start at blocks 0, 5 and 15
            together.wait()
        return read(number)

    monkeypatch.setattr(feeding, "upload", lambda *what: meet_at("copy", 2) or upload(*what))
    encoder = network(lambda _: meet_at("compute", 1))
    assert len(list(run_networks(watched_read, range(40), [encoder] * 2, GPU))) == 40


def test_a_slow_card_holds_the_reading_back_and_can_be_stopped():
    items, stopped = iter(range(250)), threading.Event()

    def stop():
        stopped.set()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(run_networks(read, items, [network(lambda _: stopped.wait(PATIENCE))] * 2, GPU, stop))
    assert next(items) <= 5 + 10 + 20 + 1 + 8  # three batches, and what the streams hold
    assert not any(thread.name.startswith("emmil-stream") for thread in threading.enumerate())


def test_a_merged_batch_that_does_not_fit_is_halved():
    sizes = []

    def cramped(pixels):
        if len(pixels) > 60:
            raise RuntimeError("CUDA out of memory.")
        sizes.append(len(pixels))

    assert [number for number, _ in run_networks(read, range(30), [network(cramped)] * 2, GPU)] == [
        *range(30)
    ]
    assert (sum(sizes), max(sizes)) == (600, 50)
