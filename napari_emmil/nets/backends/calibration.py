"""The picture that int8 networks are rounded for and tried on. It is noise, so no patient is in it."""

import numpy as np
import torch
from torch import Tensor

from napari_emmil.nets.augment import RGB_FROM_STAINS


def calibration_pixels(side: int) -> Tensor:
    """(1, side, side, 3) clouds of haematoxylin and eosin, with detail of every size and gaps of glass."""
    frequencies = np.hypot(*np.meshgrid(np.fft.fftfreq(side), np.fft.fftfreq(side)))
    noise = np.random.default_rng(0).standard_normal((2, side, side))
    clouds = np.fft.ifft2(np.fft.fft2(noise) / (1 + (frequencies / 0.03) ** 2)).real
    amounts = (0.5 + 0.45 * clouds / clouds.std()).clip(0)
    light = 245 * np.exp(-np.einsum("syx,sc->yxc", amounts, RGB_FROM_STAINS[:2]))
    return torch.tensor(light[None].round(), dtype=torch.uint8).contiguous()
