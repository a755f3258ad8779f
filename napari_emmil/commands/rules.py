"""What a study's marks would teach, and the kinds of tissue behind a run's evidence."""

from dataclasses import replace
from getpass import getuser
from pathlib import Path

import numpy as np
from PIL import Image

from napari_emmil.arrays import PathLike
from napari_emmil.errors import EmmilError
from napari_emmil.model.run import Run
from napari_emmil.prediction.batch import newest_run
from napari_emmil.review.kinds import TissueKind, kinds_of
from napari_emmil.review.reach import MarkedCohort, Reach
from napari_emmil.slides.patches import patch_box
from napari_emmil.store.files import replacing
from napari_emmil.study.study import Study
from napari_emmil.text import text_key, tidy

_ACROSS, _SIDE, _GAP = 8, 160, 2


def reach(study: Study | PathLike, *, run: Run | PathLike | None = None) -> list[Reach]:
    """What retraining would learn from each sort of mark. The default run is the study's last."""
    study = Study.open(study)
    cohort = MarkedCohort(_trained(study, run), study)
    return cohort.reach(cohort.learn())


def tissue_kinds(
    study: Study | PathLike, *, run: Run | PathLike | None = None, out: PathLike | None = None
) -> list[TissueKind]:
    """Of each class but the background. `out` gets each one's examples, as kind-1.png and so on."""
    study = Study.open(study)
    run = _trained(study, run)
    kinds = [
        kind for name in run.model.classes if name != run.model.background for kind in kinds_of(run, name)
    ]
    for number, kind in enumerate(kinds if out else (), start=1):
        with replacing(Path(out or "") / f"kind-{number}.png") as path:
            _sheet(kind, study).save(path, "png")
    return kinds


def mark_kind(
    study: Study | PathLike, kind: TissueKind, name: str | None = None, *, reviewer: str | None = None
) -> None:
    """Mark its examples as not its class, which rules it out; or as the class `name`, which may be new."""
    if name is not None and not text_key(name):
        raise EmmilError("The name is empty. Give the kind of tissue a name, or rule it out.")
    Study.open(study).reviews.add(kind.marks(name and tidy(name)), reviewer or getuser())


def _trained(study: Study, run: Run | PathLike | None) -> Run:
    found = Run.open(run) if run else newest_run(study)
    if found.training is None:
        raise EmmilError(f"{found.folder} is a shared copy, which holds no patches. Give the original run.")
    return found


def _sheet(kind: TissueKind, study: Study) -> Image.Image:
    examples, step = kind.examples, _SIDE + _GAP
    sheet = Image.new("RGB", (_ACROSS * step, -(-len(examples) // _ACROSS) * step), "white")
    for index in np.unique(examples.rows[:, 0]):
        source = examples.sources[index]
        with replace(source, path=study.locate([source])[0], image=None).open() as slide:
            for place in np.flatnonzero(examples.rows[:, 0] == index).tolist():
                box = patch_box(source.grid, examples.geometry, examples[place].cell, 0)
                row, column = divmod(place, _ACROSS)
                sheet.paste(Image.fromarray(slide.read(box, (_SIDE, _SIDE))), (column * step, row * step))
    return sheet
