"""What a run is asked to judge: slides, embedded slides, or feature files and the slides behind them."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from napari_emmil.arrays import PathLike
from napari_emmil.cohort.names import SlideNames
from napari_emmil.errors import EmmilError, SlideError
from napari_emmil.features.emmil_files import read_origin
from napari_emmil.features.hdf5 import read_layout
from napari_emmil.features.recipe import IMPORTED
from napari_emmil.features.sources import (
    PICTURES,
    find_stored,
    is_embedded,
    is_foreign,
    require_same_scale,
    stored_instead,
)
from napari_emmil.model.run import Run
from napari_emmil.slides.files import expand_slides, slide_id
from napari_emmil.slides.slide import open_slide
from napari_emmil.study.choices import recall
from napari_emmil.study.scales import scale_for
from napari_emmil.text import listing


@dataclass(frozen=True)
class Pairing:
    """A feature file's slide. The result is kept under the slide's id, so that the viewer finds it."""

    image: Path
    features_id: str
    bounds_origin: tuple[float, float]


@dataclass(frozen=True)
class Subject:
    slide_id: str
    mpp: float | None
    """Where it is not the file's own."""
    plane: int = 0
    pairing: Pairing | None = None


def listed(slides: PathLike | Sequence[PathLike]) -> list[Path]:
    return [Path(slides)] if isinstance(slides, str | os.PathLike) else list(map(Path, slides))


def none_found(slides: PathLike | Sequence[PathLike]) -> EmmilError:
    where = listing(listed(slides)) or "an empty list"
    return EmmilError(f"No slides were found in {where}. Give slide files, or a folder that holds some.")


def find_subjects(run: Run, given: Sequence[Path]) -> dict[Path, Sequence[Path]]:
    """The files to judge, each with the given slides of its name if it is another program's features."""
    if not _is_imported(run):
        files = [each for path in given for each in (path.is_dir() and stored_instead(path)) or [path]]
        return dict.fromkeys(expand_slides(files), ())
    features = [each for path in given for each in (find_stored(path) if path.is_dir() else [path])]
    slides = expand_slides(path for path in given if not is_foreign(path))
    # A picture in a folder is the thumbnail that those programs leave beside their features.
    slides = [path for path in slides if path in given or path.suffix.lower() not in PICTURES]
    if not (features := expand_slides(filter(is_foreign, features))):
        return dict.fromkeys(slides, ())
    names, by_file = SlideNames(features), defaultdict(list)
    for slide in slides:
        found = names.find(f"{slide.parent.name}/{slide.name}") or names.find(slide.name)
        if len(found) == 1:
            by_file[found[0]].append(slide)
    return {path: by_file[path] for path in features}


def subject_of(
    run: Run, path: Path, mpp: float | None, fallback_mpp: float | None, images: Sequence[Path]
) -> Subject:
    """The two scales are as in `scale_for`. `images` are as `find_subjects` gives them."""
    if is_embedded(path):
        origin = read_origin(path)
        require_same_scale(path, mpp, origin.spacing)
        return Subject(origin.slide_id, origin.mpp, origin.plane)
    identity = slide_id(path)
    trained = run.training_slide(identity)
    trained_mpp = trained.mpp if trained else None
    if is_foreign(path):
        if images:
            return _paired(path, identity, mpp, fallback_mpp or trained_mpp, images)
        return Subject(identity, mpp or trained_mpp or fallback_mpp)
    if _is_imported(run):
        raise SlideError(
            f"The run was trained on another program's features ({run.model.settings.encoder}), and cannot "
            f"read {path} itself. Give both to `emmil predict RUN FEATURES SLIDES`; then it opens here."
        )
    return Subject(
        identity, scale_for(path, identity, mpp, fallback_mpp) or trained_mpp, recall(identity).plane
    )


def _is_imported(run: Run) -> bool:
    return run.model.settings.encoder.startswith(IMPORTED)


def _paired(
    path: Path, features_id: str, mpp: float | None, fallback_mpp: float | None, images: Sequence[Path]
) -> Subject:
    if len(images) > 1:
        raise SlideError(f"{path} could be of any of {len(images)} slides of its name. Give only one.")
    image, file = images[0], read_layout(path)
    identity = slide_id(image)
    with open_slide(image, mpp=scale_for(image, identity, mpp, fallback_mpp)) as slide:
        mpp = slide.require_spacing().x
        reach = file.corners.max(axis=0, initial=0) / (mpp if file.program == "STAMP" else 1)
        # STAMP cuts several tiles at once, so a few may start just past the edge.
        if (reach > (1.1 * slide.width + 1024, 1.1 * slide.height + 1024)).any():
            raise SlideError(f"{path} has patches outside the slide of its name. Give the one that it is of.")
        pairing = Pairing(image.absolute(), features_id, slide.bounds[:2])
    return Subject(identity, mpp, recall(identity).plane, pairing)
