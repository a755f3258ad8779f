"""The fast convolutions against PyTorch's own."""

import numpy as np
import pytest
import timm
import torch
from torch import nn

from napari_emmil.nets.backends.onednn import can_fuse_on
from napari_emmil.nets.backends.onednn_resnet import FusedResNet
from napari_emmil.nets.backends.winograd import WinogradConv
from napari_emmil.nets.streams import run_streams
from tests.nets.plain import relative_error


@pytest.mark.parametrize("seed", range(20))
def test_winograd_convolves_maps_of_any_shape(seed):
    count, inputs, outputs, height, width = np.random.default_rng(seed).integers(1, 14, 5).tolist()
    torch.manual_seed(seed)
    plain = nn.Conv2d(inputs, outputs, 3, padding=1).requires_grad_(False)
    maps, shortcut = torch.randn(count, inputs, height, width), torch.randn(count, outputs, height, width)
    fast = WinogradConv(plain.weight, plain.bias, maps.shape)
    assert fast.shape == list(shortcut.shape)
    assert relative_error(fast(maps), plain(maps).relu()) < 1e-5
    assert relative_error(fast.add_to(shortcut.clone(), maps), (shortcut + plain(maps)).relu()) < 1e-5


def test_the_loading_threads_cause_no_reordering_of_weights_in_a_stream(cpu, capfd):
    if not can_fuse_on(cpu):
        pytest.skip("oneDNN has no kernels for this CPU")
    plain, images = timm.create_model("resnet18").eval(), torch.rand(1, 3, 400, 400)

    def calls(loading_threads):
        torch.set_num_threads(loading_threads)
        network = FusedResNet(plain, list(images.shape), cpu.dtype)
        with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
            list(run_streams(torch.inference_mode()(network), [images], cpu))
        return capfd.readouterr().out.count(",exec,cpu,")

    assert calls(2) == calls(1) > 0
