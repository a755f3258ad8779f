"""A very small encoder in a local folder, for tests that must not download one."""

import json
from pathlib import Path

TINY_WIDTH = 8 + 8 + 8 + 16 + 16


def write_tiny_encoder(folder: Path, seed: int = 0) -> Path:
    """Write a narrow ResNet with seeded random weights. `str(folder)` is then an encoder's name."""
    import timm
    import torch
    from safetensors.torch import save_file

    arguments = {"channels": [8, 8, 16, 16], "stem_type": "deep", "stem_width": 4, "zero_init_last": False}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = timm.create_model("resnet10t", num_classes=0, **arguments)
    normalisation = {"mean": [0.7, 0.55, 0.7], "std": [0.2, 0.25, 0.2]}
    config = {"architecture": "resnet10t", "model_args": arguments, "pretrained_cfg": normalisation}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file(network.state_dict(), folder / "model.safetensors")
    return folder
