"""A copy of a run that can leave the lab."""

from pathlib import Path

from napari_emmil.arrays import PathLike
from napari_emmil.errors import StoreError
from napari_emmil.export.html.model_card import write_model_card
from napari_emmil.model.run import INDEX, Run, write_run
from napari_emmil.model.run_folder import writing_run
from napari_emmil.store.files import digest

MODEL_CARD = "model-card.html"


def share(run: Run | PathLike, out: PathLike | None = None) -> Run:
    """Write a copy that predicts but names no slide, path or patient, and holds no patch.

    An encoder from a local folder stays behind, since its licence may forbid passing it on.
    """
    run = Run.open(run)
    out = Path(out).absolute() if out else run.folder.with_name(f"{run.folder.name}-shared")
    if (out / INDEX).exists():
        raise StoreError(f"{out} already holds a run. Delete it, or give a new folder with --out.")
    # The copy knows no training slide, so its results must not be taken for the original's.
    model = run.model.model_copy(update={"id": digest(run.model.id, "shared")})
    with writing_run(out, overwrite=False) as folder:
        write_run(folder.staging, model, run.weights(), None)
        write_model_card(folder.staging / MODEL_CARD, model)
        folder.publish()
    return Run(out)
