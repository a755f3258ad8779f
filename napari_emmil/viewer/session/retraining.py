"""What a retraining would have that the loaded run had not."""

from datetime import datetime
from typing import NamedTuple

from napari_emmil.cohort.cohort import Cohort
from napari_emmil.model.run import Run
from napari_emmil.study.study import Study
from napari_emmil.text import counted


class News(NamedTuple):
    marks: int = 0
    changed: int = 0
    """Slides whose marks differ, though none is newer than the run: as after an undo."""
    labels: int = 0
    """Slides whose label is another now, or that have joined or left the table."""

    @property
    def wording(self) -> str:
        parts = [counted(self.marks, "new mark")] if self.marks else ["changed marks"] if self.changed else []
        return " and ".join(parts + [counted(self.labels, "changed label")] * bool(self.labels))


def news_for(run: Run | None, study: Study, cohort: Cohort | None) -> News:
    if not (run and (training := run.training)):
        return News()
    trained = {slide.slide_id: slide for slide in training.slides}
    rows = {entry.slide_id: entry for entry in cohort.entries} if cohort and not cohort.errors else {}
    labels = sum(
        key not in rows or key not in trained or rows[key].label != trained[key].label
        for key in (rows.keys() | trained.keys() if rows.keys() & trained.keys() else ())
    )
    marked = {key for key, review in study.reviews.overview().items() if review.marks}
    marks = changed = 0
    for key in (marked | {key for key in trained if trained[key].marks}) & (rows or trained).keys():
        row, used = rows.get(key), trained[key].marks if key in trained else ""
        if cohort and row:
            now = study.marks(key).merged(cohort.merge, row.label, row.stated_label)
        else:
            now = training.as_trained(study.marks(key), trained[key])
        if now.digest == used:
            continue
        standing = [each for each in study.reviews.entries(key) if each.note.shape is not None]
        created = datetime.fromisoformat(training.created) if used else None
        new = sum(not created or each.time > created or each.run_id == run.model.id for each in standing)
        marks, changed = marks + new, changed + (not new)
    return News(marks, changed, labels)
