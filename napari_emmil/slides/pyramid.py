"""A slide as lazy arrays, for viewing."""

import dask.array as da
import numpy as np

from napari_emmil.slides.geometry import Box
from napari_emmil.slides.slide import Slide


def lazy_pyramid(slide: Slide) -> list[da.Array]:
    def level(step: int) -> da.Array:
        def read(block_info):
            (top, bottom), (left, right), _ = block_info[None]["array-location"]
            size = right - left, bottom - top
            return slide.read(Box(left * step, top * step, size[0] * step, size[1] * step), size)

        shape = -(-slide.height // step), -(-slide.width // step), 3
        chunks = da.core.normalize_chunks((1024, 1024, 3), shape)
        return da.map_blocks(read, chunks=chunks, dtype=np.uint8, meta=np.empty((0, 0, 0), np.uint8))

    return [level(2**k) for k in range(1 + (max(slide.width, slide.height) // 1024).bit_length())]
