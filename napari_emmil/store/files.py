"""Writing that never leaves half a file, and arrays that load without unpickling."""

import hashlib
import json
import os
import secrets
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from napari_emmil.arrays import Arrays
from napari_emmil.errors import StoreError
from napari_emmil.store.folders import cache_folder, data_folder

PARTIAL_SUFFIX = ".partial"
_CRCS = "crc32"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's refusal to write `path` into a message."""
    try:
        yield
    except OSError as error:
        if path.is_relative_to(cache_folder()):
            raise StoreError(
                f"Cannot write to the cache in {cache_folder()}: {error.strerror or error}. Check that its "
                "disk has room and is writable, or set EMMIL_CACHE to another folder."
            ) from error
        raise StoreError(
            f"Cannot write {path}: {error.strerror or error}. Close it if another program such as Excel has "
            "it open, check that the disk has room and is writable, or choose another place."
        ) from error


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yield a temporary path to write; it becomes `path` only when the block ends without an error."""
    temporary = path.with_name(f".{secrets.token_hex(8)}{PARTIAL_SUFFIX}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            if private or any(map(path.is_relative_to, (cache_folder(), data_folder()))):
                temporary.touch(0o600)
            yield temporary
            with temporary.open("r+b") as written:
                os.fsync(written.fileno())
            temporary.replace(path)
        finally:
            with suppress(OSError):
                temporary.unlink()


def write_bytes(path: Path, content: bytes, *, private: bool = False) -> None:
    with replacing(path, private=private) as temporary:
        temporary.write_bytes(content)


def remove(paths: Iterable[Path]) -> None:
    """Those that exist."""
    for path in paths:
        with writing(path):
            path.unlink(missing_ok=True)


def arrays_to_bytes(arrays: Arrays, header: str = "") -> bytes:
    return save({name: np.asarray(array, order="C") for name, array in arrays.items()}, {"header": header})


def write_arrays(path: Path, arrays: Arrays, header: str) -> None:
    """With checksums, which `read_arrays` checks: safetensors does not notice a changed value."""
    crcs = np.array([crc_of(header, {}), crc_of("", arrays)], np.uint32)
    write_bytes(path, arrays_to_bytes(arrays | {_CRCS: crcs}, header))


def read_arrays(path: Path, prefix: str | None = "") -> tuple[Arrays, str]:
    """The arrays whose names start with `prefix`, less that prefix, and the header. None reads no array."""
    try:
        with safe_open(path, "np") as file:
            stored, header = set(file.keys()), (file.metadata() or {}).get("header", "")
            names = [] if prefix is None else [n for n in sorted(stored - {_CRCS}) if n.startswith(prefix)]
            arrays = {name.removeprefix(prefix or ""): file.get_tensor(name) for name in names}
            if _CRCS in stored:
                of_header, of_arrays = file.get_tensor(_CRCS).tolist()
                if of_header != crc_of(header, {}) or (prefix == "" and of_arrays != crc_of("", arrays)):
                    raise ValueError("it does not match its checksum")
            return arrays, header
    except (OSError, ValueError, SafetensorError, TypeError) as error:
        raise StoreError(f"{path} is missing or damaged ({error}). Restore it from a copy.") from error


def crc_of(text: str, arrays: Arrays) -> int:
    crc = zlib.crc32(text.encode())
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), crc)
        crc = zlib.crc32(np.ascontiguousarray(array).reshape(-1).data, crc)
    return crc


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}


def unprefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def digest(*parts: object) -> str:
    """A short, stable key for JSON-like values; anything else counts by its `repr`."""
    return bytes_digest(json.dumps(parts, sort_keys=True, default=repr).encode())


def bytes_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


def file_digest(path: Path) -> str:
    with writing(path):
        return bytes_digest(path.read_bytes())
