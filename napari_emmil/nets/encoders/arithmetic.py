"""Roughly how long an encoder takes on a CPU, told from its name and its files. No torch."""

import os
import re
from pathlib import Path

from huggingface_hub import constants

from napari_emmil.nets.encoders.known import CONFIG, HUB_NAME, known_model, split_stages

_SIDE = 224
# GFLOP of a core in a second, on AVX2. Classic ResNets run in int8.
_FLOAT32_RATE, _INT8_RATE = 65, 150
_RESNET = re.compile(r"resnet(?P<depth>18|34|50|101|152)(\.\w+)?")
_RESNET_GIGAFLOP = {"18": 3.6, "34": 7.3, "50": 8.2, "101": 15.6, "152": 23.1}
_USES_OF_A_WEIGHT = 180  # at 224 px: about 160 in a convolutional network, and 200 in a transformer
_OF_ONE_SIZE = re.compile(r'"(vit|deit|swin|beit|eva)')  # transformers, for which patches are resized


def seconds_per_patch(name: str, patch_size: int) -> float | None:
    """On one core. None for an encoder that is neither well known nor on this computer."""
    area = (patch_size / _SIDE) ** 2
    model, stages = split_stages(name)
    if resnet := _RESNET.fullmatch(model):
        return _RESNET_GIGAFLOP[resnet["depth"]] * (0.06 + 0.235 * (stages or 4)) * area / _INT8_RATE
    hub_name = HUB_NAME.fullmatch(name)
    repository = hub_name["repository"] if hub_name else f"timm/{model}"
    if known := known_model(name):
        for each, gigaflop in zip(known.repositories, known.gigaflop, strict=True):
            if each.casefold() == repository.casefold():
                return gigaflop / _FLOAT32_RATE
    for folder in _folders(name, repository):
        if sizes := [path.stat().st_size for path in folder.iterdir() if path.is_file()]:
            config = folder / CONFIG
            described = config.read_text(errors="replace") if config.is_file() else ""
            if known or _OF_ONE_SIZE.search(f'"{model} {described}'):
                area = 1
            return 2 * _USES_OF_A_WEIGHT * max(sizes) / 4 * area / 1e9 / _FLOAT32_RATE
    return None


def _folders(name: str, repository: str) -> list[Path]:
    """Its own, or those in Hugging Face's cache. A timm name may lack its tag."""
    if os.path.isdir(folder := os.path.expanduser(name)):  # noqa: PTH111, PTH112  # any text may be typed
        return [Path(folder)]
    cache, stem = Path(constants.HF_HUB_CACHE), f"models--{repository.replace('/', '--')}"
    models = (each for each in cache.glob("models--*") if stem in (each.name, each.stem))
    return [snapshot for each in models for snapshot in each.glob("snapshots/*")]
