"""Which back end a device gets."""

from typing import Any

import torch
from torch import Tensor, nn

from napari_emmil.nets.backends.backend import Backend, Forward
from napari_emmil.nets.backends.calibration import calibration_pixels
from napari_emmil.nets.backends.onednn import can_fuse_on
from napari_emmil.nets.backends.onednn_cnn import FusedTable1, Int8Table1
from napari_emmil.nets.batches import BatchLimit
from napari_emmil.nets.cnn import PatchCnn, Table1Cnn
from napari_emmil.nets.device import Device
from napari_emmil.nets.preprocessing import Preprocessing
from napari_emmil.nets.streams import one_core

_CALIBRATION_SIDE, _TRIAL_SIDE = 224, 200
_LARGEST_ERROR = 0.04  # relative. ResNet-18 has a third of it


class OneDnn(Backend):
    """Fused convolutions on an x86 CPU, for classic ResNets and the Table 1 CNN."""

    def embedder(self, model: nn.Module, side: int) -> Forward:
        from napari_emmil.nets.backends.onednn_resnet import FusedResNet, can_fuse  # timm is slow to import

        if not can_fuse(model.network):
            return super().embedder(model, side)
        shape = [BatchLimit(side, self.device).patches, 3, side, side]
        return FusedResNet(model, shape, self.device.dtype)

    def convolutions(self, cnn: PatchCnn, size: int) -> Forward:
        if not isinstance(cnn, Table1Cnn):
            return super().convolutions(cnn, size)
        return FusedTable1(cnn, size, self.device.dtype)


class Int8(OneDnn):
    """The same networks in int8, unless their weights turn out not to bear it."""

    def from_pixels(self, model: Any, preprocessing: Preprocessing) -> Forward:
        from napari_emmil.nets.backends.int8_resnet import Int8ResNet, can_convert

        if can_convert(model.network):
            count = BatchLimit(preprocessing.side, self.device).patches
            with one_core():
                fast = Int8ResNet(model, preprocessing, count, calibration_pixels(_CALIBRATION_SIDE))
                mean, std = torch.tensor([preprocessing.mean, preprocessing.std]).mul(255)
                pixels = calibration_pixels(_TRIAL_SIDE)
                if _agree(fast(pixels), model(((pixels - mean) / std).permute(0, 3, 1, 2))):
                    return fast
        return super().from_pixels(model, preprocessing)

    def convolutions(self, cnn: PatchCnn, size: int) -> Forward:
        if isinstance(cnn, Table1Cnn):
            with one_core():
                fast = Int8Table1(cnn, size, calibration_pixels(_CALIBRATION_SIDE))
                pixels = calibration_pixels(_TRIAL_SIDE)
                if _agree(fast(pixels), cnn.features(pixels)):
                    return fast
        return super().convolutions(cnn, size)


def _agree(found: Tensor, wanted: Tensor) -> bool:
    return bool(torch.dist(found, wanted) <= _LARGEST_ERROR * torch.linalg.norm(wanted))


def choose_backend(device: Device) -> Backend:
    if not can_fuse_on(device):
        return Backend(device)
    return Int8(device) if device.int8 else OneDnn(device)
