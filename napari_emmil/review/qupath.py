"""Annotations that QuPath exported as GeoJSON, and the marks that they become."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.geometry import shape
from shapely.geometry.base import BaseGeometry

from napari_emmil.errors import StoreError
from napari_emmil.slides.geometry import Box
from napari_emmil.study.reviews import Kind, Note
from napari_emmil.text import text_key, tidy

LARGEST_FILE_MB = 200
MOST_REGIONS = 20_000
_AREAS = ("Polygon", "MultiPolygon", "GeometryCollection")
_REMEDY = (
    "In QuPath, select the annotations and choose File > Export objects as GeoJSON, without compression."
)
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)

Meaning = tuple[Kind, str]
"""A mark's kind, and the class that it is about."""


@dataclass(frozen=True)
class Annotations:
    regions: tuple[tuple[str, BaseGeometry], ...]
    """Classification ("" for none) and shape in level-0 pixels. Largest first, so that nested ones win."""
    skipped: int
    """Detections, tiles, points and lines."""

    def notes(self, slide_id: str, meanings: Mapping[str, Meaning]) -> list[Note]:
        """Marks for the regions whose classification has a meaning."""
        return [Note(slide_id, *meanings[name], area) for name, area in self.regions if name in meanings]


def read_annotations(path: Path, bounds: Box) -> Annotations:
    """`bounds` is the slide's scanned area, from whose corner QuPath counts."""
    try:
        if path.stat().st_size > LARGEST_FILE_MB * 1e6:
            raise StoreError(f"{path} is larger than {LARGEST_FILE_MB} MB. {_REMEDY}")
        document = json.loads(path.read_bytes())
        objects = document if isinstance(document, list) else document.get("features", [document])
        found = [region for each in objects if (region := _region(each))]
    except OSError as error:
        raise StoreError(f"{path} cannot be read: {error.strerror}. Choose the file again.") from error
    except (*_MALFORMED, shapely.errors.ShapelyError) as error:
        raise StoreError(f"{path} is damaged or is not GeoJSON ({str(error)[:100]}). {_REMEDY}") from error
    if not found:
        raise StoreError(f"{path} holds no annotation that has an area. {_REMEDY}")
    if len(found) > MOST_REGIONS:
        raise StoreError(
            f"{path} holds {len(found):,} annotations; the limit is {MOST_REGIONS:,}. Merge some."
        )
    scanned = shapely.box(0, 0, bounds.width, bounds.height)
    if outside := sum(not scanned.intersects(area) for _, area in found):
        raise StoreError(
            f"{outside:,} of the {len(found):,} annotations in {path} lie outside this slide. "
            "Open the slide that they were drawn on, and import them there."
        )
    found.sort(key=lambda region: -region[1].area)
    moved = ((name, shapely.transform(area, lambda xy: np.add(xy, bounds[:2]))) for name, area in found)
    return Annotations(tuple(moved), len(objects) - len(found))


def usual_meaning(name: str, classes: Sequence[str], about: str | None) -> Meaning | None:
    """What a classification plainly means. Any other might be a misspelt class, so the user must say."""
    key = text_key(name)
    for known in classes:
        if text_key(known) == key:
            return Kind.CLASS, known
    if key in ("ignore*", "artefact", "artifact"):
        return Kind.ARTEFACT, ""
    if key == "region*":
        return Kind.OUTLINE, ""
    if about and key in (Kind.DISCRIMINATIVE, Kind.NOT_DISCRIMINATIVE):
        return Kind(key), about
    return None


def valid_area(outline: BaseGeometry) -> BaseGeometry:
    """The area that an outline encloses, even if it crosses itself. It may be empty."""
    parts = shapely.get_parts(shapely.get_parts(shapely.make_valid(outline, method="structure")))
    return shapely.union_all([part for part in parts if part.area > 0])


def _region(feature: Any) -> tuple[str, BaseGeometry] | None:
    properties = feature.get("properties") or {}
    geometry = feature["geometry"] if feature["type"] == "Feature" else feature
    older_kind = (
        "detection" if str(feature.get("id")).startswith(("PathDet", "PathCell", "PathTile")) else None
    )
    kind = properties.get("objectType") or properties.get("object_type") or older_kind or "annotation"
    if kind != "annotation" or geometry is None or geometry["type"] not in _AREAS:
        return None
    with np.errstate(invalid="ignore"):
        outline = shapely.force_2d(shape(geometry))
    if not (np.abs(shapely.get_coordinates(outline)) < 1e9).all():
        raise ValueError("a coordinate is not a pixel position")
    area = valid_area(outline)
    return None if area.is_empty else (_classification(properties.get("classification") or ""), area)


def _classification(value: Any) -> str:
    if not isinstance(value, str):
        value = value.get("name") or ": ".join(value.get("names", ()))
    return tidy(value.encode().decode())  # fails here, rather than when saved, on half a surrogate pair
