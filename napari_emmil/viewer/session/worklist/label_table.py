"""The worklist's labels as a table that training reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from napari_emmil.errors import SlideError
from napari_emmil.model.run import Run
from napari_emmil.slides.files import slide_id
from napari_emmil.slides.ref import SlideRef
from napari_emmil.study.study import Study
from napari_emmil.viewer.session.worklist.items import Item


@dataclass(frozen=True)
class LabelTable:
    rows: list[dict[str, object]]
    without_patient: int
    """Slides that count as their own patient, though others have one."""
    unreadable: list[str]


def gather_labels(items: Sequence[Item], run: Run | None, study: Study) -> LabelTable:
    """Reads what was typed from disk, because the list may not have got to every slide yet."""
    labelled: dict[str, Item] = {}
    unreadable = []
    for listed in items:
        try:
            identity = listed.slide_id or slide_id(listed.path)
        except SlideError:
            unreadable.append(listed.name)
            continue
        trained = run.training_slide(identity) if run else None
        item = replace(listed, typed=listed.typed or study.typed[identity], trained=trained)
        if item.label:
            labelled.setdefault(identity, item)  # training refuses one image under two names
    unknown = sum(not item.patient for item in labelled.values())
    rows = []
    for identity, item in labelled.items():
        row: dict[str, object] = {"slide": item.name, "label": item.label}
        if (entry := item.entry) and entry.outcome and entry.outcome.kind != "ordinal":
            row |= {heading: entry.columns[heading] for heading in entry.outcome.columns}
        if unknown < len(labelled):
            row["patient"] = item.patient or item.name
        slide = SlideRef(
            name=item.name,
            path=item.path,
            slide_id=identity,
            mpp=item.entry.stated_mpp if item.entry else None,
        )
        if mpp := study.resolve(slide, run.trained_mpp(identity) if run else None).mpp:
            row["mpp"] = mpp
        rows.append(row)
    return LabelTable(rows, unknown if unknown < len(labelled) else 0, unreadable)
