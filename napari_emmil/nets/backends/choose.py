"""Which back end a device gets."""

from torch import nn

from napari_emmil.nets.backends.backend import Backend, Forward
from napari_emmil.nets.backends.onednn import can_fuse_on
from napari_emmil.nets.backends.onednn_cnn import FusedTable1
from napari_emmil.nets.batches import BatchLimit
from napari_emmil.nets.cnn import PatchCnn, Table1Cnn
from napari_emmil.nets.device import Device


class OneDnn(Backend):
    """Fused convolutions on an x86 CPU, for classic ResNets and the Table 1 CNN."""

    def embedder(self, model: nn.Module, side: int) -> Forward:
        from napari_emmil.nets.backends.onednn_resnet import FusedResNet, can_fuse  # timm is slow to import

        if not can_fuse(model.network):
            return super().embedder(model, side)
        shape = [BatchLimit(side, self.device).patches, 3, side, side]
        return FusedResNet(model.network, shape, self.device.dtype)

    def convolutions(self, cnn: PatchCnn, size: int) -> Forward:
        if not isinstance(cnn, Table1Cnn):
            return super().convolutions(cnn, size)
        return FusedTable1(cnn, size, self.device.dtype)


def choose_backend(device: Device) -> Backend:
    return OneDnn(device) if can_fuse_on(device) else Backend(device)
