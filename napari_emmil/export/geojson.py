"""A result as QuPath annotations: merged regions, each with its measurements."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_emmil.arrays import Floats, Ints, Mask
from napari_emmil.export.areas import has_scale
from napari_emmil.export.drawing.colours import MARK_COLOURS, class_colours, rgb
from napari_emmil.export.foci import focus_name
from napari_emmil.export.maps import Maps
from napari_emmil.export.regions import merge_cells
from napari_emmil.model.detail import merged
from napari_emmil.model.record import Model
from napari_emmil.model.result import SlideResult
from napari_emmil.model.run import Run
from napari_emmil.store.files import write_bytes
from napari_emmil.study.marks import Marks

_COLON_LOOKALIKE = "\u2236"  # QuPath would read a real colon as "class: subclass"
_DISCRIMINATIVE, _SLIDE_THRESHOLD_ONLY, _FOCUS = "#000000", "#999999", "#00e5ff"


def write_geojson(
    path: Path, run: Run, result: SlideResult, maps: Maps | None = None, marks: Marks | None = None
) -> None:
    """The regions of the most likely class, the discriminative ones, the foci, and the drawn regions."""
    model, maps = run.model, maps or Maps.of(run, result)
    measured = has_scale(model, result)
    features = list(_class_features(model, result, maps, measured))
    if maps.label != model.background_index:
        name, kept = model.classes[maps.label], maps.discriminative
        kinds = [
            (f"Kept for {name} by the slide threshold only", _SLIDE_THRESHOLD_ONLY),
            (f"Discriminative for {name}", _DISCRIMINATIVE),
        ]
        passes = maps.passes_class_threshold[kept].astype(int)
        scores = _scores(model, result.probabilities[kept])
        features += _features(result, kept, passes, kinds, scores, measured)
    features += [*_foci(result, measured), *_drawn(result, marks or Marks(), measured)]
    text = '{"type":"FeatureCollection","features":[\n' + ",\n".join(features) + "\n]}\n"
    write_bytes(path, text.encode())


def _class_features(model: Model, result: SlideResult, maps: Maps, measured: bool) -> Iterator[str]:
    """In detail, or else in smoothed cells."""
    parts, probabilities, likeliest = 1, result.probabilities, maps.smoothed.argmax(axis=1)
    if result.detail:
        parts = result.detail.parts_that_fit(result.grid)
        probabilities = merged(result.detail.probabilities, parts).reshape(-1, len(model.patch_classes))
        likeliest = probabilities.argmax(axis=1).astype(np.int32)
        cells = result.cells[:, None] * parts + np.argwhere(np.ones((parts, parts))).astype(np.int32)
        summary = result.summary.model_copy(update={"grid": result.grid.divided(parts)})
        result = replace(result, summary=summary, cells=cells.reshape(-1, 2))
    kinds, everything = list(class_colours(model.patch_classes).items()), np.ones(len(likeliest), bool)
    return _features(result, everything, likeliest, kinds, _scores(model, probabilities), measured, parts)


def _scores(model: Model, probabilities: Floats) -> dict[str, Floats]:
    columns = zip(model.patch_classes, probabilities.T, strict=True)
    return {f"Mean probability of {name}": column for name, column in columns}


def _drawn(result: SlideResult, marks: Marks, measured: bool) -> Iterator[str]:
    """In classes of their own, so that nobody takes a reviewer's region for the model's."""
    for mark in marks.marks:
        shape = shapely.transform(mark.shape, lambda corners: corners - result.summary.bounds_origin)
        area = {"Area mm²": round(shapely.area(shape) * np.prod(result.grid.spacing) / 1e6, 6)}
        name = f"Drawn as {mark.wording}"
        yield _feature(
            shapely.to_geojson(shape), _style(name, name, MARK_COLOURS[mark.kind]), area if measured else {}
        )


def _features(
    result: SlideResult,
    chosen: Mask,
    kind_of_cell: Ints,
    kinds: Sequence[tuple[str, str]],
    scores: Mapping[str, Floats],
    measured: bool,
    parts: int = 1,
) -> Iterator[str]:
    """Each region as JSON text, the largest first. `kinds` are names and colours.

    The result's cells may be the parts of patches, that many along a side.
    """
    grid = result.grid
    polygons, region = _regions(result, chosen, kind_of_cell)
    outlines = shapely.to_geojson(polygons)
    sizes = np.bincount(region)
    kind_of_region = np.empty(len(sizes), int)
    kind_of_region[region] = kind_of_cell
    columns = {"Area mm²": sizes * grid.cell_mm2, "Patches": sizes / parts**2} | {
        heading: np.bincount(region, column) / sizes for heading, column in scores.items()
    }
    if not measured:
        del columns["Area mm²"]
    values = np.column_stack(list(columns.values())).round(6).tolist()
    styles = [_style(name, name, colour) for name, colour in kinds]
    for index in np.argsort(-sizes, kind="stable").tolist():
        measurements = dict(zip(columns, values[index], strict=True))
        yield _feature(outlines[index], styles[kind_of_region[index]], measurements)


def _foci(result: SlideResult, measured: bool) -> Iterator[str]:
    if (numbers := result.focus_numbers) is None:
        return
    polygons, region = _regions(result, numbers >= 0, numbers[numbers >= 0])
    for number, focus in enumerate(result.summary.foci):
        shape = shapely.union_all(polygons[np.unique(region[numbers[numbers >= 0] == number])])
        sizes = {"Area mm²": focus.area_mm2, "Longest diameter mm": focus.diameter_mm} if measured else {}
        measurements = sizes | {"Patches": focus.locations, "By chance": focus.chance}
        style = _style(f"Focus {focus_name(number)}", f"Focus of {focus.label}", _FOCUS)
        yield _feature(shapely.to_geojson(shape), style, {k: round(v, 6) for k, v in measurements.items()})


def _regions(result: SlideResult, chosen: Mask, kind_of_cell: Ints) -> tuple[NDArray[np.object_], Ints]:
    """As `merge_cells`, in QuPath's pixels."""
    polygons, region = merge_cells(result.cells[chosen], kind_of_cell)
    if result.boxes is None:
        cell_size = np.array([result.grid.cell_width, result.grid.cell_height])
        polygons = shapely.transform(polygons, lambda corners: np.rint(corners * cell_size))
    else:
        x, y, width, height = result.boxes[chosen].T
        squares = shapely.box(x, y, x + width, y + height)
        polygons[:] = [shapely.union_all(squares[region == index]) for index in range(len(polygons))]
    return shapely.transform(polygons, lambda corners: corners - result.summary.bounds_origin), region


def _style(name: str, kind: str, colour: str) -> dict[str, object]:
    classification = {"name": kind.replace(":", _COLON_LOOKALIKE), "color": rgb(colour)}
    return {"objectType": "annotation", "name": name, "classification": classification}


def _feature(outline: str, style: dict[str, object], measurements: Mapping[str, float]) -> str:
    properties = json.dumps(style | {"measurements": measurements})
    return f'{{"type":"Feature","geometry":{outline},"properties":{properties}}}'
