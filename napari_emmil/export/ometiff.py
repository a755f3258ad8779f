"""A result's maps as a pyramidal OME-TIFF: one pixel for each cell, from the slide's level-0 origin."""

import math
import uuid
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from napari_emmil.arrays import Floats
from napari_emmil.export.maps import Maps
from napari_emmil.export.placement import as_drawn
from napari_emmil.model.result import SlideResult
from napari_emmil.model.run import Run
from napari_emmil.store.files import replacing

_SMALLEST_SIDE = 64


def write_ome_tiff(path: Path, run: Run, result: SlideResult) -> None:
    """The channels are the score columns of the patch table, as float32; NaN where nothing was analysed."""
    grid, maps = result.grid, Maps.of(run, result)
    channels = maps.columns(run.model, result)
    image = np.full((len(channels), *grid.shape), np.nan, np.float32)
    image[:, *result.cells.T] = list(channels.values())
    drawn, grid = as_drawn(np.moveaxis(image, 0, -1), grid, result.cells, result.boxes)
    image = np.moveaxis(drawn, -1, 0)
    halvings = max(1, math.ceil(math.log2(max(grid.shape) / _SMALLEST_SIDE)))
    pixel_um = np.array([grid.cell_width, grid.cell_height]) * grid.spacing
    metadata = {
        "axes": "CYX",
        "Name": "Heatmaps (research use only)",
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
                np.stack([_shrink(channel, size) for channel in image]) if level else image,
                photometric="minisblack",
                tile=(256, 256),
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
