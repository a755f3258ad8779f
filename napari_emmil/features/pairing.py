"""Another program's features and the slides behind them, which are paired by name."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_emmil.cohort.cohort import Cohort, Fault, Problem, in_row_order
from napari_emmil.cohort.names import SlideNames
from napari_emmil.errors import SlideError
from napari_emmil.features.sources.choose import PIXELS
from napari_emmil.features.sources.imported import placed_layout
from napari_emmil.slides.ref import SlideRef
from napari_emmil.study.study import Study


def slides_of(features: Sequence[Path], slides: Sequence[Path]) -> dict[Path, Sequence[Path]]:
    """For each file of features, the slides of its name."""
    names, by_file = SlideNames(features), defaultdict(list)
    for slide in slides:
        found = names.find(f"{slide.parent.name}/{slide.name}") or names.find(slide.name)
        if len(found) == 1:
            by_file[found[0]].append(slide)
    return {path: by_file[path] for path in features}


def paired[Ref: SlideRef](
    features: Ref, images: Sequence[Path], study: Study, fallback: float | None = None
) -> Ref:
    """The features take the id and the scale of their slide, so that marks and results find them."""
    if len(images) > 1:
        raise SlideError(
            f"{features.path} could be of any of {len(images)} slides of its name. Give only one."
        )
    image = PIXELS.resolve(PIXELS.ref(images[0], features.name, features.mpp), study, fallback=fallback)
    file = placed_layout(features.path)
    with image.open() as opened:
        mpp = opened.require_spacing().x
        corners = np.zeros((0, 2)) if file.corners is None else file.corners
        reach = corners.max(axis=0, initial=0) / (mpp if file.program == "STAMP" else 1)
        # STAMP cuts several tiles at once, so a few may start just past the edge.
        if (reach > (1.1 * opened.width + 1024, 1.1 * opened.height + 1024)).any():
            raise SlideError(
                f"{features.path} has patches outside the slide of its name. Give the one that it is of."
            )
    return replace(features, slide_id=image.slide_id, mpp=mpp, plane=image.plane, image=image.path)


def with_slides(cohort: Cohort, features: Sequence[Path], slides: Sequence[Path], study: Study) -> Cohort:
    """A cohort of those `features`, with each entry's slide if it is among the `slides`."""
    images, entries, problems = slides_of(features, slides), [], list(cohort.problems)
    taken: dict[str, str] = {}
    for entry in cohort.entries:
        try:
            if images[entry.path]:
                entry = replace(paired(entry, images[entry.path], study), features_id=entry.slide_id)
            else:
                message = f"{entry.name} has no slide of its name, so it cannot be seen or marked."
                problems.append(
                    Problem("warning", entry.row, message, Fault("files have no slide", entry.name))
                )
            if (first := taken.setdefault(entry.slide_id, entry.name)) != entry.name:
                raise SlideError(f"The slide of {entry.name} is a copy of that of {first}. Keep only one.")
        except SlideError as error:
            problems.append(
                Problem("error", entry.row, str(error), Fault("slides cannot be used", entry.name))
            )
        entries.append(entry)
    return replace(cohort, entries=tuple(entries), problems=in_row_order(problems))
