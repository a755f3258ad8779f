"""A cohort of stored features: whether all were made alike, and which settings follow from that."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_emmil.cohort.cohort import Cohort, Fault, Problem, in_row_order
from napari_emmil.errors import EmmilError, SlideError
from napari_emmil.features.foreign_files import twin_of
from napari_emmil.features.recipe import IMPORTED, UNPLACED, Recipe
from napari_emmil.features.sources.choose import source_of
from napari_emmil.features.sources.source import SAME_SCALE
from napari_emmil.nets.encoders.known import encoder_note
from napari_emmil.settings import Settings, take_options
from napari_emmil.study.study import Study


def has_pixels(cohort: Cohort) -> bool:
    return not cohort.entries or source_of(cohort.entries[0].path).has_pixels


def with_recipes_checked(cohort: Cohort, settings: Settings, study: Study) -> Cohort:
    """Add to a cohort's problems every file that was not made like the rest, or not as the user says."""
    if has_pixels(cohort):
        notes = [Problem("note", None, note)] if (note := encoder_note(settings)) else []
        return replace(cohort, problems=in_row_order([*cohort.problems, *notes])) if notes else cohort
    entries, problems, recipes = [], list(cohort.problems), {}
    for entry in cohort.entries:
        source = source_of(entry.path)
        try:
            entry = source.resolve(entry, study)
            if recipe := source.recipe(entry, settings):
                recipes[entry] = recipe
        except SlideError as error:
            problems.append(
                Problem(
                    "error",
                    entry.row,
                    str(error),
                    Fault("files cannot be used", entry.name, str(error).replace(str(entry.path), "")),
                )
            )
        entries.append(entry)
    for usual, _ in Counter(recipes.values()).most_common(1):
        for entry, recipe in recipes.items():
            if differences := recipe.differences(usual):
                message = f"{entry.name} was made unlike most others ({differences}). Make all alike."
                fault = Fault("files are unlike the rest", entry.name, differences)
                problems.append(Problem("error", entry.row, message, fault))
        if set(recipes.values()) == {usual}:
            problems.append(Problem("note", None, usual.description + _about_twins(cohort, usual)))
    return replace(cohort, entries=tuple(entries), problems=in_row_order(problems))


def _about_twins(cohort: Cohort, recipe: Recipe) -> str:
    if recipe.encoder.startswith(UNPLACED) and twin_of(cohort.entries[0].path):
        return " The .h5 twins have the coordinates: to use them, give --patch-size and --mpp."
    return ""


def settings_for(cohort: Cohort, settings: Settings) -> Settings:
    """With the geometry and encoder of the cohort's features. An option that contradicts them is refused."""
    if has_pixels(cohort):
        return settings
    path = cohort.entries[0].path
    cohort.require_valid()
    if settings.preset == "paper":
        raise EmmilError(f"--preset paper learns from pixels, and {path.parent} holds features. Give slides.")
    made = recipe_of(cohort, settings)
    given = settings.model_dump(include={"encoder", "patch_size", "mpp", "keep"}, exclude_unset=True)
    if made.encoder.startswith(UNPLACED):  # no patch has a size, a scale or a neighbour
        given = {name: value for name, value in given.items() if name == "encoder"}
        settings = settings.model_copy(update={"sigma": 0.0})
    if "encoder" in given:
        given["checksum"] = _checksum_of(settings, made)
    if "mpp" in given and np.shape(settings.mpp) == np.shape(made.mpp):
        given["mpp"] = made.mpp if np.allclose(settings.mpp, made.mpp, SAME_SCALE) else settings.mpp
    if differences := made.differences(made.model_copy(update=given)):
        raise EmmilError(
            f"The features in {path.parent} were made with {differences}. Leave the option out, or make "
            "them again with it."
        )
    return take_options(Settings, settings.model_dump() | made.model_dump(exclude={"checksum"}))


def recipe_of(cohort: Cohort, settings: Settings) -> Recipe:
    """Of a valid cohort of stored features."""
    for entry in cohort.entries:
        if recipe := source_of(entry.path).recipe(entry, settings):
            return recipe
    raise EmmilError(f"No file in {cohort.entries[0].path.parent} holds a patch. Extract them again.")


def _checksum_of(settings: Settings, made: Recipe) -> str:
    """Of the encoder that the user named, found without a download; empty for any other than `made`'s."""
    name = settings.encoder.replace("hf_hub:", "hf-hub:")
    if name in (made.encoder, re.sub(r"\.[^:]*", "", made.encoder)):  # or without timm's tag
        return made.checksum
    if made.encoder.startswith(IMPORTED) or not Path(name).expanduser().is_dir():
        return ""
    from napari_emmil.nets.device import choose_device
    from napari_emmil.nets.encoders.load import OtherVersionError, load_encoder

    try:
        return load_encoder(name, made.patch_size, choose_device("cpu"), checksum=made.checksum).checksum
    except OtherVersionError:
        return ""
