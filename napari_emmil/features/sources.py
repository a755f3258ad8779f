"""Features in place of slides: folders from `emmil embed`, and HDF5 files from other programs. No torch."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_emmil.cohort.cohort import Cohort, Entry, Problem, in_row_order
from napari_emmil.cohort.probe import SLIDE_FILES, Probe, Source
from napari_emmil.errors import EmmilError, SlideError
from napari_emmil.features import hdf5
from napari_emmil.features.embeddings import Embeddings
from napari_emmil.features.emmil_files import SUFFIX, read_embedded, read_origin
from napari_emmil.features.encoders import ENCODER_FOLDER
from napari_emmil.features.imported import complete
from napari_emmil.features.recipe import IMPORTED, Recipe
from napari_emmil.settings import Settings, take_options
from napari_emmil.slides.files import find_slides, slide_id
from napari_emmil.slides.geometry import Spacing
from napari_emmil.slides.sampling import sample_cells
from napari_emmil.slides.tissue.quality import Quality

PICTURES = (".png", ".jpg", ".jpeg")
_COORDINATES_FOLDER = "patches"  # where TRIDENT and CLAM keep HDF5 files that hold no features
_SAME_SCALE = 1e-3


def is_embedded(path: Path) -> bool:
    return path.suffix == SUFFIX


def is_foreign(path: Path) -> bool:
    return path.suffix.lower() in hdf5.SUFFIXES


def is_stored(path: Path) -> bool:
    """Whether the file holds features and no pixels."""
    return is_embedded(path) or is_foreign(path)


def slide_path(path: Path) -> Path:
    """An embedded slide goes by the slide's own name, in tables and in results."""
    return path.with_suffix("") if is_embedded(path) else path


def find_stored(folder: Path) -> list[Path]:
    """Every file of features in a folder and its subfolders, sorted."""
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths = [Path(parent, name) for name in names if not name.startswith(".")]
        has_features = Path(parent) == folder or Path(parent).name != _COORDINATES_FOLDER
        found += [path for path in paths if is_embedded(path) or (is_foreign(path) and has_features)]
    return sorted(found)


def stored_instead(folder: Path) -> list[Path]:
    """The features that a folder stands for: none if it holds slides. Their thumbnails are no slides."""
    if not (stored := find_stored(folder)):
        return []
    slides, stems = find_slides(folder), {path.stem for path in stored if is_foreign(path)}
    thumbnails = all(path.suffix.lower() in PICTURES for path in slides) and stems & {p.stem for p in slides}
    return [] if slides and not thumbnails else list(filter(is_embedded, stored)) or stored


def source_for(folder: Path) -> Source:
    if not (stored := stored_instead(folder)):
        return SLIDE_FILES
    if is_foreign(stored[0]):
        return Source(lambda _: stored, _probe_foreign, needs_scale=False)
    return Source(lambda _: list(map(slide_path, stored)), _probe_embedded)


def with_recipes_checked(cohort: Cohort, source: Source, settings: Settings) -> Cohort:
    """Add to a cohort's problems every file that was not made like the rest, or not as the user says."""
    if source is SLIDE_FILES:
        return cohort
    entries, problems, recipes = [], list(cohort.problems), {}
    for entry in cohort.entries:
        try:
            entry = _as_embedded(entry) if source.probe is _probe_embedded else entry
            if recipe := _recipe_of(entry, settings):
                recipes[entry] = recipe
        except SlideError as error:
            problems.append(Problem("error", entry.row, str(error)))
        entries.append(entry)
    for usual, _ in Counter(recipes.values()).most_common(1):
        scales = " and ".join(f"{mpp:g}" for mpp in usual.mpp)
        about = f"Features from the encoder {usual.encoder}: {usual.patch_size} px at {scales} µm/px."
        problems.append(Problem("note", None, about))
        for entry, recipe in recipes.items():
            if differences := recipe.differences(usual):
                message = f"{entry.name} was made unlike most others ({differences}). Make all alike."
                problems.append(Problem("error", entry.row, message))
    return replace(cohort, entries=tuple(entries), problems=in_row_order(problems))


def settings_for(cohort: Cohort, settings: Settings) -> Settings:
    """With the geometry and encoder of the cohort's features. An option that contradicts them is refused."""
    if not (cohort.entries and is_stored(path := cohort.entries[0].path)):
        return settings
    cohort.require_valid()
    if settings.preset == "paper":
        raise EmmilError(f"--preset paper learns from pixels, and {path.parent} holds features. Give slides.")
    made = recipe_of(cohort, settings)
    given = settings.model_dump(include={"encoder", "patch_size", "mpp", "keep"}, exclude_unset=True)
    if "encoder" in given:
        given["checksum"] = _checksum_of(settings, made)
    if "mpp" in given and np.shape(settings.mpp) == np.shape(made.mpp):
        given["mpp"] = made.mpp if np.allclose(settings.mpp, made.mpp, _SAME_SCALE) else settings.mpp
    if differences := made.differences(made.model_copy(update=given)):
        raise EmmilError(
            f"The features in {path.parent} were made with {differences}. Leave the option out, or make "
            "them again with it."
        )
    return take_options(Settings, settings.model_dump() | made.model_dump(exclude={"checksum"}))


def recipe_of(cohort: Cohort, settings: Settings) -> Recipe:
    """Of a valid cohort of stored features."""
    for entry in cohort.entries:
        if recipe := _recipe_of(entry, settings):
            return recipe
    raise EmmilError(f"No file in {cohort.entries[0].path.parent} holds a patch. Extract them again.")


def _recipe_of(entry: Entry, settings: Settings) -> Recipe | None:
    """None for a file with no patches. A default is never taken for what a file leaves unsaid."""
    if is_embedded(entry.path):
        return read_origin(entry.path).recipe
    size = settings.patch_size if "patch_size" in settings.model_fields_set else None
    mpp = settings.mpp[0] if "mpp" in settings.model_fields_set else None
    file = hdf5.read_layout(entry.path)
    return complete(file, entry.mpp, size, mpp).recipe if len(file.corners) else None


def encoder_beside(path: Path) -> Path | None:
    """The copy that `emmil embed` made of an encoder that cannot be downloaded."""
    if not is_embedded(path):
        return None
    folder = path.absolute().parents[: read_origin(path).depth + 1][-1] / ENCODER_FOLDER
    return folder if folder.is_dir() and not any(p.is_symlink() for p in folder.iterdir()) else None


def read_stored(
    path: Path, identity: str, mpp: float | None, wanted: Recipe, sample: int | None
) -> Embeddings:
    """The embeddings of a training sample of about that size, or of the whole slide."""
    if is_foreign(path):
        imported = complete(hdf5.read_layout(path), mpp, wanted.patch_size, wanted.mpp[0])
        if len(imported.file.corners):
            _require_recipe(path, imported.recipe, wanted)
        return imported.embeddings(identity, sample)
    _require_recipe(path, read_origin(path).recipe, wanted)
    whole = read_embedded(path)
    if whole.header.slide_id != identity:
        raise SlideError(f"{path} was replaced while it was in use. Repeat the command.")
    if sample is None:
        return whole
    # As from the slide, where the sample is drawn before blur shows.
    found = np.argwhere(np.isin(whole.quality, (Quality.TISSUE, Quality.BLUR)))
    drawn = np.zeros(whole.quality.shape, bool)
    drawn[*found[sample_cells(found, sample)].T] = True
    return whole.only(np.flatnonzero(drawn[*whole.cells.T])).compact()


def require_same_scale(path: Path, given: float | None, embedded_at: Spacing) -> None:
    if given and not np.allclose(given, embedded_at, _SAME_SCALE):
        raise SlideError(
            f"{path} was embedded at {embedded_at.x:g} µm/px, and the table says {given:g}. Correct the "
            "table, or embed it again with --table."
        )


def _require_recipe(path: Path, made: Recipe, wanted: Recipe) -> None:
    if differences := made.differences(wanted):
        raise SlideError(f"{path} was made unlike the run's features ({differences}). Make it again alike.")


def _checksum_of(settings: Settings, made: Recipe) -> str:
    """Of the encoder that the user named, found without a download; empty for any other than `made`'s."""
    name = settings.encoder.replace("hf_hub:", "hf-hub:")
    if name in (made.encoder, made.encoder.partition(".")[0]):
        return made.checksum
    if made.encoder.startswith(IMPORTED) or not Path(name).expanduser().is_dir():
        return ""
    from napari_emmil.nets.device import choose_device
    from napari_emmil.nets.encoders.load import load_encoder

    return load_encoder(name, made.patch_size, choose_device("cpu")).checksum


def _as_embedded(entry: Entry) -> Entry:
    path = _embedded_path(entry.path)
    origin = read_origin(path)
    require_same_scale(path, entry.mpp, origin.spacing)
    return replace(entry, path=path, mpp=entry.mpp or origin.mpp)


def _embedded_path(slide: Path) -> Path:
    return slide.with_name(slide.name + SUFFIX)


def _probe_embedded(slide: Path) -> Probe:
    origin = read_origin(_embedded_path(slide))
    return Probe(origin.slide_id, origin.spacing, origin.scanner)


def _probe_foreign(path: Path) -> Probe:
    file = hdf5.read_layout(path)
    return Probe(slide_id(path), None, file.program)
