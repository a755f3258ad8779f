"""The fast convolutions against PyTorch's own."""

import pytest
import timm
import torch

from napari_emmil.nets.backends.onednn import can_fuse_on
from napari_emmil.nets.backends.onednn_resnet import FusedResNet
from napari_emmil.nets.encoders.timm_models import TimmEmbedding
from napari_emmil.nets.streams import run_streams


def test_the_loading_threads_cause_no_reordering_of_weights_in_a_stream(cpu, capfd):
    if not can_fuse_on(cpu):
        pytest.skip("oneDNN has no kernels for this CPU")
    plain, images = timm.create_model("resnet18").eval(), torch.rand(1, 3, 400, 400)

    def calls(loading_threads):
        torch.set_num_threads(loading_threads)
        network = FusedResNet(TimmEmbedding(plain), list(images.shape), cpu.dtype)
        with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
            list(run_streams(torch.inference_mode()(network), [images], cpu))
        return capfd.readouterr().out.count(",exec,cpu,")

    assert calls(2) == calls(1) > 0
