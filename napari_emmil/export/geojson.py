"""A result as QuPath annotations: merged regions, each with its measurements."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import shapely

from napari_emmil.arrays import Floats, Ints, Mask
from napari_emmil.export.areas import has_scale
from napari_emmil.export.colours import class_colours, rgb
from napari_emmil.export.maps import Maps
from napari_emmil.export.regions import merge_cells
from napari_emmil.model.result import SlideResult
from napari_emmil.model.run import Run
from napari_emmil.store.files import write_bytes

_COLON_LOOKALIKE = "\u2236"  # QuPath would read a real colon as "class: subclass"
_DISCRIMINATIVE, _SLIDE_THRESHOLD_ONLY = "#000000", "#999999"


def write_geojson(path: Path, run: Run, result: SlideResult, maps: Maps | None = None) -> None:
    """The regions of the most likely class after smoothing, then the discriminative regions."""
    model, maps = run.model, maps or Maps.of(run, result)
    scores = {
        f"Mean probability of {name}": column
        for name, column in zip(model.patch_classes, result.probabilities.T, strict=True)
    }
    measured = has_scale(model, result)
    likeliest = maps.smoothed.argmax(axis=1)
    kinds = list(class_colours(model.patch_classes).items())
    features = list(_features(result, np.ones(len(likeliest), bool), likeliest, kinds, scores, measured))
    if maps.label != model.background_index:
        name, kept = model.classes[maps.label], maps.discriminative
        kinds = [
            (f"Kept for {name} by the slide threshold only", _SLIDE_THRESHOLD_ONLY),
            (f"Discriminative for {name}", _DISCRIMINATIVE),
        ]
        passes = maps.passes_class_threshold[kept].astype(int)
        scores = {heading: column[kept] for heading, column in scores.items()}
        features += _features(result, kept, passes, kinds, scores, measured)
    text = '{"type":"FeatureCollection","features":[\n' + ",\n".join(features) + "\n]}\n"
    write_bytes(path, text.encode())


def _features(
    result: SlideResult,
    chosen: Mask,
    kind_of_cell: Ints,
    kinds: Sequence[tuple[str, str]],
    scores: Mapping[str, Floats],
    measured: bool,
) -> Iterator[str]:
    """Each region as JSON text, the largest first. `kinds` are names and colours."""
    grid, origin = result.grid, result.summary.bounds_origin
    polygons, region = merge_cells(result.cells[chosen], kind_of_cell)
    if result.boxes is None:
        cell_size = np.array([grid.cell_width, grid.cell_height])
        polygons = shapely.transform(polygons, lambda corners: np.rint(corners * cell_size))
    else:
        x, y, width, height = result.boxes[chosen].T
        squares = shapely.box(x, y, x + width, y + height)
        polygons[:] = [shapely.union_all(squares[region == index]) for index in range(len(polygons))]
    outlines = shapely.to_geojson(shapely.transform(polygons, lambda corners: corners - origin))
    sizes = np.bincount(region)
    kind_of_region = np.empty(len(sizes), int)
    kind_of_region[region] = kind_of_cell
    columns = {"Area mm²": sizes * grid.cell_mm2, "Patches": sizes} | {
        heading: np.bincount(region, column) / sizes for heading, column in scores.items()
    }
    if not measured:
        del columns["Area mm²"]
    values = np.column_stack(list(columns.values())).round(6).tolist()
    styles = [
        {
            "objectType": "annotation",
            "name": name,
            "classification": {"name": name.replace(":", _COLON_LOOKALIKE), "color": rgb(colour)},
        }
        for name, colour in kinds
    ]
    for index in np.argsort(-sizes, kind="stable").tolist():
        measurements = dict(zip(columns, values[index], strict=True))
        properties = json.dumps(styles[kind_of_region[index]] | {"measurements": measurements})
        yield f'{{"type":"Feature","geometry":{outlines[index]},"properties":{properties}}}'
