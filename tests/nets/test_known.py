"""Foundation models, as small random ones with the published configurations."""

import json
import subprocess
import sys

import huggingface_hub
import pytest
import timm
import torch
from safetensors.torch import load_file

from napari_emmil.errors import EmmilError
from napari_emmil.nets.backends.backend import Backend
from napari_emmil.nets.encoders.arithmetic import seconds_per_patch
from napari_emmil.nets.encoders.known import KNOWN_MODELS, known_model, with_encoder_defaults
from napari_emmil.nets.encoders.load import load_encoder
from napari_emmil.settings import Settings
from tests.nets.plain import FLOAT32, PRETEND, patches, relative_error
from tests.nets.test_encoders import MEAN, SMALL, class_and_mean, edit_config, normalised, write_timm
from tests.tiny_encoder import write_tiny_encoder

KAIKO_L = "hf-hub:1aurent/vit_large_patch14_reg4_224.kaiko_ai_towards_large_pathology_fms"
H_OPTIMUS_MEAN = (0.707223, 0.578729, 0.703617)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"encoder": "hf-hub:MahmoodLab/UNI"}, (224, (0.5,))),
        ({"encoder": "hf_hub:mahmoodlab/uni@b55a5ec"}, (224, (0.5,))),
        ({"encoder": "hf-hub:paige-ai/Virchow2"}, (224, (0.5, 2.0))),
        ({"encoder": "hf-hub:MahmoodLab/UNI", "patch_size": 400}, (400, (0.5,))),
        ({"encoder": "hf-hub:MahmoodLab/UNI", "mpp": (0.5, 2.0)}, (224, (0.5, 2.0))),
        ({"encoder": "hf-hub:MahmoodLab/UNI", "preset": "paper"}, (400, (0.5, 2.0))),
        ({"encoder": "hf-hub:someone/UNI"}, (400, (0.5, 2.0))),
        ({"encoder": "./MahmoodLab/UNI"}, (400, (0.5, 2.0))),
    ],
)
def test_a_known_model_gives_the_defaults_and_the_users_values_win(given, expected):
    settings = with_encoder_defaults(Settings(**given))
    assert (settings.patch_size, settings.mpp) == expected
    assert settings.model_fields_set == set(given)


@pytest.mark.parametrize(
    ("config", "title"),
    [
        ({"architecture": "vit_large_patch16_224", "pretrained_cfg": {"tag": "uni_mass100k"}}, "UNI"),
        ({"architecture": "vit_large_patch16_224", "pretrained_cfg": {"tag": "augreg_in21k"}}, None),
        ({"architecture": "vit_giant_patch14_dinov2", "model_args": {"patch_size": 16}}, "Prov-GigaPath"),
        ({"architecture": "vit_giant_patch14_dinov2"}, None),
        ({"architecture": "vit_giant_patch14_reg4_dinov2", "mean": H_OPTIMUS_MEAN}, "H-optimus"),
        ({"model_type": "vit", "hf_hub_id": "owkin/phikon"}, "Phikon"),
        (["no", "configuration"], None),
    ],
)
def test_a_folder_is_known_by_its_configuration(tmp_path, config, title):
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert getattr(known_model(str(tmp_path)), "title", None) == title


def test_a_word_in_a_path_changes_nothing(tmp_path):
    plain, named = (str(write_tiny_encoder(tmp_path / name)) for name in ("plain", "vs-H-optimus/tiny"))
    assert load_encoder(named, 32, FLOAT32).checksum == load_encoder(plain, 32, FLOAT32).checksum


def test_a_checksum_brings_back_the_normalisation_that_it_was_taken_with(tmp_path):
    """As for a run whose copy of the encoder no longer bears the name that chose it."""
    folder, pixels = write_tiny_encoder(tmp_path), patches(2, 32)
    trained = load_encoder("hf-hub:bioptimus/H-optimus-0", 32, FLOAT32, weights_folder=folder)
    assert trained.preprocessing.mean == H_OPTIMUS_MEAN
    again = load_encoder("local", 32, FLOAT32, checksum=trained.checksum, weights_folder=folder)
    assert (again.network(pixels) == trained.network(pixels)).all()


def test_kaikos_large_model_sees_224_px_unless_it_was_pinned_at_518(tmp_path):
    architecture, pixels = "vit_large_patch14_reg4_dinov2", patches(1, 224)
    stored = write_timm(tmp_path, architecture, SMALL, {"depth": 1})
    as_on_its_card = timm.create_model(architecture, **SMALL, depth=1, num_classes=0, dynamic_img_size=True)
    as_on_its_card.load_state_dict(load_file(tmp_path / "model.safetensors"))
    images = (torch.tensor(pixels).permute(0, 3, 1, 2) / 255 - 0.5) / 0.5
    encoder = load_encoder(KAIKO_L, 224, FLOAT32, weights_folder=tmp_path)
    expected = class_and_mean(as_on_its_card.forward_features(images).detach(), 5)
    assert relative_error(encoder.network(pixels), expected) < 1e-4

    as_stored = load_encoder(str(tmp_path), 224, FLOAT32).checksum
    pinned = load_encoder(KAIKO_L, 224, FLOAT32, checksum=as_stored, weights_folder=tmp_path)
    assert (pinned.preprocessing.mean, pinned.preprocessing.side) == (tuple(MEAN), 518)
    expected = class_and_mean(stored.forward_features(normalised(pixels, 518)), 5)
    assert relative_error(pinned.network(pixels), expected) < 1e-4

    edit_config(tmp_path, pretrained_cfg={"mean": [0.5] * 3, "std": [0.5] * 3})
    assert load_encoder(str(tmp_path), 224, FLOAT32).checksum != encoder.checksum  # only the side differs


def test_a_failing_gpu_is_not_blamed_on_the_download(tmp_path, monkeypatch):
    monkeypatch.setattr(Backend, "embedder", lambda *_: 1 / 0)
    with pytest.raises(EmmilError, match=r"does not run on a pretend GPU.*--device cpu"):
        load_encoder(str(write_tiny_encoder(tmp_path)), 32, PRETEND)


PEAK = """
import re, sys, pathlib
from napari_emmil.nets.device import choose_device
from napari_emmil.nets.encoders.load import load_encoder
def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
load_encoder(sys.argv[1], 32, choose_device("cpu"))
before = peak()
for folder in sys.argv[2:]:
    load_encoder(folder, 32, choose_device("cpu"))
print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_transformer_loads_in_the_memory_of_its_weights(tmp_path):
    folders = [tmp_path / name for name in ("warm-up", "safetensors", "pickle")]
    for folder, sizes in zip(folders, (SMALL, {}, {}), strict=True):
        folder.mkdir()
        network = write_timm(folder, "vit_small_patch16_224", {"img_size": 32, **sizes})
    (folder / "model.safetensors").unlink()
    torch.save(network.state_dict(), folder / "pytorch_model.bin")
    growth = int(subprocess.check_output([sys.executable, "-c", PEAK, *folders]))
    assert growth < 1.7 * (folder / "pytorch_model.bin").stat().st_size


def test_the_time_of_an_encoder_follows_its_size(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    for name, weights in [("vit_small_patch16_224.dino", 22e6), ("convnext_tiny.fb_in1k", 28e6)]:
        (folder := tmp_path / f"models--timm--{name}/snapshots/0").mkdir(parents=True)
        with (folder / "model.safetensors").open("wb") as file:
            file.truncate(4 * int(weights))
    names = ["resnet18:3", "resnet18", "resnet50.a1_in1k", "vit_small_patch16_224", "hf-hub:owkin/phikon"]
    times = [seconds_per_patch(name, 224) for name in [*names, "hf-hub:bioptimus/H-optimus-1"]]
    assert times == sorted(set(times))
    assert seconds_per_patch(names[3], 448) == times[3]  # it is resized
    assert seconds_per_patch("convnext_tiny", 448) == pytest.approx(4 * seconds_per_patch(str(folder), 224))
    assert [seconds_per_patch(name, 224) for name in ("convnext_base", "~nobody/[", "x" * 999)] == [None] * 3
    assert all(len(model.gigaflop) == len(model.repositories) for model in KNOWN_MODELS)
