"""The scale and the kind of light that a TIFF states, in each of its dialects."""

import re
from typing import Any

import tifffile

from napari_emmil.slides.formats.source import UM_PER_INCH
from napari_emmil.slides.formats.tiff_layout import Stack, other_images
from napari_emmil.slides.geometry import Spacing

_UM_PER_UNIT = {
    **dict.fromkeys(("µm", "μm", "\\u00b5m", "um", "micron", "microns", "micrometer"), 1.0),
    **{"pm": 1e-6, "nm": 1e-3, "mm": 1e3, "millimeter": 1e3, "cm": 1e4, "centimeter": 1e4, "m": 1e6},
    **dict.fromkeys(("in", "inch"), UM_PER_INCH),
}
_SCENE_COARSENESS = 4.5  # a 10X region beside a 40X one; an overview of the glass is far coarser
_LEAST_SCENE_SHARE = 1 / 64
_APERIO_MPP = re.compile(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+)\s*(?:\||$)")


def dialect(tiff: tifffile.TiffFile) -> str:
    return "aperio" if tiff.is_svs else "ome-tiff" if tiff.is_ome else "generic-tiff"


def stated_spacing(tiff: tifffile.TiffFile, base: Stack) -> Spacing | None:
    """None if the scale is missing or malformed, which leaves the slide viewable."""
    try:
        if tiff.is_svs and (match := _APERIO_MPP.search(base.key.description)):
            return Spacing(*[float(match[1].replace(",", "."))] * 2)
        if "PhysicalSizeX" in (pixels := _ome_pixels(tiff, base)):
            return Spacing(*(_ome_size(pixels, axis) for axis in "XY"))
        unit = (tiff.imagej_metadata or {}).get("unit") or tifffile.RESUNIT(base.key.resolutionunit).name
        return Spacing(*(_UM_PER_UNIT[unit.lower()] / per_unit for per_unit in base.key.resolution))
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return None


def count_scenes(tiff: tifffile.TiffFile, base: Stack) -> int:
    """How many scanned regions the file holds. Its other images are reductions or pictures of the glass."""
    return 1 + sum(_is_scene(tiff, other, base) for other in other_images(tiff, base))


def _is_scene(tiff: tifffile.TiffFile, other: Stack, base: Stack) -> bool:
    spacing, base_spacing = stated_spacing(tiff, other), stated_spacing(tiff, base)
    across, down = (part / whole for part, whole in zip(other.size, base.size, strict=True))
    is_smaller_copy = across < 0.9 and abs(across * base.size[1] - other.size[1]) <= 2
    if spacing and base_spacing and base_spacing.x > 0:
        coarseness = spacing.x / base_spacing.x
        return coarseness <= _SCENE_COARSENESS and not (is_smaller_copy and coarseness > 1.1)
    return base_spacing is None and not is_smaller_copy and across * down >= _LEAST_SCENE_SHARE


def states_fluorescence(tiff: tifffile.TiffFile, base: Stack) -> bool:
    return any(
        "Fluor" in channel
        or "fluorescence" in f"{channel.get('IlluminationType')} {channel.get('ContrastMethod')}".lower()
        for channel in _listed(_ome_pixels(tiff, base).get("Channel"))
    )


def _ome_pixels(tiff: tifffile.TiffFile, base: Stack) -> dict[str, Any]:
    if not tiff.ome_metadata or tiff.series[0].kind != "ome":
        return {}
    return dict(_listed(tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"])[base.image]["Pixels"])


def _ome_size(pixels: dict[str, Any], axis: str) -> float:
    return float(pixels[f"PhysicalSize{axis}"]) * _UM_PER_UNIT[pixels.get(f"PhysicalSize{axis}Unit", "µm")]


def _listed(element: Any) -> list[Any]:
    return [item for item in (element if isinstance(element, list) else [element]) if item]
