"""What a reader should know about a model, with no file name, path or patient in it."""

import re

from napari_emmil.features.recipe import has_map
from napari_emmil.model.explanation import BLOCK_TITLES
from napari_emmil.model.record import EM_DECLINED, Model, background_text
from napari_emmil.model.target import Ordered, Target

_PUBLIC_ENCODER = re.compile(r"(hf[-_]hub:[\w.-]+/)?[\w.@-]+")


def model_facts(model: Model) -> dict[str, str]:
    settings, selection = model.settings, model.selection
    scales = " and ".join(f"{mpp:g}" for mpp in settings.mpp)
    patients = zip(model.classes, model.patients_by_class, strict=True)
    facts = {
        "Model": f"{model.id} (preset {settings.preset}, seed {settings.seed})",
        "Target": _target_text(model),
        "Training patients": "; ".join(f"{name}: {count:,}" for name, count in patients),
        "Probabilities assume": "" if model.target.has_values else prevalence_text(model),
        "Background class": background_text(model.background, model.background_from),
        "A patient's slides": case_rule_text(model.target),
        "AUROC without the model": ", ".join(f"{each.name} {each.auroc:.2f}" for each in model.confounds),
        "Classes for patches only": "; ".join(model.patch_classes[len(model.classes) :]),
        "Ruled out: tissue like the marks": "; ".join(model.rules),
        "Network": _network(model),
        "Patches": f"{settings.patch_size} px at {scales} µm/px" if has_map(settings) else "no coordinates",
        "Tissue kept for training": (
            f"above percentile {selection.p1:g} of its slide or {selection.p2:g} of its class, "
            f"with smoothing of width {selection.sigma:g}"
        ),
        "Training rounds": EM_DECLINED if model.declined_em else str(len(model.history[1:])),
        "Slide answer from": "; ".join(BLOCK_TITLES[block].lower() for block in model.evidence),
        "Covariates": ", ".join(covariate.name for covariate in model.covariates),
        "Quality filters": ", ".join(settings.filters) or "none",
    }
    return {heading: text for heading, text in facts.items() if text}


def case_rule_text(target: Target) -> str:
    if isinstance(target, Ordered) and target.highest:
        return "the highest decides"
    if target.decisive is None:
        return "no rule was given, so slides that disagree are uncertain"
    return f"one slide of {' or '.join(target.decisive)} decides" if target.decisive else "averaged"


def prevalence_text(model: Model) -> str:
    if model.prevalence is None:
        return "classes that are equally common"
    shares = "; ".join(
        f"{name} {100 * share:.3g}%" for name, share in zip(model.classes, model.prevalence, strict=True)
    )
    return f"{shares}, as {'given' if model.settings.prevalence else 'among the training patients'}"


def _target_text(model: Model) -> str:
    if (scale := model.scale) is None:
        return ""
    name = f"“{scale.columns[0]}”"
    return {
        "ordinal": f"the grade {name}: {' < '.join(model.classes)}",
        "number": f"the number {name}; maps show the groups below and above its median",
        "survival": f"survival by {name}; maps show patients whose event came early against the rest",
    }[scale.kind]


def _network(model: Model) -> str:
    if model.settings.preset == "paper":
        return "a network for each scale, trained from scratch"
    encoder = model.settings.encoder
    return f"pretrained encoder {encoder if _PUBLIC_ENCODER.fullmatch(encoder) else 'from a local folder'}"
