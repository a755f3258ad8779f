"""The pathology foundation models that we know, and what each was trained to see. No torch."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from napari_emmil.nets.preprocessing import Colour
from napari_emmil.settings import Settings

CONFIG = "config.json"
HUB_NAME = re.compile(r"hf[-_]hub:(?P<repository>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>\w[\w.-]*))?")
_CUT_RESNET = re.compile(r"(?P<model>resnet\d+[a-z]*(\.\w+)?):(?P<stages>[1-3])")


@dataclass(frozen=True)
class KnownModel:
    title: str
    repositories: tuple[str, ...]
    mpp: tuple[float, ...]
    gigaflop: tuple[float, ...]
    """For one patch, by repository: twice the weights, times the tokens."""
    signature: dict[str, Any] = field(default_factory=dict)
    """Entries of its config.json that tell it from other models, and so identify a copy."""
    normalisation: tuple[Colour, Colour] | None = None
    """The mean and deviation that its makers publish, where its files cannot be relied on for them."""
    patch_size: int = 224


_20X, _20X_AND_5X = (0.5,), (0.5, 2.0)  # 5X only for models that were also trained at it
_H_OPTIMUS = (0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)
_KAIKO = ("small_patch8", "small_patch16", "base_patch8", "base_patch16", "large_patch14_reg4")

KNOWN_MODELS = (
    KnownModel("UNI", ("MahmoodLab/UNI",), _20X, (120,), {"tag": "uni_mass100k"}),
    KnownModel("UNI2-h", ("MahmoodLab/UNI2-h",), _20X, (360,), {"tag": "uni2-h"}),
    KnownModel("Virchow", ("paige-ai/Virchow",), _20X, (325,), {"tag": "virchow_v1"}),
    KnownModel("Virchow2", ("paige-ai/Virchow2",), _20X_AND_5X, (330,), {"tag": "virchow_v2"}),
    KnownModel(
        "H-optimus",
        ("bioptimus/H-optimus-0", "bioptimus/H-optimus-1"),
        _20X,
        (590, 590),
        {"architecture": "vit_giant_patch14_reg4_dinov2", "mean": list(_H_OPTIMUS[0])},
        _H_OPTIMUS,
    ),
    KnownModel(
        "Prov-GigaPath",
        ("prov-gigapath/prov-gigapath",),
        _20X,
        (450,),
        {"architecture": "vit_giant_patch14_dinov2", "patch_size": 16},
    ),
    KnownModel("Phikon", ("owkin/phikon", "owkin/phikon-v2"), _20X, (34, 120)),
    KnownModel(
        "Lunit DINO", tuple(f"1aurent/vit_small_patch{n}_224.lunit_dino" for n in (8, 16)), _20X, (34, 9)
    ),
    KnownModel(
        "Kaiko",
        tuple(f"1aurent/vit_{size}_224.kaiko_ai_towards_large_pathology_fms" for size in _KAIKO),
        _20X_AND_5X,
        (34, 9, 135, 34, 160),
        normalisation=((0.5,) * 3, (0.5,) * 3),
    ),
)


def split_stages(name: str) -> tuple[str, int | None]:
    """`resnet18:3` is timm's `resnet18`, cut after its third stage."""
    cut = _CUT_RESNET.fullmatch(name)
    return (cut["model"], int(cut["stages"])) if cut else (name, None)


def known_model(name: str, config: dict[str, Any] | None = None) -> KnownModel | None:
    """By its repository, or else by its configuration, which is read if `name` is a folder."""
    hub_name = HUB_NAME.fullmatch(name)
    entries = _entries(name, config)
    stated = [hub_name and hub_name["repository"], entries.get("hf_hub_id"), entries.get("_name_or_path")]
    repositories = {str(repository).casefold() for repository in stated}
    by_repository = (m for m in KNOWN_MODELS if repositories & set(map(str.casefold, m.repositories)))
    by_signature = (m for m in KNOWN_MODELS if m.signature and m.signature.items() <= entries.items())
    return next(by_repository, None) or next(by_signature, None)


def model_of(settings: Settings) -> KnownModel | None:
    return known_model(settings.encoder) if settings.preset == "pretrained" else None


def encoder_note(settings: Settings) -> str:
    """What a known encoder is made for, and what it gets. Empty for any other."""
    if not (known := model_of(settings)):
        return ""
    own, given = (
        f"{each.patch_size} px patches at {' and '.join(f'{mpp:g}' for mpp in each.mpp)} µm/px"
        for each in (known, settings)
    )
    outcome = "and gets those" if given == own else f"but gets {given}"
    return f"The encoder {known.title} is made for {own}, {outcome}."


def with_encoder_defaults(settings: Settings) -> Settings:
    """With a known encoder's patch size and scales wherever the user gave none."""
    known = model_of(settings)
    return with_default_geometry(settings, known.patch_size, known.mpp) if known else settings


def with_default_geometry(settings: Settings, patch_size: int, mpp: tuple[float, ...]) -> Settings:
    """They still count as not given, so stored features may overrule them."""
    given = settings.model_fields_set
    defaults = {"patch_size": patch_size, "mpp": mpp}
    values: dict[str, Any] = dict(settings)
    values |= {name: value for name, value in defaults.items() if name not in given}
    return Settings.model_construct(set(given), **values)


def _entries(name: str, config: dict[str, Any] | None) -> dict[str, Any]:
    """timm's two sections and the rest, as one."""
    try:
        if config is None:
            config = json.loads((Path(name).expanduser() / CONFIG).read_bytes())
        return {**config} | config.get("model_args", {}) | config.get("pretrained_cfg", {})  # type: ignore[no-any-return]
    except (OSError, RuntimeError, TypeError, ValueError):  # no folder, or one whose fault loading will name
        return {}
