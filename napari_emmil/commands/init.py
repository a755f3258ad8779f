"""Starting a study, or changing its set-up."""

from pathlib import Path
from typing import Any

from napari_emmil.arrays import PathLike
from napari_emmil.cohort.labelling import read_label_table
from napari_emmil.cohort.probe import require_folders
from napari_emmil.cohort.tables.labels import unknown_labels
from napari_emmil.errors import CohortError, EmmilError
from napari_emmil.frames import TableLike
from napari_emmil.progress import Notice, Reporter, silent
from napari_emmil.study.old_record import adopt, unadopted
from napari_emmil.study.setup import SETUP_FILE, Setup
from napari_emmil.study.study import Study
from napari_emmil.text import listing
from napari_emmil.training.preparation.check import Slides, checked_cohort


def init(
    study: Study | PathLike,
    labels: "TableLike | None" = None,
    slides: Slides = None,
    *,
    adopt_reviews: bool = False,
    report: Reporter = silent,
    **options: Any,
) -> Study:
    """Make a study of a folder. In one that is a study already, only what is given changes.

    `options` are those of `train`. `adopt_reviews` copies in what was entered before there were studies.
    """
    folder = study.folder if isinstance(study, Study) else Path(study)
    assert folder
    earlier = Study.open(folder) if (folder / SETUP_FILE).exists() else None
    stored = earlier.setup if earlier else Setup()
    setup = stored.updated(labels, slides, **options)
    if setup.labels is None or not setup.slides:
        raise EmmilError("A study needs a label table and a folder of slides: give --labels and --slides.")
    require_folders(setup.slides)
    unknown = set(unknown_labels(read_label_table(setup.labels, setup.table)))
    if slips := unknown - stored.table.named_labels:
        raise CohortError(f"No row has the label {listing(sorted(slips), repr)}. Check its spelling.")

    if earlier:
        earlier.save(setup)
    study = earlier or Study.create(folder, setup)
    if adopt_reviews:
        report(Notice(f"Adopted the earlier reviews, labels and scales of {adopt(study)} slides."))
    _, cohort = checked_cohort(study.setup, study, report)
    for problem in cohort.problems:
        report(Notice(f"{problem.severity}: {problem}"))
    if offered := unadopted(study) & {entry.slide_id for entry in cohort.entries}:
        offer = "have reviews or labels from before there were studies. To use them, add --adopt-reviews."
        report(Notice(f"{len(offered)} of the slides {offer}"))
    return study
