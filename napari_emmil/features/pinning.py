"""Fixing the version of the encoder that a user named."""

from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from napari_emmil.errors import StoreError
from napari_emmil.features.encoders import LOCAL_ENCODER, EncoderRef, keep_networks
from napari_emmil.nets.device import Device
from napari_emmil.slides.geometry import PatchGeometry
from napari_emmil.store.files import digest, write_bytes
from napari_emmil.store.folders import cache_folder
from napari_emmil.store.records import Record


class _Pin(Record):
    """What a downloaded encoder was found to be. Training on cached embeddings then need not import timm."""

    name: str
    checksum: str
    weights: Path
    stamp: str


def pin_encoder(name: str, geometry: PatchGeometry, device: Device) -> EncoderRef:
    """Find or download it."""
    known = (
        cache_folder() / "encoders" / digest(name, geometry.size, version("timm"), version("napari-emmil"))
    )
    with suppress(OSError, ValueError):
        pin = _Pin.model_validate_json(known.read_bytes())
        if pin.stamp == _stamp(pin.weights):
            return EncoderRef(pin.name, pin.checksum, None)
    from napari_emmil.nets.encoders.load import load_encoder

    encoder = load_encoder(name, geometry.size, device)
    keep_networks(encoder.checksum, geometry, device, [encoder] * len(geometry.mpp))
    if Path(encoder.name).is_absolute():
        return EncoderRef(LOCAL_ENCODER, encoder.checksum, Path(encoder.name))
    with suppress(OSError, StoreError):
        weights = encoder.weights
        pin = _Pin(name=encoder.name, checksum=encoder.checksum, weights=weights, stamp=_stamp(weights))
        write_bytes(known, pin.model_dump_json().encode())
    return EncoderRef(encoder.name, encoder.checksum, None)


def _stamp(weights: Path) -> str:
    """Changes with the files of its snapshot in Hugging Face's cache, and when a newer one is fetched."""
    files = [weights, *weights.parent.iterdir(), *weights.parents[2].glob("refs/*")]
    return digest([(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in sorted(files)])
