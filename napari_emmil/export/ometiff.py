"""A result's maps as a pyramidal OME-TIFF, from the slide's level-0 origin."""

import math
import uuid
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from napari_emmil.arrays import Floats, Mask
from napari_emmil.export.drawing.cell_maps import paint
from napari_emmil.export.drawing.placement import as_drawn
from napari_emmil.export.maps import Maps
from napari_emmil.model.result import SlideResult
from napari_emmil.model.run import Run
from napari_emmil.slides.geometry import Grid
from napari_emmil.store.files import replacing

_SMALLEST_SIDE, _TILE = 64, 256


def write_ome_tiff(path: Path, run: Run, result: SlideResult) -> None:
    """One pixel for each cell. The channels are the score columns of the patch table."""
    _write(path, "Heatmaps", result, Maps.of(run, result).columns(run.model, result))


def write_detail(path: Path, run: Run, result: SlideResult) -> None:
    """Each class's probability, by part or else, as the image's name then says, by cell."""
    scores = result.detail.probabilities if result.detail else result.probabilities
    channels = {f"p_{name}": scores[..., label] for label, name in enumerate(run.model.patch_classes)}
    _write(path, "Detail" if result.detail else "No detail: one pixel for each patch", result, channels)


def _write(path: Path, title: str, result: SlideResult, channels: Mapping[str, Floats | Mask]) -> None:
    """As float32, with NaN where nothing was analysed. Only one channel is an image at a time."""

    def drawn(values: Floats | Mask) -> tuple[Floats, Grid]:
        image = paint(result.grid, result.cells, values.astype(np.float32))
        return as_drawn(
            image, result.grid.divided(len(image) // result.grid.rows), result.cells, result.boxes
        )

    def tiles(size: tuple[int, int]) -> Iterator[Floats]:
        for values in channels.values():
            image = drawn(values)[0]
            image = image if image.shape == size[::-1] else _shrink(image, size)
            for top, left in product(range(0, size[1], _TILE), range(0, size[0], _TILE)):
                yield image[top : top + _TILE, left : left + _TILE]

    grid = drawn(next(iter(channels.values())))[1]
    halvings = max(1, math.ceil(math.log2(max(grid.shape) / _SMALLEST_SIDE)))
    pixel_um = np.array([grid.cell_width, grid.cell_height]) * grid.spacing
    metadata = {
        "axes": "CYX",
        "Name": f"{title} (research use only)",
        "UUID": str(uuid.uuid4()),  # the default kind would hold this computer's network address
        "Channel": {"Name": list(channels)},
        "PhysicalSizeX": pixel_um[0],
        "PhysicalSizeY": pixel_um[1],
    }
    with replacing(path) as temporary, tifffile.TiffWriter(temporary, ome=True) as tiff:
        for level in range(halvings + 1):
            size = math.ceil(grid.columns / 2**level), math.ceil(grid.rows / 2**level)
            per_cm = 1e4 / pixel_um * size / (grid.columns, grid.rows)
            tiff.write(
                tiles(size),
                shape=(len(channels), *size[::-1]),
                dtype=np.float32,
                photometric="minisblack",
                tile=(_TILE, _TILE),
                compression="zlib",
                compressionargs={"level": 1},
                resolution=(per_cm[0], per_cm[1]),
                resolutionunit="CENTIMETER",
                subifds=None if level else halvings,
                subfiletype=int(level > 0),
                metadata=None if level else metadata,
            )


def _shrink(channel: Floats, size: tuple[int, int]) -> Floats:
    """The mean of the analysed cells under each pixel, over the same extent."""
    total, share = (
        np.asarray(Image.fromarray(values.astype(np.float32)).resize(size, Image.Resampling.BOX))
        for values in (np.nan_to_num(channel), ~np.isnan(channel))
    )
    mean: Floats = total / np.where(share > 0, share, np.nan)
    return mean
