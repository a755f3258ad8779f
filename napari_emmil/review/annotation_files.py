"""The outlines in QuPath's GeoJSON, and in the XML of ASAP and ImageScope."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
import shapely
from shapely.geometry import shape
from shapely.geometry.base import BaseGeometry

from napari_emmil.text import text_key, tidy

Region = tuple[str, BaseGeometry]
"""An annotation's class ("" for none) and its area, which is empty for a point, a line or a detection."""

_NO_AREA = shapely.Polygon()
_GEOJSON_AREAS = ("Polygon", "MultiPolygon", "GeometryCollection")
_ASAP_AREAS = ("polygon", "spline", "rectangle")
_PEN, _RECTANGLE, _ELLIPSE = "0", "1", "2"  # ImageScope's other types are arrows, rulers and counters


def geojson_regions(data: bytes) -> list[Region]:
    document = json.loads(data)
    objects = document if isinstance(document, list) else document.get("features", [document])
    return [_qupath_region(each) for each in objects]


def xml_regions(data: bytes) -> list[Region]:
    root = ElementTree.fromstring(data)
    if root.tag == "ASAP_Annotations":
        return _asap_regions(root)
    if root.tag == "Annotations":
        return [region for layer in root.iterfind("Annotation") for region in _imagescope_regions(layer)]
    raise ValueError(f"it starts with <{root.tag}>")


def valid_area(outline: BaseGeometry) -> BaseGeometry:
    """The area that an outline encloses, even if it crosses itself. It may be empty."""
    parts = shapely.get_parts(shapely.get_parts(shapely.make_valid(outline, method="structure")))
    return shapely.union_all([part for part in parts if part.area > 0])


def _qupath_region(feature: Any) -> Region:
    properties = feature.get("properties") or {}
    geometry = feature["geometry"] if feature["type"] == "Feature" else feature
    older_kind = (
        "detection" if str(feature.get("id")).startswith(("PathDet", "PathCell", "PathTile")) else None
    )
    kind = properties.get("objectType") or properties.get("object_type") or older_kind or "annotation"
    if kind != "annotation" or geometry is None or geometry["type"] not in _GEOJSON_AREAS:
        return "", _NO_AREA
    with np.errstate(invalid="ignore"):
        outline = shapely.force_2d(shape(geometry))
    _require_pixels(shapely.get_coordinates(outline))
    name = properties.get("classification") or ""
    if not isinstance(name, str):
        name = name.get("name") or ": ".join(name.get("names", ()))
    # Half a surrogate pair fails here, rather than when saved.
    return tidy(name.encode().decode()), valid_area(outline)


def _asap_regions(root: Element) -> list[Region]:
    regions = []
    for annotation in root.iterfind("Annotations/Annotation"):
        points = sorted(annotation.iter("Coordinate"), key=lambda point: int(point.get("Order", 0)))
        kind, group = annotation.get("Type", "polygon").lower(), tidy(annotation.get("PartOfGroup", ""))
        area = _area(points, boxed=kind == "rectangle") if kind in _ASAP_AREAS else _NO_AREA
        regions.append(("" if group == "None" else group, area))
    groups = {name for name, _ in regions}
    # CAMELYON16 outlines tumour in _0 and _1, and the normal tissue inside it in _2.
    cut = {name for name in groups if text_key(name) in ("exclusion", "exclusions")}
    cut |= {"_2"} if groups <= {"_0", "_1", "_2"} else set()
    if cut >= groups:
        return regions
    holes = [area for name, area in regions if name in cut]
    return [(name, _without(area, holes)) for name, area in regions if name not in cut]


def _imagescope_regions(layer: Element) -> Iterator[Region]:
    drawn = [(region, _imagescope_area(region)) for region in layer.iterfind("Regions/Region")]
    holes = [area for region, area in drawn if region.get("NegativeROA") == "1"]
    title = tidy(layer.get("Name", ""))
    named = ("" if re.fullmatch(r"Layer \d+", title) else title) or _imagescope_attribute(layer)
    for region, area in drawn:
        if region.get("NegativeROA") != "1":
            text = tidy(region.get("Text", "")) or _imagescope_attribute(region)
            is_remark = text_key(text) == text_key(named) or (named and text.isdigit())
            name = ": ".join(filter(None, [named, "" if is_remark else text]))
            yield name or title or f"Layer {layer.get('Id', '')}".strip(), _without(area, holes)


def _imagescope_attribute(owner: Element) -> str:
    """People type a class as an attribute's value, or over its heading."""
    for attribute in owner.iterfind("Attributes/Attribute"):
        value, heading = tidy(attribute.get("Value", "")), tidy(attribute.get("Name", ""))
        if value or (heading not in ("", "Description") and not heading.isdigit()):
            return value or heading
    return ""


def _imagescope_area(region: Element) -> BaseGeometry:
    kind, points = region.get("Type", _PEN), list(region.iter("Vertex"))
    if kind not in (_PEN, _RECTANGLE, _ELLIPSE):
        return _NO_AREA
    area = _area(points, boxed=kind != _PEN)
    if kind != _ELLIPSE or len(points) != 2 or area.is_empty:
        return area
    start, stop = np.reshape(area.bounds, (2, 2))
    return shapely.transform(shapely.Point(0.5, 0.5).buffer(0.5), lambda xy: start + xy * (stop - start))


def _area(points: Sequence[Element], *, boxed: bool) -> BaseGeometry:
    """With `boxed`, two points are opposite corners. Both programs may write a decimal comma."""
    xy = np.array([[float(point.attrib[axis].replace(",", ".")) for axis in "XY"] for point in points])
    _require_pixels(xy)
    if boxed and len(xy) == 2:
        return valid_area(shapely.box(*xy.ravel()))
    return valid_area(shapely.Polygon(xy)) if len(xy) > 2 else _NO_AREA


def _without(area: BaseGeometry, holes: Sequence[BaseGeometry]) -> BaseGeometry:
    """An island inside a hole stays."""
    inside = [hole for hole in holes if hole.intersects(area) and not hole.covers(area)]
    return valid_area(area.difference(shapely.union_all(inside))) if inside else area


def _require_pixels(coordinates: Any) -> None:
    if not (np.abs(coordinates) < 1e9).all():
        raise ValueError("a coordinate is not a pixel position")
