"""What a run is asked about: slides, embedded slides, or feature files and the slides behind them."""

from collections.abc import Sequence
from pathlib import Path

from napari_emmil.errors import EmmilError, SlideError
from napari_emmil.features.pairing import paired, slides_of
from napari_emmil.features.recipe import IMPORTED, has_map
from napari_emmil.features.sources.choose import (
    IMPORTED_FILES,
    PICTURES,
    PIXELS,
    find_features,
    find_files,
    source_of,
    without_twins,
)
from napari_emmil.model.run import Run
from napari_emmil.slides.files import expand_slides
from napari_emmil.slides.ref import SlideRef
from napari_emmil.study.study import Study
from napari_emmil.text import listing


def none_found(given: Sequence[Path]) -> EmmilError:
    where = listing(given) or "an empty list"
    return EmmilError(f"No slides were found in {where}. Give slide files, or a folder that holds some.")


def files_to_predict(run: Run, given: Sequence[Path]) -> dict[Path, Sequence[Path]]:
    """Each with the given slides of its name, if it holds another program's features."""
    if not _is_imported(run):
        files = [each for path in given for each in (find_files(path) if path.is_dir() else [path])]
        return dict.fromkeys(expand_slides(files), ())
    features = [
        each for path in given for each in (find_features(path, IMPORTED_FILES) if path.is_dir() else [path])
    ]
    slides = expand_slides(path for path in given if source_of(path) is not IMPORTED_FILES)
    # A picture in a folder is the thumbnail that those programs leave beside their features.
    slides = [path for path in slides if path in given or path.suffix.lower() not in PICTURES]
    if not (
        features := expand_slides(
            without_twins([path for path in features if source_of(path) is IMPORTED_FILES])
        )
    ):
        return dict.fromkeys(slides, ())
    if not has_map(run.model.settings):  # a slide would have nothing to show
        return dict.fromkeys(features, ())
    return slides_of(features, slides)


def features_for(run: Run, slide: Path, study: Study) -> Path | None:
    """If the run reads another program's features: those of that slide, from its training or the study."""
    if not (_is_imported(run) and has_map(run.model.settings) and source_of(slide).has_pixels):
        return None
    trained = run.training_slide(PIXELS.slide_id(slide))
    if trained and trained.path.exists():
        return trained.path
    folders = filter(Path.is_dir, study.setup.slides)
    files = [path for folder in folders for path in find_features(folder, IMPORTED_FILES)]
    return next((path for path, images in slides_of(files, [slide]).items() if images), None)


def resolve_for(
    run: Run, slide: SlideRef, study: Study, fallback: float | None = None, images: Sequence[Path] = ()
) -> SlideRef:
    """As the run is to read it. Features take the id of their slide in `images`, so the viewer finds them."""
    source, trained = source_of(slide.path), run.trained_mpp(slide.slide_id)
    if source.has_pixels and not has_map(run.model.settings):
        raise SlideError(
            f"The run was trained on features with no coordinates, so it cannot read or map {slide.path}. "
            "Predict from the slide's features, with `emmil predict RUN FEATURES`."
        )
    if source.has_pixels and _is_imported(run):
        raise SlideError(
            f"The run was trained on another program's features ({run.model.settings.encoder}), and cannot "
            f"read {slide.path} itself. Give both to `emmil predict RUN FEATURES SLIDES`; then it opens here."
        )
    if not images:
        return source.resolve(slide, study, recorded=trained, fallback=fallback)
    return paired(slide, images, study, fallback or trained)


def _is_imported(run: Run) -> bool:
    return run.model.settings.encoder.startswith(IMPORTED)
