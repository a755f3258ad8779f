"""The scale and the kind of light that a TIFF states, in each of its dialects."""

import re
from contextlib import suppress
from functools import cached_property
from typing import Any

import tifffile

from napari_emmil.slides.formats.source import UM_PER_INCH, if_credible
from napari_emmil.slides.formats.tiff.layout import Stack
from napari_emmil.slides.geometry import Spacing

_UM_PER_UNIT = {
    **dict.fromkeys(("µm", "μm", "\\u00b5m", "um", "micron", "microns", "micrometer"), 1.0),
    **{"pm": 1e-6, "nm": 1e-3, "mm": 1e3, "millimeter": 1e3, "cm": 1e4, "centimeter": 1e4, "m": 1e6},
    **dict.fromkeys(("in", "inch"), UM_PER_INCH),
}
_DESCRIBED_MPP = re.compile(r"(?:^|[|;\s])MPP\s*=\s*(\d*[.,]?\d+(?:e-?\d+)?)\s*(?:[|;\r\n]|$)", re.IGNORECASE)
_BRIGHTFIELD = re.compile(r"bright\W?field|transmitted", re.IGNORECASE)


class Metadata:
    def __init__(self, tiff: tifffile.TiffFile) -> None:
        self._tiff = tiff
        self.dialect = (
            "aperio"
            if tiff.is_svs
            else "ome-tiff"
            if tiff.is_ome
            else "leica"
            if tiff.is_scn
            else "generic-tiff"
        )

    def spacing(self, stack: Stack) -> Spacing | None:
        """None if the scale is missing or malformed, which leaves the slide viewable."""
        match = (
            None
            if self._tiff.is_ome and not self._tiff.is_svs
            else _DESCRIBED_MPP.search(stack.key.description)
        )
        described = Spacing(*[float(match[1].replace(",", "."))] * 2) if match else None
        if described and self._tiff.is_svs:
            return described
        with suppress(ArithmeticError, LookupError, TypeError, ValueError):
            stated = self._in_xml(stack) or self._in_tags(stack)
            if if_credible(stated) or not described:
                return stated
        return described

    def states_brightfield(self, stack: Stack) -> bool:
        """Bio-Formats copies a Zeiss channel's "TL Brightfield" into the name of its dye."""
        keys = ("Name", "Fluor", "IlluminationType", "ContrastMethod")
        texts = [" ".join(str(channel.get(key)) for key in keys) for channel in self._channels(stack)]
        return bool(texts) and all(map(_BRIGHTFIELD.search, texts))

    def states_fluorescence(self, stack: Stack) -> bool:
        return not self.states_brightfield(stack) and any(
            ("Fluor" in channel and stack.key.samplesperpixel == 1)
            or "fluorescence" in f"{channel.get('IlluminationType')} {channel.get('ContrastMethod')}".lower()
            for channel in self._channels(stack)
        )

    def _in_xml(self, stack: Stack) -> Spacing | None:
        if stack.is_sublevel:  # the XML speaks of the full resolution
            return None
        if "PhysicalSizeX" in (pixels := self._ome_pixels(stack)):
            return Spacing(*(_ome_size(pixels, axis) for axis in "XY"))
        if self._tiff.is_scn:
            images = tifffile.xml2dict(self._tiff.pages.first.description)["scn"]["collection"]["image"]
            nanometres = _listed(images)[stack.image]["view"]
            return Spacing(
                nanometres["sizeX"] / stack.size[0] / 1000, nanometres["sizeY"] / stack.size[1] / 1000
            )
        return None

    def _in_tags(self, stack: Stack) -> Spacing:
        key = stack.key
        unit = (self._tiff.imagej_metadata or {}).get("unit") or tifffile.RESUNIT(key.resolutionunit).name
        return Spacing(*(_UM_PER_UNIT[unit.lower()] / per_unit for per_unit in key.resolution))

    def _channels(self, stack: Stack) -> list[dict[str, Any]]:
        return _listed(self._ome_pixels(stack).get("Channel"))

    def _ome_pixels(self, stack: Stack) -> dict[str, Any]:
        return dict(self._ome_images[stack.image]["Pixels"]) if self._ome_images else {}

    @cached_property
    def _ome_images(self) -> list[Any]:
        tiff = self._tiff
        if not tiff.ome_metadata or tiff.is_svs or tiff.series[0].kind != "ome":
            return []
        return _listed(tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"])


def _ome_size(pixels: dict[str, Any], axis: str) -> float:
    return float(pixels[f"PhysicalSize{axis}"]) * _UM_PER_UNIT[pixels.get(f"PhysicalSize{axis}Unit", "µm")]


def _listed(element: Any) -> list[Any]:
    return [item for item in (element if isinstance(element, list) else [element]) if item]
