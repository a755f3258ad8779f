"""Annotations drawn in QuPath, ASAP or ImageScope, and the marks that they become."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import ParseError

import numpy as np
import shapely

from napari_emmil.errors import StoreError
from napari_emmil.review.annotation_files import Region, geojson_regions, xml_regions
from napari_emmil.slides.geometry import Box
from napari_emmil.study.reviews import LEFT_OUT, Kind, Note
from napari_emmil.text import text_key

SUFFIXES = (".geojson", ".json", ".xml")
EXPORT_MEMBER = "napari-emmil marks"
"""The first member of the GeoJSON that a study exports."""
LARGEST_FILE_MB = 200
MOST_REGIONS = 20_000
_FROM_QUPATH = (
    "In QuPath, select the annotations and choose File > Export objects as GeoJSON, without compression."
)
_FROM_XML = "Save the annotations again as XML, in ASAP or ImageScope."
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError, ParseError)

Meaning = tuple[Kind, str]
"""A mark's kind, and the class that it is about."""

_OF_NO_CLASS: dict[str, Meaning] = {
    **dict.fromkeys(("artefact", "artifact", "ignore*"), (Kind.ARTEFACT, "")),
    **dict.fromkeys(("analyse here", "analyze here", "analyse only here", "region*"), (Kind.OUTLINE, "")),
    LEFT_OUT: (Kind.ARTEFACT, LEFT_OUT),
    "not artefact": (Kind.NOT_DISCRIMINATIVE, "artefact"),
}


class NoAnnotationsError(StoreError):
    """The file is sound, and outlines nothing, as that of a normal slide often does."""


@dataclass(frozen=True)
class Annotations:
    regions: tuple[Region, ...]
    """In level-0 pixels. Largest first, so that nested ones win; or in a study's own order."""
    skipped: int
    """Detections, tiles, points and lines."""

    def notes(self, slide_id: str, meanings: Mapping[str, Meaning]) -> list[Note]:
        """Marks for the regions whose class has a meaning."""
        return [Note(slide_id, *meanings[name], area) for name, area in self.regions if name in meanings]


def read_annotations(path: Path, bounds: Box) -> Annotations:
    """`bounds` is the slide's scanned area. Only QuPath counts from its corner."""
    is_xml = path.suffix.lower() == ".xml"
    form, remedy = ("the XML of ASAP or ImageScope", _FROM_XML) if is_xml else ("GeoJSON", _FROM_QUPATH)
    try:
        if path.stat().st_size > LARGEST_FILE_MB * 1e6:
            raise StoreError(f"{path} is larger than {LARGEST_FILE_MB} MB. {remedy}")
        objects = (xml_regions if is_xml else geojson_regions)(path.read_bytes())
    except OSError as error:
        raise StoreError(f"{path} cannot be read: {error.strerror}. Choose the file again.") from error
    except (*_MALFORMED, shapely.errors.ShapelyError) as error:
        raise StoreError(f"{path} is damaged or is not {form} ({str(error)[:100]}). {remedy}") from error
    origin = (0, 0) if is_xml else bounds[:2]
    found = [
        (name, shapely.transform(area, lambda xy: np.add(xy, origin)))
        for name, area in objects
        if not area.is_empty
    ]
    if not found:
        raise NoAnnotationsError(f"{path} holds no annotation that has an area. {remedy}")
    if len(found) > MOST_REGIONS:
        raise StoreError(
            f"{path} holds {len(found):,} annotations; the limit is {MOST_REGIONS:,}. Merge some."
        )
    scanned = shapely.box(bounds.x, bounds.y, bounds.x + bounds.width, bounds.y + bounds.height)
    if outside := sum(not scanned.intersects(area) for _, area in found):
        raise StoreError(
            f"{outside:,} of the {len(found):,} annotations in {path} lie outside this slide. "
            "Import them on the slide that they were drawn on."
        )
    if not is_exported(path):
        found.sort(key=lambda region: -region[1].area)
    return Annotations(tuple(found), len(objects) - len(found))


def usual_meaning(name: str, classes: Sequence[str], about: str | None = None) -> Meaning | None:
    """What an annotation's class plainly means. Any other might be a misspelt class, so the user must say.

    `about` is the class that "discriminative" speaks of. A subclass, as in `tumour: budding`, means what its
    parent does, unless it has a meaning of its own.
    """
    meanings = {f"not {text_key(known)}": (Kind.NOT_DISCRIMINATIVE, known) for known in classes}
    meanings |= _OF_NO_CLASS
    if about:
        meanings |= {kind: (kind, about) for kind in (Kind.DISCRIMINATIVE, Kind.NOT_DISCRIMINATIVE)}
    meanings |= {text_key(known): (Kind.CLASS, known) for known in classes}
    parent, *subclasses = (meanings.get(part) for part in text_key(name).split(": "))
    return meanings.get(text_key(name)) or (None if any(subclasses) else parent)


def annotation_class(mark: Note) -> str:
    """The class from which `usual_meaning` makes that mark again."""
    return "analyse here" if mark.kind is Kind.OUTLINE else mark.wording


def is_exported(path: Path) -> bool:
    with path.open("rb") as file:
        return EXPORT_MEMBER.encode() in file.read(64)
