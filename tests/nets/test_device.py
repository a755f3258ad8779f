import os
import re
import threading
import time
from dataclasses import replace

import numpy as np
import pytest
import torch

from napari_emmil.errors import EmmilError
from napari_emmil.nets import device as devices
from napari_emmil.nets import gpus
from napari_emmil.nets.batches import BatchedNetwork
from napari_emmil.nets.device import choose_device
from napari_emmil.nets.private_torch import cpu_has_int8
from napari_emmil.nets.streams import run_streams
from tests.nets.plain import FLOAT32


@pytest.fixture
def hardware(monkeypatch):
    """A computer with bfloat16 instructions and no GPU."""
    for variable in ("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA", "EMMIL_PRECISION"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    monkeypatch.setattr(gpus, "_index", None)
    yield monkeypatch
    devices._try_gpu.cache_clear()


def add_card(hardware, title, generation, fault=None):
    """A card that PyTorch calls available. Its kernels run on the CPU, or raise `fault`."""
    ones = torch.ones

    def ones_on_the_card(*shape, dtype, device):
        if fault and device.type == "cuda":
            raise RuntimeError(fault)
        return ones(*shape)

    hardware.setattr(torch, "ones", ones_on_the_card)
    hardware.setattr(torch.cuda, "is_available", lambda: True)
    hardware.setattr(torch.cuda, "get_device_name", lambda _: title)
    hardware.setattr(torch.cuda, "get_device_capability", lambda _: (generation, 0))


@pytest.mark.parametrize(
    ("variable", "value", "dtype"),
    [
        ("EMMIL_PRECISION", "auto", "bfloat16"),
        ("EMMIL_PRECISION", "float32", "float32"),
        ("ONEDNN_MAX_CPU_ISA", "AVX2", "float32"),
        ("DNNL_MAX_CPU_ISA", "avx512_core_vnni", "float32"),
        ("ONEDNN_MAX_CPU_ISA", "avx512_core_bf16", "bfloat16"),
    ],
)
def test_cpu_precision_follows_the_environment(hardware, variable, value, dtype):
    hardware.setenv(variable, value)
    device = choose_device("auto")
    assert device.dtype == getattr(torch, dtype)
    assert device.int8 == (dtype == "float32" != value and cpu_has_int8())
    assert device.description.endswith(f", {dtype}" + " and int8" * device.int8)


def test_a_cpu_without_bfloat16_uses_float32(hardware):
    hardware.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    assert choose_device("cpu").dtype == torch.float32


@pytest.mark.parametrize(("generation", "dtype"), [(7, torch.float16), (9, torch.bfloat16)])
def test_auto_prefers_cuda_then_mps(hardware, generation, dtype):
    hardware.setattr(torch.backends.mps, "is_available", lambda: True)
    add_card(hardware, "Some Card", generation)
    device = choose_device("auto")
    assert (device.torch.type, device.dtype) == ("cuda", dtype)
    assert "Some Card" in device.description
    hardware.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device("auto").torch.type == "mps"


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (
            "CUDA error: no kernel image is available\nCompile with DSA",
            r"no kernel image is available\). Install",
        ),
        ("CUDA error: out of memory", r"out of memory\). Close other programs"),
    ],
)
def test_a_gpu_that_cannot_run_a_kernel_is_passed_over_with_the_reason(hardware, fault, said):
    add_card(hardware, "Tesla V100", 7, fault)
    device = choose_device("auto")
    assert device.is_cpu
    assert re.search(f"Tesla V100 cannot be used.*{said}", device.description)
    with pytest.raises(EmmilError, match=f"{said}.*--device cpu"):
        choose_device("cuda")


@pytest.mark.parametrize("asked_by", ["this process", "a client"])
def test_float32_switches_tf32_off(hardware, asked_by):
    add_card(hardware, "Some Card", 9)
    assert choose_device().dtype == torch.bfloat16
    assert torch.backends.cudnn.allow_tf32
    if asked_by == "this process":
        hardware.setenv("EMMIL_PRECISION", "float32")
    assert choose_device("auto", "float32" if asked_by == "a client" else "auto").dtype == torch.float32
    assert not torch.backends.cudnn.allow_tf32
    assert not torch.backends.cuda.matmul.allow_tf32


def test_workers_get_a_gpu_each_where_counting_starts_cuda(hardware, tmp_path):
    """As on Windows: once CUDA has started, CUDA_VISIBLE_DEVICES hides nothing."""
    add_card(hardware, "Some Card", 9)
    hardware.setattr(torch.cuda, "device_count", lambda: 3)
    current = {}
    hardware.setattr(torch.cuda, "set_device", lambda gpu: current.update({threading.get_ident(): gpu.index}))
    hardware.setattr(gpus.tempfile, "tempdir", str(tmp_path))
    hardware.setattr(gpus, "_held", [])
    for expected in range(3):
        hardware.setattr(os, "environ", {})
        devices._try_gpu.cache_clear()
        gpus.claim_gpu()
        gpus.claim_gpu()  # its second slide
        device = choose_device()
        assert device.torch == torch.device("cuda", expected)
        assert list(run_streams(lambda _: current[threading.get_ident()], [0], device)) == [expected]


def test_an_absent_device_or_unknown_precision_is_refused(hardware):
    with pytest.raises(EmmilError, match=r"no cuda device.*--device cpu"):
        choose_device("cuda")
    hardware.setenv("EMMIL_PRECISION", "fp32")
    with pytest.raises(EmmilError, match="EMMIL_PRECISION"):
        choose_device("cpu")


def test_streams_run_together_on_one_core_each():
    torch.set_num_threads(2)
    together = threading.Barrier(3, timeout=30)

    def work(item):
        together.wait()
        return item, torch.get_num_threads()

    assert sorted(run_streams(work, range(6), replace(FLOAT32, cores=3))) == [(i, 1) for i in range(6)]
    assert torch.get_num_threads() == 2


def test_streams_take_items_lazily_and_pass_errors_on():
    items = iter(range(100))
    results = run_streams(lambda item: item, items, FLOAT32)
    next(results)
    results.close()
    assert next(items) <= 4
    with pytest.raises(ZeroDivisionError):
        list(run_streams(lambda item: 1 / item, range(5), FLOAT32))


def test_closing_interrupts_a_slow_network_and_waits_for_it():
    begun, batches = threading.Event(), []

    def slow(pixels):
        begun.set()
        time.sleep(0.01)
        batches.append(len(pixels))
        return torch.zeros(len(pixels), 1)

    network = BatchedNetwork(slow, 1, 1000, FLOAT32)
    many = np.zeros((2000, 1, 1, 3), np.uint8)
    results = run_streams(lambda long: network(many) if long else begun.wait(), [True, False], FLOAT32)
    next(results)
    results.close()
    assert 0 < len(batches) < len(many)
    assert not any(thread.name.startswith("emmil-stream") for thread in threading.enumerate())


def test_a_long_wait_can_be_ended_before_any_result():
    network = BatchedNetwork(lambda pixels: time.sleep(0.01) or torch.zeros(len(pixels), 1), 1, 1000, FLOAT32)
    with pytest.raises(ZeroDivisionError):
        next(run_streams(network, [np.zeros((2000, 1, 1, 3), np.uint8)], FLOAT32, lambda: 1 / 0))
