"""Networks in int8 against PyTorch's plain float32 layers. Errors are relative, in the 2-norm."""

import copy
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from torch import nn

from napari_emmil.nets.backends.backend import Backend
from napari_emmil.nets.backends.choose import choose_backend
from napari_emmil.nets.backends.int8 import Int8Conv, Int8Stem
from napari_emmil.nets.cnn import build_cnn
from napari_emmil.nets.encoders.load import load_encoder
from napari_emmil.nets.encoders.timm_models import TimmEmbedding
from napari_emmil.nets.preprocessing import Preprocessing
from napari_emmil.nets.private_torch import cpu_has_int8
from napari_emmil.slides.synthetic.section import draw_section
from tests.nets.plain import FLOAT32, INT8, patches, relative_error

pytestmark = pytest.mark.skipif(not cpu_has_int8(), reason="oneDNN has no int8 kernels for this CPU")


@pytest.fixture(scope="module")
def tissue():
    """Eight synthetic patches of 200 px."""
    section = np.asarray(draw_section(800, 400, 0.5, np.random.default_rng(0)))
    return np.stack([patch for half in np.split(section, 2) for patch in np.split(half, 4, axis=1)])


def resnet(tissue, architecture="resnet18", stages=None, **arguments):
    """Narrow and random, with batch normalisation that has seen the tissue, as a trained one's has."""
    torch.manual_seed(0)
    network = timm.create_model(architecture, channels=[64, 16, 32, 32], zero_init_last=False, **arguments)
    for norm in (layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)):
        norm.momentum = 1
        norm.weight.data.uniform_(0.3, 1.5)
        norm.bias.data.uniform_(-0.3, 0.6)
    with torch.no_grad():
        network((torch.tensor(tissue[:, :96, :96]).permute(0, 3, 1, 2) / 255 - 0.6) / 0.25)
    return TimmEmbedding(network.eval(), stages)


def both(model, side):
    preprocessing = Preprocessing(mean=(0.6,) * 3, std=(0.25,) * 3, side=side)
    backends = choose_backend(INT8), Backend(FLOAT32)
    return [backend.encoder(copy.deepcopy(model), preprocessing) for backend in backends]


@pytest.mark.parametrize(
    ("architecture", "stages", "arguments", "side"),
    [
        ("resnet18", 3, {}, 96),
        ("resnet18", None, {}, 75),
        ("resnet26", 2, {}, 66),
        ("resnet18", 3, {"output_stride": 8, "down_kernel_size": 3}, 64),
    ],
)
def test_a_resnet_is_near_the_plain_one(tissue, architecture, stages, arguments, side):
    fast, plain = both(resnet(tissue, architecture, stages, **arguments), side)
    pixels = tissue[:, :side, :side]
    assert 1e-4 < relative_error(fast(pixels), plain(pixels)) < 0.03
    np.testing.assert_array_equal(fast(pixels[2:3]), fast(pixels)[2:3])


def test_the_parts_of_a_patch_are_near_the_plain_ones(tissue):
    fast, plain = both(resnet(tissue, stages=3), 128)
    readout, pixels = np.random.default_rng(0).normal(size=(fast.width, 2)), tissue[:3, :128, :128]
    found, wanted = (each.with_readout(readout)(pixels) for each in (fast, plain))
    np.testing.assert_array_equal(found[:, : fast.width], fast(pixels))
    assert relative_error(found[:, fast.width :], wanted[:, fast.width :]) < 0.1


def test_weights_that_do_not_bear_int8_stay_in_float32(tissue):
    model, pixels = resnet(tissue, stages=2), tissue[:2, :64, :64]
    model.network.bn1.running_var /= 1000  # its maps then lie far outside the range that it states
    assert relative_error(*(network(pixels) for network in both(model, 64))) < 1e-4


@pytest.mark.parametrize("size", [200, 211])
def test_the_table_1_cnn_is_near_the_plain_one(tissue, size):
    cnn = build_cnn(size, 3, np.random.default_rng(0))
    pixels = np.pad(tissue[:3], ((0, 0), (0, size - 200), (0, size - 200), (0, 0)), "reflect")
    fast, plain = (backend.scorer(cnn, size) for backend in (choose_backend(INT8), Backend(FLOAT32)))
    assert 1e-4 < relative_error(fast(pixels), plain(pixels)) < 0.02


@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize("signs", [(1, 1, 1, 1), (1, 0, 1, 0), (1, -1, -1, 1), (0, 1, 1, 0)])
def test_the_largest_products_do_not_saturate(kernel, signs):
    """Without VNNI they would, by up to half, if weights simply filled their eight bits."""
    weight = torch.tensor(signs * 8).float().view(1, 32, 1, 1).repeat(16, 1, kernel, kernel)
    maps = torch.full((1, 32, 9, 9), 255, dtype=torch.uint8).contiguous(memory_format=torch.channels_last)
    bias, sample = torch.ones(16), torch.zeros_like(maps)
    found = Int8Conv(weight, bias, sample, maps.shape)(maps, torch.float32)
    torch.testing.assert_close(found, nn.functional.conv2d(maps.float(), weight, bias), rtol=0.01, atol=0)


def test_a_stem_convolves_white_pixels_and_any_others():
    torch.manual_seed(0)
    weight, bias, pixels = torch.rand(8, 3, 7, 7), torch.rand(8), torch.tensor(patches(2, 40))
    pixels[1] = 255
    found = Int8Stem(weight, bias, pixels[:1], pixels.shape)(pixels, torch.float32)
    wanted = nn.functional.conv2d(pixels.permute(0, 3, 1, 2).float(), weight, bias, 2)
    assert relative_error(found, wanted) < 0.002


OFFLINE = """
import sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and sys.exit(event))
import numpy as np
from napari_emmil.nets.backends.choose import Int8, choose_backend
from napari_emmil.nets.cnn import build_cnn
from tests.nets.plain import INT8, patches
assert type(backend := choose_backend(INT8)) is Int8
backend.scorer(build_cnn(200, 2, np.random.default_rng(0)), 200)(patches(1, 200))
assert not {"onnxruntime", "openvino", "openvino_telemetry", "nncf"} & set(sys.modules)
"""


def test_int8_connects_nowhere_and_loads_no_runtime_that_has_telemetry(request):
    subprocess.run([sys.executable, "-c", OFFLINE], check=True, cwd=request.config.rootpath)


@pytest.mark.slow
def test_the_default_encoder_is_the_start_of_resnet_18_and_moves_little_in_int8(tissue):
    whole, cut, fast = (
        load_encoder(name, 200, device)
        for name, device in [("resnet18", FLOAT32), ("resnet18:3", FLOAT32), ("resnet18:3", INT8)]
    )
    assert whole.checksum != cut.checksum == fast.checksum
    assert relative_error(cut.network(tissue), whole.network(tissue)[:, :512]) < 1e-5
    found, wanted = fast.network(tissue), cut.network(tissue)
    full = (tissue.min(axis=3) > 220).mean(axis=(1, 2)) < 0.3  # on flat glass, rounding does not average out
    assert 1e-4 < relative_error(found[full], wanted[full]) < 0.02
    assert relative_error(found, wanted) < 0.04
