"""Encoders against timm's and transformers' own outputs. Errors are relative, in the 2-norm."""

import json
import sys

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from timm.layers import SwiGLUPacked
from torch import nn

from napari_emmil.errors import EmmilError
from napari_emmil.nets.encoders.load import load_encoder
from tests.nets.plain import FLOAT32, patches, relative_error
from tests.tiny_encoder import TINY_WIDTH, write_tiny_encoder

TOLERANCE = {torch.float32: 1e-4, torch.bfloat16: 0.03}
MEAN, STD = [0.6, 0.5, 0.7], [0.2, 0.3, 0.25]


def randomised(network):
    """Fresh normalisation layers and layer scales are the identity or zero, which would hide faults."""
    generator = torch.Generator().manual_seed(0)
    for name, tensor in network.state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(
                *((-0.3, 0.3) if name.endswith(("bias", "mean")) else (0.5, 1.5)), generator=generator
            )
    return network.eval().requires_grad_(False)


def write_timm(folder, architecture, declared, undeclared=None, **described):
    torch.manual_seed(0)
    network = randomised(timm.create_model(architecture, num_classes=0, **declared, **undeclared or {}))
    config = {"architecture": architecture, "model_args": declared}
    config["pretrained_cfg"] = {"mean": MEAN, "std": STD, **described}
    (folder / "config.json").write_text(json.dumps(config))
    save_file(network.state_dict(), folder / "model.safetensors")
    return network


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def normalised(pixels, side=None):
    images = torch.tensor(pixels).permute(0, 3, 1, 2) / 255
    if side:
        images = nn.functional.interpolate(images, side, mode="bicubic", antialias=True).clamp(0, 1)
    return (images - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)


def class_and_mean(tokens, prefix):
    return torch.cat([tokens[:, 0], tokens[:, prefix:].mean(1)], 1)


@pytest.mark.parametrize("architecture", ["resnet18", "resnet26", "seresnet18", "resnet18d"])
def test_a_resnet_gives_the_mean_of_every_stage(tmp_path, cpu, architecture):
    network, pixels = write_timm(tmp_path, architecture, {"channels": [64, 16, 16, 32]}), patches(3, 45)
    means = []
    for stage in (network.act1, network.layer1, network.layer2, network.layer3, network.layer4):
        stage.register_forward_hook(lambda _, __, maps: means.append(maps.mean((2, 3))))
    network(normalised(pixels))
    encoder = load_encoder(str(tmp_path), 45, cpu).network
    found = encoder(pixels)
    assert (found.dtype, found.shape) == (np.float32, (3, encoder.width))
    assert relative_error(found, torch.cat(means, 1)) < TOLERANCE[cpu.dtype]
    assert relative_error(encoder(pixels[1:2]), found[1:2]) < TOLERANCE[cpu.dtype] / 10


SWIGLU = {"mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU}
SMALL = {"embed_dim": 32, "num_heads": 2}


@pytest.mark.parametrize(
    ("architecture", "declared", "undeclared", "side"),
    [
        pytest.param("vit_large_patch16_224", SMALL, {"init_values": 1e-5}, 224, id="like UNI"),
        pytest.param(
            "vit_giant_patch14_224",
            {},
            {"embed_dim": 1536, "num_heads": 24, "mlp_ratio": 1 / 8, "img_size": 56, "init_values": 1e-5}
            | {"reg_tokens": 8, "no_embed_class": True, **SWIGLU},
            56,
            id="like UNI2-h",
        ),
        pytest.param(
            "vit_huge_patch14_224",
            SMALL
            | {
                "init_values": 1e-5,
                "mlp_ratio": 5.3375,
                "reg_tokens": 4,
                "global_pool": "",
                "dynamic_img_size": True,
            },
            SWIGLU,
            42,
            id="like Virchow2",
        ),
        pytest.param("vit_giant_patch14_reg4_dinov2", SMALL, {"img_size": 224}, 224, id="like H-optimus"),
    ],
)
def test_transformers_load_without_the_arguments_on_their_cards(
    tmp_path, cpu, architecture, declared, undeclared, side
):
    network, pixels = write_timm(tmp_path, architecture, declared, undeclared | {"depth": 1}), patches(2, 48)
    expected = class_and_mean(network.forward_features(normalised(pixels, side)), network.num_prefix_tokens)
    assert (
        relative_error(load_encoder(str(tmp_path), 48, cpu).network(pixels), expected) < TOLERANCE[cpu.dtype]
    )


def test_a_swin_transformer_is_pooled_by_stage(tmp_path):
    arguments = {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1], "img_size": 56}
    network, pixels = write_timm(tmp_path, "swin_tiny_patch4_window7_224", arguments), patches(2, 40)
    first = network.layers[0](network.patch_embed(normalised(pixels, 56)))
    expected = torch.cat([first.mean((1, 2)), network.layers[1](first).mean((1, 2))], 1)
    assert relative_error(load_encoder(str(tmp_path), 40, FLOAT32).network(pixels), expected) < 1e-4


def write_transformers(folder, kind):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.AutoConfig.for_model(kind, image_size=56, patch_size=14, **sizes)
    network = randomised(transformers.AutoModel.from_config(config))
    network.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": MEAN, "image_std": STD}))
    return network


@pytest.mark.parametrize(("kind", "side", "prefix"), [("vit", 56, 1), ("dinov2_with_registers", 42, 5)])
def test_the_transformers_format(tmp_path, kind, side, prefix):
    network, pixels = write_transformers(tmp_path, kind), patches(2, 40)
    # Settings that could fetch code are dropped; this value would be refused if it got through.
    edit_config(tmp_path, attn_implementation="unknown", _attn_implementation_internal="unknown")
    expected = class_and_mean(network(normalised(pixels, side)).last_hidden_state, prefix)
    assert relative_error(load_encoder(str(tmp_path), 40, FLOAT32).network(pixels), expected) < 1e-4


def test_transformers_is_optional_and_custom_code_is_refused(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    edit_config(write_tiny_encoder(tmp_path), model_type="vit")
    with pytest.raises(EmmilError, match=r"preprocessor_config\.json"):
        load_encoder(str(tmp_path), 32, FLOAT32)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"image_mean": MEAN, "image_std": STD}))
    with pytest.raises(EmmilError, match="pip install transformers"):
        load_encoder(str(tmp_path), 32, FLOAT32)
    edit_config(tmp_path, auto_map={"AutoModel": "custom.Model"})
    with pytest.raises(EmmilError, match="its own code"):
        load_encoder(str(tmp_path), 32, FLOAT32)


def test_the_checksum_pins_weights_and_normalisation_but_not_place_or_format(tmp_path):
    original = load_encoder(str(write_tiny_encoder(tmp_path / "original")), 32, FLOAT32)
    assert original.network.width == TINY_WIDTH

    def load_pinned(folder):
        return load_encoder(
            "hf-hub:lab/model", 32, FLOAT32, checksum=original.checksum, weights_folder=folder
        )

    moved = write_tiny_encoder(tmp_path / "moved")
    torch.save(load_file(tmp_path / "original" / "model.safetensors"), moved / "pytorch_model.bin")
    (moved / "model.safetensors").unlink()
    np.testing.assert_array_equal(
        load_pinned(moved).network(patches(2, 32)), original.network(patches(2, 32))
    )
    edit_config(moved, pretrained_cfg={"mean": MEAN, "std": STD})
    for other in (moved, write_tiny_encoder(tmp_path / "retrained", seed=1)):
        with pytest.raises(EmmilError, match="not the version"):
            load_pinned(other)


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_a_pickle_of_more_than_weights_is_not_run(tmp_path):
    (write_tiny_encoder(tmp_path) / "model.safetensors").unlink()
    torch.save({"weight": Touch(tmp_path / "ran")}, tmp_path / "pytorch_model.bin")
    with pytest.raises(EmmilError, match="could run code"):
        load_encoder(str(tmp_path), 32, FLOAT32)
    assert not (tmp_path / "ran").exists()


def change_weights(folder, change):
    weights = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    save_file(change(weights), folder / "changed")
    (folder / "changed").replace(folder / "model.safetensors")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "config.json").unlink(), "needs config.json"),
        (lambda folder: (folder / "config.json").write_text("{"), "cannot be read"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"short"), "cannot be used"),
        (lambda folder: edit_config(folder, architecture="unheard_of"), "unheard_of"),
        (lambda folder: edit_config(folder, model_args={"pretrained_cfg": {}}), "other weights"),
        (
            lambda folder: change_weights(folder, lambda all: {"conv1.0.weight": all["conv1.0.weight"]}),
            "Missing",
        ),
        (lambda folder: change_weights(folder, lambda all: all | {"extra": torch.ones(1)}), "Unexpected"),
    ],
)
def test_a_damaged_folder_is_refused_by_name(tmp_path, damage, cause):
    damage(write_tiny_encoder(tmp_path))
    with pytest.raises(EmmilError, match=cause) as refusal:
        load_encoder(str(tmp_path), 32, FLOAT32)
    assert str(tmp_path) in str(refusal.value)
