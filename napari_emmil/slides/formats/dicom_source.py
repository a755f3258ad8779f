"""DICOM whole-slide images: focal planes, levels placed by their spacing, and any codec of imagecodecs."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import openslide
from pydicom import encaps, filereader, uid

from napari_emmil.arrays import Pixels
from napari_emmil.slides.formats.colour import looks_like_ycbcr, rgb_from_ycbcr
from napari_emmil.slides.formats.dicom import series_of
from napari_emmil.slides.formats.levels import (
    LEAST_DOWNSAMPLE,
    Step,
    reduced_level,
    step_by_size,
    step_by_spacing,
)
from napari_emmil.slides.formats.openslide_source import OpenSlideSource
from napari_emmil.slides.formats.source import (
    MAX_UNTILED_PIXELS,
    Header,
    Source,
    UnsupportedError,
    require_size,
    unlogged,
    unreadable_variant,
)
from napari_emmil.slides.formats.tile_codecs import JpegTiles, decodable, decode_jpeg2000
from napari_emmil.slides.geometry import Spacing

_PER_FRAME_GROUPS = 0x52009230
_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
_NATIVE = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
_OTHER_CODECS: dict[str, str] = {
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls_decode"),
    **dict.fromkeys((uid.JPEGLossless, uid.JPEGLosslessSV1), "jpeg8_decode"),
    **{f"1.2.840.10008.1.2.4.{number}": "jpegxl_decode" for number in (110, 111, 112)},
}
_SAME_PLACE_MM = 0.2
_SAMPLED_FRAMES = 8


@unlogged("pydicom")
def dicom_images(path: Path, plane: int) -> list[Source]:
    """The pyramids of the file's series."""
    files = series_of(path)
    readable = list(map(_read_header, files))
    instances = [_Instance(file, data) for file, data in zip(files, readable, strict=True) if _is_scan(data)]
    if not instances:
        if any(data.get("SOPClassUID") == uid.VLWholeSlideMicroscopyImageStorage for data in readable):
            raise UnsupportedError("its DICOM series holds only a label or a preview. Copy the rest of it")
        if not all("SeriesInstanceUID" in data for data in readable):
            raise ValueError("the header is cut short")
        raise UnsupportedError(
            "it is a DICOM file, but not a whole-slide image. Keep it apart from the slides"
        )
    images: list[list[_Level]] = []
    for instance in sorted(instances, key=lambda each: (-math.prod(each.size), each.z, each.first_frame)):
        if not any(_join(image, instance) for image in images) and not (images and instance.is_resampled):
            images.append([_Level((1, 1), [instance])])
    images.sort(key=lambda image: image[0].instances[0].order)
    sources = [DicomSource(image, plane) for image in images]
    if len(sources) == 1 and sources[0].suits_openslide:
        with suppress(openslide.OpenSlideError):
            return [OpenSlideSource(path, dict(zip(sources[0].sizes, sources[0].header.levels, strict=True)))]
    return [*sources]


def _read_header(path: Path) -> Any:
    with path.open("rb") as file:
        return filereader.read_partial(file, stop_when=lambda tag, *_: tag >= _PER_FRAME_GROUPS)


def _is_scan(data: Any) -> bool:
    return "TotalPixelMatrixRows" in data and "VOLUME" in data.get("ImageType", ())


def _first(data: Any, *names: str) -> Any:
    """Down through the first item of each sequence; an empty mapping where one is missing."""
    for name in names:
        data = (data.get(name) or [{}])[0]
    return data


class _Instance:
    """One file: the frames of some planes of one level."""

    def __init__(self, path: Path, data: Any) -> None:
        self._path, self._version = path.absolute(), _version(path.stat())
        self.size = int(data.TotalPixelMatrixColumns), int(data.TotalPixelMatrixRows)
        self.tile = int(data.Columns), int(data.Rows)
        require_size(*self.size)
        require_size(*self.tile, most_pixels=MAX_UNTILED_PIXELS)
        self._syntax, self._colours = data.file_meta.TransferSyntaxUID, data.PhotometricInterpretation
        if (data.SamplesPerPixel, data.BitsAllocated) != (3, 8):
            raise unreadable_variant("a greyscale or 16-bit DICOM slide")
        if self._syntax not in (*_JPEG, *_NATIVE, *uid.JPEG2000TransferSyntaxes, *_OTHER_CODECS):
            raise unreadable_variant("a DICOM slide with a rare compression")
        self._is_planar = data.get("PlanarConfiguration") == 1
        self.frames = int(data.get("NumberOfFrames") or 1)
        self.first_frame = int(data.get("ConcatenationFrameOffsetNumber") or 0)
        self.name = data.get("ConcatenationUID") or data.get("SOPInstanceUID")
        self.parts = int(data.get("InConcatenationTotalNumber") or 1)
        self.order = int(data.get("InstanceNumber") or 0), path
        self.stated_planes = int(data.get("TotalPixelMatrixFocalPlanes") or 1)
        self.is_sparse = data.get("DimensionOrganizationType") != "TILED_FULL" and self.size != self.tile
        self.is_resampled = "RESAMPLED" in data.ImageType
        self.pyramid = data.get("PyramidUID")
        self.icc_profile = _first(data, "OpticalPathSequence").get("ICCProfile")
        shared = _first(data, "SharedFunctionalGroupsSequence")
        millimetres = _first(shared, "PixelMeasuresSequence").get("PixelSpacing")
        self.spacing = Spacing(*(1000 * float(side) for side in millimetres[::-1])) if millimetres else None
        origin = _first(data, "TotalPixelMatrixOriginSequence")
        self.origin = [float(origin.get(f"{axis}OffsetInSlideCoordinateSystem") or 0) for axis in "XY"]
        height = "ZOffsetInSlideCoordinateSystem"
        self.z = float(_first(shared, "PlanePositionSlideSequence").get(height) or origin.get(height) or 0)

    @cached_property
    def places(self) -> list[tuple[float, int, int]]:
        """The z, row and column of each frame of a sparse file."""
        with self._open() as file, unlogged("pydicom"):
            groups = filereader.dcmread(file, stop_before_pixels=True).PerFrameFunctionalGroupsSequence
            places = []
            for at in (_first(group, "PlanePositionSlideSequence") for group in groups):
                row, down = divmod(at.RowPositionInTotalImagePixelMatrix - 1, self.tile[1])
                column, across = divmod(at.ColumnPositionInTotalImagePixelMatrix - 1, self.tile[0])
                if down or across:
                    raise unreadable_variant("a DICOM slide whose frames overlap")
                places.append((float(at.get("ZOffsetInSlideCoordinateSystem") or self.z), row, column))
        return places

    def read_frame(self, number: int) -> Pixels:
        return self._decode(self._frame_data(number))

    @cached_property
    def has_true_colour_tag(self) -> bool:
        if self._syntax not in _JPEG:
            return True
        return bool(self._jpeg.is_rgb == (self._colours == "RGB"))

    @cached_property
    def _jpeg(self) -> JpegTiles:
        return JpegTiles(self.tile, None, self._sampled_data(), tagged_rgb=self._colours == "RGB")

    @cached_property
    def _decode(self) -> Callable[[bytes], Pixels]:
        if self._syntax in _JPEG:
            return lambda data: self._jpeg.decode(data, 1)
        # Some codecs convert to RGB by themselves.
        if self._colours.startswith("YBR_FULL") and looks_like_ycbcr(
            decodable(self._samples, self._sampled_data())
        ):
            return lambda data: rgb_from_ycbcr(self._samples(data))
        return self._samples

    def _samples(self, data: bytes) -> Pixels:
        width, height = self.tile
        if self._syntax in uid.JPEG2000TransferSyntaxes:
            return decode_jpeg2000(data, self.tile, 1)
        if self._syntax in _NATIVE:
            samples = np.frombuffer(data, np.uint8).reshape(
                (3, height, width) if self._is_planar else (height, width, 3)
            )
        else:
            samples = getattr(imagecodecs, _OTHER_CODECS[self._syntax])(data)
        return np.ascontiguousarray(samples if samples.shape[-1] == 3 else np.moveaxis(samples, 0, -1))

    def _sampled_data(self) -> Iterator[bytes]:
        for part in range(min(self.frames, _SAMPLED_FRAMES)):
            with suppress(EOFError, IndexError, ValueError):
                number = self.frames // 2 + part * self.frames // min(self.frames, _SAMPLED_FRAMES)
                yield self._frame_data(number % self.frames)

    def _frame_data(self, number: int) -> bytes:
        start, stop = self._starts[number], self._starts[number + 1]
        with self._open() as file:
            file.seek(start)
            data = file.read(min(stop - start, 12 * math.prod(self.tile) + (1 << 20)))
        return data if self._syntax in _NATIVE else b"".join(encaps.generate_fragments(data))

    @cached_property
    def _starts(self) -> list[int]:
        """Where each frame begins in the file, and where the last one ends."""
        with self._open() as file, unlogged("pydicom"):
            data = filereader.dcmread(file, stop_before_pixels=True)
            first = file.tell() + (8 if self._syntax == uid.ImplicitVRLittleEndian else 12)
            if self._syntax in _NATIVE:
                return [first + 3 * math.prod(self.tile) * number for number in range(self.frames + 1)]
            file.seek(first)
            offsets = (
                encaps.parse_basic_offsets(file)
                or np.frombuffer(data.get("ExtendedOffsetTable") or b"", "<u8").tolist()
            )
            starts = [file.tell() + offset for offset in offsets] or encaps.parse_fragments(file)[1]
            if len(starts) > self.frames:  # frames in several fragments: each begins as the first does
                signatures = [(file.seek(start + 8), file.read(2))[1] for start in starts]
                starts = [
                    start for start, begins in zip(starts, signatures, strict=True) if begins == signatures[0]
                ]
            return [*starts, self._version[0]]

    @contextmanager
    def _open(self) -> Iterator[BinaryIO]:
        with self._path.open("rb") as file:
            if _version(os.fstat(file.fileno())) != self._version:
                raise OSError("the file was replaced")
            yield file


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


@dataclass
class _Level:
    step: Step
    instances: list[_Instance]
    """By rising z. The parts of a concatenation share a name."""

    def __post_init__(self) -> None:
        size, tile = self.instances[0].size, self.instances[0].tile
        self._across = -(-size[0] // tile[0])
        self._tiles = self._across * -(-size[1] // tile[1])

    @cached_property
    def planes(self) -> int:
        first = self.instances[0]
        if not first.is_sparse:
            return len(self._layers)
        may_be_stack = (
            first.stated_planes > 1
            or len(self.instances) > first.parts
            or sum(each.frames for each in self.instances) > self._tiles
        )
        return max(map(len, self._by_tile.values())) if may_be_stack else 1

    def read(self, plane: int, row: int, column: int) -> Pixels | None:
        if self.instances[0].is_sparse:
            if not (stack := self._by_tile.get((row, column))):
                return None
            _, instance, number = stack[min(plane, len(stack) - 1)]
            return self.instances[instance].read_frame(number)
        name, layer = self._layers[plane]
        number = layer * self._tiles + row * self._across + column
        for each in self.instances:
            if each.name == name and 0 <= number - each.first_frame < each.frames:
                return each.read_frame(number - each.first_frame)
        raise LookupError("the file with that frame is missing")

    @cached_property
    def _layers(self) -> list[tuple[str, int]]:
        planes = {each.name: each.stated_planes for each in self.instances}
        return [(name, layer) for name, count in planes.items() for layer in range(count)]

    @cached_property
    def _by_tile(self) -> dict[tuple[int, int], list[tuple[float, int, int]]]:
        """A scanner may focus each tile anew, so a plane is a rank of z, not a value of it."""
        if len(self.instances) < self.instances[0].parts:
            raise LookupError("a file is missing, and its frames would pass for glass")
        stacks = defaultdict(list)
        for index, instance in enumerate(self.instances):
            for number, (z, row, column) in enumerate(instance.places):
                stacks[row, column].append((z, index, number))
        return {tile: sorted(stack) for tile, stack in stacks.items()}


def _join(image: list[_Level], instance: _Instance) -> bool:
    """Add the instance to an image, if it is a further part, plane or reduction of it."""
    base, last = image[0].instances[0], image[-1].instances
    is_elsewhere = math.dist(base.origin, instance.origin) > _SAME_PLACE_MM and not instance.is_resampled
    if is_elsewhere or (base.pyramid and instance.pyramid and base.pyramid != instance.pyramid):
        return False
    if (instance.size, instance.spacing) == (last[0].size, last[0].spacing):
        twins = [each for each in last if each.name == instance.name]
        if any(each.first_frame == instance.first_frame for each in twins):
            return True  # a copy
        is_new = bool(twins) or all(each.z != instance.z for each in last) or instance.is_sparse
        if is_new:
            last.append(instance)
        return is_new
    step = step_by_spacing(base.size, instance.size, instance.tile, base.spacing, instance.spacing)
    if not step and (instance.is_resampled or not instance.spacing or instance.spacing != base.spacing):
        step = step_by_size(base.size, instance.size)
    if step and step[0] >= LEAST_DOWNSAMPLE * image[-1].step[0]:
        image.append(_Level(step, [instance]))
    return step is not None and step[0] >= LEAST_DOWNSAMPLE


class DicomSource:
    def __init__(self, levels: list[_Level], plane: int) -> None:
        base = levels[0].instances[0]
        self._plane = min(plane, levels[0].planes - 1)
        self._levels = [level for level in levels if not self._plane or level.planes == levels[0].planes]
        firsts = [level.instances[0] for level in self._levels]
        self.sizes = [first.size for first in firsts]
        self.header = Header(
            levels=tuple(
                reduced_level(base.size, first.size, level.step, first.tile)
                for level, first in zip(self._levels, firsts, strict=True)
            ),
            scanner="dicom",
            stated_spacing=base.spacing,
            icc_profile=base.icc_profile,
            planes=levels[0].planes,
        )

    @property
    def suits_openslide(self) -> bool:
        """It finds the frames of a sparse file many times sooner than pydicom does."""
        base = self._levels[0].instances[0]
        return base.is_sparse and self.header.planes == 1 and base.has_true_colour_tag

    def read_tile(self, level: int, row: int, column: int, shrink: int) -> Pixels | None:
        return self._levels[level].read(self._plane, row, column)

    def close(self) -> None:
        """No file stays open."""
