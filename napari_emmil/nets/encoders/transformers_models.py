"""Encoders in the format of the optional transformers library, such as Phikon and DINOv2."""

from typing import Any

from torch import Tensor, nn

from napari_emmil.errors import EmmilError
from napari_emmil.nets.backbone import Backbone, pool_stages, pool_tokens, whole_tokens
from napari_emmil.nets.encoders.hub import EncoderFiles
from napari_emmil.nets.preprocessing import Preprocessing

_TOKEN_MODELS = ("vit", "dinov2", "dinov2_with_registers")
_MODELS = (*_TOKEN_MODELS, "resnet")


class _Embedding(nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        config = self.network.config
        if config.model_type in _TOKEN_MODELS:
            prefix = 1 + getattr(config, "num_register_tokens", 0)
            return pool_tokens(self.network(images).last_hidden_state, prefix)
        return pool_stages(self.network(images, output_hidden_states=True).hidden_states)


def transformers_backbone(name: str, files: EncoderFiles, patch_size: int) -> Backbone:
    kind = files.config["model_type"]
    if kind not in _MODELS or "auto_map" in files.config:
        raise EmmilError(
            f"The encoder {name} brings its own code, which is never run, or is not one of the "
            f"transformers types {', '.join(_MODELS)}. Choose another encoder, or its timm version."
        )
    if not {"image_mean", "image_std"} <= files.preprocessor.keys():
        raise EmmilError(
            f"The encoder {name} does not say how to normalise colours. Copy preprocessor_config.json "
            f"from the model's page into {files.weights.parent}."
        )
    try:
        import transformers
    except ImportError as error:
        raise EmmilError(
            f"The encoder {name} needs the transformers library: pip install transformers"
        ) from error

    # Only the architecture's own settings pass. The general ones can name kernels to download and run.
    config_type = transformers.CONFIG_MAPPING[kind]
    own = config_type().to_dict().keys() - transformers.PretrainedConfig().to_dict().keys()
    config = config_type(
        **{key: value for key, value in files.config.items() if key in own and key[0] != "_"}
    )
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model_type: Any = transformers.MODEL_MAPPING[config_type]
    network, loaded = model_type.from_pretrained(
        None, config=config, state_dict=dict(files.tensors), output_loading_info=True
    )
    if missing := sorted(key for key in loaded["missing_keys"] if not key.startswith("pooler.")):
        raise ValueError(f"the weights lack {missing[0]}")
    if kind == "vit":
        side = config.image_size
    else:
        side = whole_tokens(patch_size, config.patch_size) if kind in _TOKEN_MODELS else patch_size
    mean, std = (tuple(files.preprocessor[key]) for key in ("image_mean", "image_std"))
    return Backbone(_Embedding(network), Preprocessing(mean=mean, std=std, side=side))
