"""Frozen pretrained encoders: patches in, embeddings out."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from napari_emmil.errors import EmmilError
from napari_emmil.nets.backbone import Backbone
from napari_emmil.nets.backends.choose import choose_backend
from napari_emmil.nets.batches import BatchedNetwork, is_out_of_memory
from napari_emmil.nets.device import Device
from napari_emmil.nets.encoders.hub import find_files, full_name
from napari_emmil.nets.encoders.known import KNOWN_MODELS, KnownModel, known_model, split_stages
from napari_emmil.nets.encoders.timm_models import timm_backbone
from napari_emmil.nets.encoders.transformers_models import transformers_backbone
from napari_emmil.nets.preprocessing import Preprocessing


class OtherVersionError(EmmilError):
    """An encoder's files do not give the checksum that was asked for."""


@dataclass(frozen=True)
class Encoder:
    network: BatchedNetwork
    """Gives (n, width) embeddings."""
    name: str
    """The one to pin in a run."""
    checksum: str
    """A SHA-256 of the weights and the preprocessing."""
    preprocessing: Preprocessing
    weights: Path


def load_encoder(
    name: str,
    patch_size: int,
    device: Device,
    *,
    checksum: str | None = None,
    preprocessing: Preprocessing | None = None,
    weights_folder: Path | None = None,
) -> Encoder:
    """Load a timm name, an `hf-hub:` name or a folder. `weights_folder` stands in for the download.

    With a `checksum`, other weights are refused, and the preprocessing is the one that it was taken with.
    """
    files = find_files(name, weights_folder)
    backbone = None
    try:
        build = transformers_backbone if "model_type" in files.config else timm_backbone
        backbone = build(name, files, patch_size)
        first = preprocessing or _usual_preprocessing(backbone, known_model(name, files.config))
        for chosen in dict.fromkeys([first, *_possible_preprocessing(backbone)]):
            if checksum in (None, found := _checksum(name, files.tensors, chosen, backbone)):
                break
        else:
            raise OtherVersionError(
                f"{files.weights} is not the version of the encoder {name} that this run was trained with. "
                "Get a folder with the original encoder from whoever made the run, or train again."
            )
        files.release()
        if backbone.resize and chosen.side != backbone.described.side:
            backbone.resize(chosen.side)
        network = choose_backend(device).encoder(backbone.model, chosen)
        return Encoder(network, full_name(name), found, chosen, files.weights)
    except EmmilError:
        raise
    except Exception as error:  # a model's constructor can fail in any way on a file that is not ours
        if is_out_of_memory(error):
            raise EmmilError(
                f"The encoder {name} does not fit in the free memory of {device.description}. "
                "Close other programs that use it, choose a smaller encoder, or use --device cpu."
            ) from error
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        if backbone and not device.is_cpu:
            raise EmmilError(
                f"The encoder {name} was read, but does not run on {device.description} ({cause}). "
                "Use --device cpu, or choose another encoder."
            ) from error
        raise EmmilError(
            f"The encoder {name} in {files.weights.parent} cannot be used on {patch_size} px patches "
            f"({cause}). Download it again, or choose another encoder."
        ) from error


def _usual_preprocessing(backbone: Backbone, known: KnownModel | None) -> Preprocessing:
    own = backbone.described
    if known is None:
        return own
    mean, std = known.normalisation or (own.mean, own.std)
    return Preprocessing(mean=mean, std=std, side=known.patch_size if backbone.resize else own.side)


def _possible_preprocessing(backbone: Backbone) -> Iterator[Preprocessing]:
    """All that a checksum may have been taken with. Stored features record nothing else of it."""
    choices = [_usual_preprocessing(backbone, known) for known in (None, *KNOWN_MODELS)]
    for sized, coloured in product(choices, repeat=2):
        yield coloured.model_copy(update={"side": sized.side})


def _checksum(name: str, tensors: dict[str, Tensor], preprocessing: Preprocessing, backbone: Backbone) -> str:
    """Of the numbers and not the file, since one model may be cached in either of two formats."""
    digest = hashlib.sha256(np.array([preprocessing.mean, preprocessing.std], "<f4").tobytes())
    for key, tensor in sorted(tensors.items()):
        digest.update(key.encode())
        digest.update(tensor.detach().reshape(-1).view(torch.uint8).numpy().data)
    if preprocessing.side != backbone.described.side:
        digest.update(f"side {preprocessing.side}".encode())
    if stages := split_stages(name)[1]:
        digest.update(f"stages {stages}".encode())
    return digest.hexdigest()
