"""Downloads, from a stand-in for Hugging Face that the test runs itself."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch

from napari_emmil.errors import EmmilError
from napari_emmil.features.pinning import pin_encoder
from napari_emmil.nets.encoders import load as encoders
from napari_emmil.nets.encoders.hub import find_files, full_name
from napari_emmil.nets.encoders.load import load_encoder
from napari_emmil.slides.geometry import PatchGeometry
from tests.nets.plain import FLOAT32, patches, relative_error
from tests.tiny_encoder import TINY_WIDTH, write_tiny_encoder


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.path, self.headers["User-Agent"]))
        owner, file = self.path.split("/")[1], self.server.folder / self.path.rpartition("/")[2]
        if owner == "silent":
            return b""
        body = file.read_bytes() if file.exists() else b""
        status, code = (
            (401, "GatedRepo") if owner == "gated" else (200, "") if body else (404, "EntryNotFound")
        )
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = HTTPServer(("127.0.0.1", 0), Hub)
    server.folder, server.requests = write_tiny_encoder(tmp_path / "served"), []
    address = f"http://127.0.0.1:{server.server_port}"
    for name, value in {
        "ENDPOINT": address,
        "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_ETAG_TIMEOUT": 10**10,
        "HF_HUB_DISABLE_TELEMETRY": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }.items():
        monkeypatch.setattr(huggingface_hub.constants, name, value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    huggingface_hub.close_session()
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield server
    server.shutdown()
    server.server_close()
    huggingface_hub.close_session()


def test_a_pin_is_remembered_until_the_cache_holds_other_weights(hub, fresh_folders, monkeypatch):
    def pin():
        return pin_encoder("hf-hub:lab/tiny", PatchGeometry(32, (0.5,)), FLOAT32)

    first = pin()
    with monkeypatch.context() as patch:
        patch.setattr(encoders, "load_encoder", lambda *_, **__: pytest.fail("it was loaded again"))
        assert pin() == first
    weights = find_files("hf-hub:lab/tiny").weights
    changed = {name: tensor + 1 for name, tensor in safetensors.torch.load(weights.read_bytes()).items()}
    weights.write_bytes(safetensors.torch.save(changed))
    assert pin().checksum != first.checksum


def test_looking_for_an_encoder_can_leave_the_network_alone(hub):
    with pytest.raises(EmmilError, match="not on this computer"):
        find_files("hf-hub:lab/tiny", download=False)
    assert not hub.requests


def test_a_model_is_downloaded_once_and_without_telemetry(hub):
    first = load_encoder("hf-hub:lab/tiny", 32, FLOAT32)
    assert (first.name, first.network.width) == ("hf-hub:lab/tiny", TINY_WIDTH)
    assert {path.rpartition("/")[2] for path, _ in hub.requests} == {"config.json", "model.safetensors"}
    assert not any("torch" in agent for _, agent in hub.requests)
    hub.requests.clear()
    assert load_encoder("hf-hub:lab/tiny", 32, FLOAT32).checksum == first.checksum
    assert hub.requests == []


def test_a_timm_name_fetches_only_its_weights(hub):
    (hub.folder / "model.safetensors").rename(hub.folder / "pytorch_model.bin")
    assert find_files("resnet18.a1_in1k").weights.name == "pytorch_model.bin"
    assert hub.requests[-1][0] == "/timm/resnet18.a1_in1k/resolve/main/pytorch_model.bin"


@pytest.mark.parametrize(
    ("owner", "remedy"),
    [("gated", r"huggingface.co/gated/tiny.*hf auth login"), ("silent", "Check the connection")],
)
def test_a_refusal_or_no_answer_gives_the_remedy_after_one_request(hub, owner, remedy):
    with pytest.raises(EmmilError, match=remedy):
        load_encoder(f"hf-hub:{owner}/tiny", 32, FLOAT32)
    assert len(hub.requests) == 1


@pytest.mark.parametrize("name", ["resnet81", "resnet18.no_such_tag", "owkin/phikon", "hf-hub:../model"])
def test_an_unknown_name_is_explained_without_a_request(hub, name):
    with pytest.raises(EmmilError, match="hf-hub:owner/model"):
        load_encoder(name, 32, FLOAT32)
    assert hub.requests == []


def test_full_names_do_not_depend_on_defaults_or_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert full_name("resnet18") == "resnet18.a1_in1k"
    assert full_name("resnet18:3") == "resnet18.a1_in1k:3"
    assert full_name("hf_hub:lab/tiny@v2") == "hf-hub:lab/tiny@v2"
    assert full_name("./resnet18") == str(tmp_path / "resnet18")


@pytest.mark.slow
def test_the_published_resnet_18_matches_timm(cpu):
    import timm
    import torch

    pixels = patches(4, 96)
    found = load_encoder("resnet18", 96, cpu).network(pixels)
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    images = (pixels / 255 - network.pretrained_cfg["mean"]) / network.pretrained_cfg["std"]
    expected = network(torch.tensor(images.astype(np.float32)).permute(0, 3, 1, 2)).detach()
    assert relative_error(found[:, -512:], expected) < (1e-4 if cpu == FLOAT32 else 0.05)
