"""Leaving out the tissue that a run's rules match, and saying what difference that made."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from napari_emmil.arrays import Arrays, Floats, Ints, Mask
from napari_emmil.features.embeddings import Embeddings
from napari_emmil.mil.look_alikes import Pool
from napari_emmil.model.record import Model
from napari_emmil.model.result import SlideResult
from napari_emmil.slides.geometry import COARSE_SPAN, PatchGeometry
from napari_emmil.slides.tissue.quality import Quality


def rule_key(index: int, member: int | None) -> str:
    """In the weights: the detectors of one of `Model.rules`, of a fold member or of all the patients."""
    return f"rules/{index}/{'all' if member is None else member}"


def detectors_of(model: Model, weights: Arrays, member: int | None) -> dict[str, Floats]:
    """By the wording of their marks."""
    keys = {wording: rule_key(index, member) for index, wording in enumerate(model.rules)}
    return {wording: weights[key] for wording, key in keys.items() if key in weights}


def clean_context(cells: Ints, ruled_out: Ints, geometry: PatchGeometry) -> Ints:
    """For each cell, itself, or the nearest whose coarse patch shows least of the cells `ruled_out`."""
    stand_ins = np.arange(len(cells))
    if len(geometry.mpp) == 1 or not len(ruled_out):
        return stand_ins
    margin = max(0, math.ceil((geometry.mpp[1] / geometry.mpp[0] - COARSE_SPAN) / 2 - 0.05))
    seen = np.zeros(np.maximum(cells.max(axis=0), ruled_out.max(axis=0)) + 1, np.int32)
    seen[*ruled_out.T] = 1
    for axis in (0, 1):  # the window that starts `margin` before a group's first cell
        window = np.r_[np.zeros(COARSE_SPAN - 1), np.ones(2 * margin + COARSE_SPAN)]
        seen = ndimage.correlate1d(seen, window, axis, mode="constant")
    counts = seen[*(cells - cells % COARSE_SPAN).T]
    clean = counts == counts.min()
    stand_ins[~clean] = np.flatnonzero(clean)[KDTree(cells[clean]).query(cells[~clean])[1]]
    return stand_ins


def without(embeddings: Embeddings, ruled: Mask, geometry: PatchGeometry) -> Embeddings:
    """With no trace of those cells at either scale."""
    quality = embeddings.quality.copy()
    quality[*embeddings.cells[ruled].T] = Quality.RULED_OUT
    kept = embeddings.within(quality)
    unwanted = np.argwhere(np.isin(quality, (Quality.RULED_OUT, Quality.ARTEFACT)))
    context = clean_context(kept.cells, unwanted, geometry)
    return replace(kept, index=(kept.index[0], *(index[context] for index in kept.index[1:])))


def ruled_result(
    model: Model,
    detectors: Mapping[str, Floats],
    embeddings: Embeddings,
    judge: Callable[[Embeddings], SlideResult],
) -> SlideResult:
    """The slide is judged with and without the look-alikes, so that a rule hides nothing in silence."""
    whole = judge(embeddings)
    if not detectors:
        return whole
    pool = Pool.of([whole.cells], [whole.descriptors], [0])
    matches = {wording: pool.matches(own) for wording, own in detectors.items()}
    ruled = np.any(list(matches.values()), axis=0)
    if not ruled.any():
        return whole
    like = " or ".join(f"'{wording}'" for wording, own in matches.items() if own.any())
    if ruled.all():
        doubt = f"All of its tissue looks like tissue marked {like}, so none was ruled out."
        return _with_words(whole, "", [(doubt, True)])
    result = replace(
        judge(without(embeddings, ruled, model.geometry)),
        ruled_cells=whole.cells[ruled],
        ruled_probabilities=whole.probabilities[ruled],
        ruled_descriptors=whole.descriptors[ruled],
    )
    note = f"Ruled out {ruled.sum():,} of {len(ruled):,} locations, as they look like tissue marked {like}."
    return _with_words(result, note, list(_differences(model, whole, result, ruled)))


def _differences(
    model: Model, whole: SlideResult, result: SlideResult, ruled: Mask
) -> Iterator[tuple[str, bool]]:
    """In sentences, each with whether a disease may have been hidden."""
    was, now = whole.answer.prediction, result.answer.prediction
    if was != now:
        yield f"With the ruled-out tissue, the answer would be {was}.", was != model.background
    if whole.focus_numbers is None:
        return
    lost = 0
    for number, focus in enumerate(whole.summary.foci):
        own = whole.focus_numbers == number
        stands = result.focus_numbers is not None and (result.focus_numbers[own[~ruled]] >= 0).any()
        lost += bool(ruled[own].any() and not (stands and result.summary.foci[0].label == focus.label))
    if lost:
        name = whole.summary.foci[0].label
        yield f"A rule removed {lost} {'focus' if lost == 1 else 'foci'} resembling {name}.", name != now


def _with_words(result: SlideResult, note: str, sentences: list[tuple[str, bool]]) -> SlideResult:
    summary = result.summary
    doubts = (*summary.answer.doubts, *(text for text, is_grave in sentences if is_grave))
    notes = (summary.note, note, *(text for text, is_grave in sentences if not is_grave))
    answer = summary.answer.model_copy(update={"doubts": doubts})
    return replace(
        result, summary=summary.model_copy(update={"answer": answer, "note": " ".join(filter(None, notes))})
    )
