"""What a reader should know about a model, with no file name, path or patient in it."""

import re

from napari_emmil.features.recipe import has_map
from napari_emmil.model.record import Model

_PUBLIC_ENCODER = re.compile(r"(hf[-_]hub:[\w.-]+/)?[\w.@-]+")


def model_facts(model: Model) -> dict[str, str]:
    settings, selection = model.settings, model.selection
    scales = " and ".join(f"{mpp:g}" for mpp in settings.mpp)
    patients = zip(model.classes, model.patients_by_class, strict=True)
    facts = {
        "Model": f"{model.id} (preset {settings.preset}, seed {settings.seed})",
        "Training patients": "; ".join(f"{name}: {count:,}" for name, count in patients),
        "Background class": model.background or "",
        "Classes for patches only": "; ".join(model.patch_classes[len(model.classes) :]),
        "Network": _network(model),
        "Patches": f"{settings.patch_size} px at {scales} µm/px" if has_map(settings) else "no coordinates",
        "Discriminative patches": (
            f"P1 (slide-level percentile) {selection.p1:g}, P2 (class-level percentile) {selection.p2:g}, "
            f"smoothing σ {selection.sigma:g}"
        ),
        "EM rounds": str(max(len(model.history) - 1, 0)),
        "Slide answer from": ", ".join(model.evidence),
        "Covariates": ", ".join(covariate.name for covariate in model.covariates),
        "Quality filters": ", ".join(settings.filters) or "none",
    }
    return {heading: text for heading, text in facts.items() if text}


def _network(model: Model) -> str:
    if model.settings.preset == "paper":
        return "a CNN for each scale, trained from scratch"
    encoder = model.settings.encoder
    return f"frozen encoder {encoder if _PUBLIC_ENCODER.fullmatch(encoder) else 'from a local folder'}"
