"""The page that goes with a shared model."""

from pathlib import Path

from napari_emmil.export.html.facts import model_facts
from napari_emmil.export.html.pages import write_page
from napari_emmil.model.record import Model


def write_model_card(path: Path, model: Model) -> None:
    """Write it as HTML. It holds no file name, path or patient id."""
    facts = model_facts(model)
    if model.encoder_checksum:
        facts["Encoder checksum (SHA-256)"] = model.encoder_checksum
    write_page(path, "model_card.html", title="Model card", model=model, facts=facts)
