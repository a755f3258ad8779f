"""From an encoder's name to its configuration and weights file. Only data is fetched, never code."""

import json
import pickle
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import huggingface_hub
import safetensors
import timm
import torch
from huggingface_hub.errors import RemoteEntryNotFoundError
from torch import Tensor

from napari_emmil.errors import EmmilError
from napari_emmil.nets.encoders.known import CONFIG, HUB_NAME, split_stages

_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_PREPROCESSOR = "preprocessor_config.json"
_ANSWER_SECONDS = 10
_LONGEST_WAIT_SECONDS = 86_400  # a huge number that is set for "no limit" overflows the client's timer
_FOLDER_REMEDY = f"or name a folder that holds its {CONFIG} and {_WEIGHT_FILES[0]}"


@dataclass(frozen=True)
class EncoderFiles:
    """`config` is in timm's format or that of transformers, which also has a `preprocessor`."""

    config: dict[str, Any]
    preprocessor: dict[str, Any]
    weights: Path

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        if self.weights.suffix == ".safetensors":
            with self._opened() as file:
                keys = file.keys()
            return {key: self._tensor(key) for key in keys}
        try:
            return dict(torch.load(self.weights, map_location="cpu", weights_only=True))
        except pickle.UnpicklingError as error:
            raise EmmilError(
                f"{self.weights} is damaged, predates PyTorch 1.6 or holds more than weights, and loading "
                "it could run code. Use the model's safetensors file."
            ) from error

    def release(self) -> None:
        """Let go of `tensors`, which are read again if they are needed."""
        vars(self).pop("tensors", None)

    def _tensor(self, key: str) -> Tensor:
        """Opened anew for each, or the mapped file would stay in memory beside the copies."""
        with self._opened() as file:
            return torch.clone(file.get_tensor(key))

    def _opened(self) -> Any:
        return safetensors.safe_open(self.weights, "pt")


def full_name(name: str) -> str:
    """The name that means the same model later and elsewhere: with timm's tag, or an absolute path."""
    if hub_name := HUB_NAME.fullmatch(name):
        return "hf-hub:" + hub_name.string.partition(":")[2]
    if registered := _registered(name):
        model = split_stages(name)[0]
        return name.replace(model, f"{registered.architecture}.{registered.tag}") if registered.tag else name
    return str(Path(name).expanduser().absolute())


def is_published(name: str) -> bool:
    """Whether the name means a download, and not a folder."""
    return bool(HUB_NAME.fullmatch(name) or _registered(name))


def find_files(name: str, folder: Path | None = None, *, download: bool = True) -> EncoderFiles:
    """Read from `folder` if it is given, and otherwise from the cache. `download` what that lacks."""
    if folder is not None:
        return _read_folder(folder)
    if hub_name := HUB_NAME.fullmatch(name):
        get = partial(_fetch, name, hub_name["repository"], hub_name["revision"], download=download)
        config = _read_json(get(CONFIG))
        preprocessor = _read_json(get(_PREPROCESSOR)) if "model_type" in config else {}
        return EncoderFiles(config, preprocessor, get(*_WEIGHT_FILES))
    if registered := _registered(name):
        if not registered.hf_hub_id:
            raise EmmilError(f"timm has no weights on Hugging Face for {name}. Choose another encoder.")
        repository, _, revision = registered.hf_hub_id.partition("@")
        names = (registered.hf_hub_filename,) if registered.hf_hub_filename else _WEIGHT_FILES
        weights = _fetch(name, repository, revision or None, *names, download=download)
        config = {"architecture": registered.architecture, "pretrained_cfg": registered.to_dict()}
        return EncoderFiles(config, {}, weights)
    if not Path(name).expanduser().is_dir():
        raise EmmilError(
            f"The encoder {name} is neither a timm model nor a folder on this computer. Give a timm name "
            f"such as resnet18, a Hugging Face name as hf-hub:owner/model, {_FOLDER_REMEDY}."
        )
    return _read_folder(Path(name).expanduser())


def _registered(name: str) -> Any:
    """timm's record of the pretrained model, or None."""
    name = split_stages(name)[0]
    if not timm.is_model(name):
        return None
    try:
        return timm.models.get_pretrained_cfg(name)
    except RuntimeError:  # an unknown tag
        return None


def _read_folder(folder: Path) -> EncoderFiles:
    weights = next((folder / name for name in _WEIGHT_FILES if (folder / name).is_file()), None)
    if weights is None or not (folder / CONFIG).is_file():
        raise EmmilError(
            f"{folder} is not an encoder: it needs {CONFIG} and {' or '.join(_WEIGHT_FILES)}. "
            "Copy them there from the model's page."
        )
    preprocessor = _read_json(folder / _PREPROCESSOR) if (folder / _PREPROCESSOR).is_file() else {}
    return EncoderFiles(_read_json(folder / CONFIG), preprocessor, weights)


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise EmmilError(f"{path} cannot be read ({error}). Copy or download it again.") from error


def _fetch(name: str, repository: str, revision: str | None, *choices: str, download: bool) -> Path:
    """One of the files `choices`: from the cache without any request, or else downloaded."""
    for file in choices:
        cached = huggingface_hub.try_to_load_from_cache(repository, file, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
    if not download:
        raise EmmilError(f"The encoder {name} is not on this computer.")
    settings = huggingface_hub.constants
    settings.HF_HUB_DISABLE_TELEMETRY = True
    settings.HF_HUB_ETAG_TIMEOUT = min(settings.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT_SECONDS)
    for file in choices:
        try:
            # The download itself would retry for a long time; this one request fails at once.
            url = huggingface_hub.hf_hub_url(repository, file, revision=revision)
            huggingface_hub.get_hf_file_metadata(url, timeout=_ANSWER_SECONDS)
            return Path(huggingface_hub.hf_hub_download(repository, file, revision=revision))
        except Exception as error:  # the HTTP library, and so its errors, vary with the client's version
            if isinstance(error, RemoteEntryNotFoundError):
                continue
            raise EmmilError(_explain(name, repository, error)) from error
    raise EmmilError(f"The encoder {name} has no {' or '.join(choices)}. Choose another, {_FOLDER_REMEDY}.")


def _explain(name: str, repository: str, error: Exception) -> str:
    if getattr(getattr(error, "response", None), "status_code", None) in (401, 403, 404):
        return (
            f"Hugging Face refused the encoder {name}: it is gated, private or misspelt. Ask for access at "
            f"https://huggingface.co/{repository} and sign in with `hf auth login`, {_FOLDER_REMEDY}."
        )
    return (
        f"The encoder {name} is not on this computer and could not be downloaded ({error}). "
        f"Check the connection and the free disk space, {_FOLDER_REMEDY}."
    )
