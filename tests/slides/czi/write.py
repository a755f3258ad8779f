"""Wrote the synthetic files beside it with Zeiss's own library, pylibCZIrw 6.1, which needs Python 3.13."""

from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent


def waves(height, width, phase=0):
    """Smooth, unlike in each channel, and never white."""
    y, x, channel = np.ogrid[:height, :width, :3]
    return (140 + 45 * np.sin(x / (7 + channel) + phase) + 45 * np.cos(y / 11 + channel)).astype(np.uint8)


LARGE, SMALL = waves(96, 120), waves(60, 42, 2)


def thinned(pixels, step):
    return (
        pixels.reshape(-1, step, pixels.shape[1] // step, step, 3).mean(axis=(1, 3)).round().astype(np.uint8)
    )


def write(name, blocks, compression="zstd1:"):
    from pylibCZIrw import czi

    with czi.create_czi(str(FOLDER / f"{name}.czi"), exist_ok=True, compression_options=compression) as file:
        for pixels, options in blocks:
            file.write(np.ascontiguousarray(pixels[..., ::-1]), **options)
        file.write_metadata(scale_x=0.25e-6, scale_y=0.25e-6)


if __name__ == "__main__":
    second = (SMALL, {"location": (0, 520), "scene": 1})
    write("scenes", [(LARGE, {"location": (-500, 40)}), second])
    write("mosaic", [(LARGE, {}), (SMALL, {"location": (100, 10)})])
    for step in (2, 3):
        write(f"layers-{step}", [(LARGE, {}), (thinned(LARGE, step), {}), second], None)
    deep = [(each * (4095 / 255)).astype(np.uint16) for each in (SMALL, SMALL[::-1])]
    for each in deep:
        each[:20, :20] = 4095  # glass
    write("planes", [(each, {"plane": {"Z": z}}) for z, each in enumerate(deep)])
    write("channels", [(SMALL[..., :1], {"plane": {"C": channel}}) for channel in range(2)])
