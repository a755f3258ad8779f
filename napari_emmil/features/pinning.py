"""Fixing the version of the encoder that a user named."""

from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from napari_emmil.errors import StoreError
from napari_emmil.features.encoders import LOCAL_ENCODER, EncoderRef, keep_networks
from napari_emmil.nets.device import Device
from napari_emmil.nets.encoders.known import KNOWN_MODELS
from napari_emmil.nets.preprocessing import Preprocessing
from napari_emmil.progress import Notice, Reporter, silent
from napari_emmil.slides.geometry import PatchGeometry
from napari_emmil.store.files import digest, write_bytes
from napari_emmil.store.folders import cache_folder
from napari_emmil.store.records import Record

_NOTICEABLE_RESIZING = 0.05


class _Pin(Record):
    """What a downloaded encoder was found to be. Training on cached embeddings then need not import timm."""

    name: str
    checksum: str
    preprocessing: Preprocessing
    weights: Path
    stamp: str


def pin_encoder(
    name: str, geometry: PatchGeometry, device: Device, report: Reporter = silent, like: str | None = None
) -> EncoderRef:
    """Find or download it, and say if resizing changes what it sees.

    `like` is the checksum of a run or folder to go on from. If it had these weights, its preprocessing stays.
    """
    encoder = _pinned(name, geometry, device)
    if like not in (None, encoder.checksum):
        from napari_emmil.nets.encoders.load import OtherVersionError

        with suppress(OtherVersionError):
            encoder = _pinned(name, geometry, device, like)
    side = encoder.preprocessing.side if encoder.preprocessing else geometry.size
    if abs(side / geometry.size - 1) > _NOTICEABLE_RESIZING:
        seen = geometry.mpp[0] * geometry.size / side
        resized = f"The {geometry.size} px patches are resized to {side} px for the encoder"
        report(Notice(f"{resized}, which then sees {seen:.2g} µm/px, not {geometry.mpp[0]:g}."))
    return encoder


def as_computed(encoder: EncoderRef, hardware: Device, device: str, scheduler: str | None) -> EncoderRef:
    """Int8 only where all of the work is in it. To a model that never saw its rounding, it is unfamiliar."""
    return replace(encoder, int8=hardware.int8 and (scheduler is None or device == "cpu"))


def _pinned(name: str, geometry: PatchGeometry, device: Device, checksum: str | None = None) -> EncoderRef:
    software = version("timm"), version("napari-emmil"), repr(KNOWN_MODELS)
    remembered = cache_folder() / "encoders" / digest(name, geometry.size, checksum, software)
    with suppress(OSError, ValueError):
        pin = _Pin.model_validate_json(remembered.read_bytes())
        if pin.stamp == _stamp(pin.weights):
            return EncoderRef(pin.name, pin.checksum, None, pin.preprocessing)
    from napari_emmil.nets.encoders.load import load_encoder

    encoder = load_encoder(name, geometry.size, device, checksum=checksum)
    keep_networks(encoder.checksum, geometry, device, [encoder.network] * len(geometry.mpp))
    if Path(encoder.name).is_absolute():
        return EncoderRef(LOCAL_ENCODER, encoder.checksum, Path(encoder.name), encoder.preprocessing)
    with suppress(OSError, StoreError):
        pin = _Pin(
            name=encoder.name,
            checksum=encoder.checksum,
            preprocessing=encoder.preprocessing,
            weights=encoder.weights,
            stamp=_stamp(encoder.weights),
        )
        write_bytes(remembered, pin.model_dump_json().encode())
    return EncoderRef(encoder.name, encoder.checksum, None, encoder.preprocessing)


def _stamp(weights: Path) -> str:
    """Changes with the files of its snapshot in Hugging Face's cache, and when a newer one is fetched."""
    files = [weights, *weights.parent.iterdir(), *weights.parents[2].glob("refs/*")]
    return digest([(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in sorted(files)])
