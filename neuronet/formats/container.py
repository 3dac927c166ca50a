"""Model files: safetensors, with one JSON metadata entry that holds a format version, a checksum and the content."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from neuronet.errors import NeuroNetError
from neuronet.files import StrPath, write_atomically

FORMAT_VERSION = 2
MAX_BYTES = 4 << 30
NamedArrays = dict[str, NDArray[Any]]
Migration = Callable[[dict[str, Any], NamedArrays], None]
_MIGRATIONS: dict[tuple[str, int], Migration] = {}


class _Envelope(msgspec.Struct):
    version: int
    kind: str = ""
    checksum: str = ""
    content: msgspec.Raw = msgspec.Raw(b"null")


def register_migration(kind: str, from_version: int) -> Callable[[Migration], Migration]:
    """Decorate a function that converts the JSON content and the arrays of `kind`, in place, to the next version.

    A kind whose content did not change between two versions needs no migration.
    """

    def add_migration(migration: Migration) -> Migration:
        _MIGRATIONS[kind, from_version] = migration
        return migration

    return add_migration


def _compute_checksum(content_json: bytes, arrays: NamedArrays) -> str:
    digest = hashlib.sha256(content_json)
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def write_model(path: StrPath, kind: str, content: Any, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Replace `path` atomically. Raise if the new file would not load, so that it never replaces a valid one."""
    contiguous_arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    content_json = msgspec.json.encode(content)
    for name, array in contiguous_arrays.items():
        if not np.isfinite(array).all():
            raise NeuroNetError(f"{path} was not written: {name} holds values that are not finite")
    try:  # JSON encodes NaN as null, which a float field rejects
        msgspec.json.decode(content_json, type=type(content) if isinstance(content, msgspec.Struct) else Any)
    except msgspec.ValidationError as error:
        raise NeuroNetError(f"{path} was not written, as it could not be read again: {error}") from None
    checksum = _compute_checksum(content_json, contiguous_arrays)
    envelope_json = msgspec.json.encode(_Envelope(FORMAT_VERSION, kind, checksum, msgspec.Raw(content_json)))
    file_bytes = safetensors.numpy.save(contiguous_arrays, {"neuronet": envelope_json.decode()})
    if len(file_bytes) > MAX_BYTES:
        raise NeuroNetError(f"{path} was not written: it exceeds the limit of {MAX_BYTES >> 30} GB for a model file")
    with write_atomically(path) as file:
        file.write(file_bytes)


def _read_envelope(path: StrPath, with_arrays: bool) -> tuple[_Envelope, NamedArrays]:
    if not Path(path).is_file():
        raise NeuroNetError(f"there is no model file {path}")
    if Path(path).stat().st_size > MAX_BYTES:
        raise NeuroNetError(f"{path} exceeds the limit of {MAX_BYTES >> 30} GB for a model file")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            envelope_json = (file.metadata() or {}).get("neuronet")
            names = file.keys() if envelope_json and with_arrays else []
            arrays = {name: np.array(file.get_tensor(name)) for name in names}
        envelope = msgspec.json.decode(envelope_json, type=_Envelope) if envelope_json else None
    except (safetensors.SafetensorError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise NeuroNetError(f"{path} is truncated, damaged or not a model file ({error})") from None
    if envelope is None:
        raise NeuroNetError(f"{path} is a safetensors file, but not a neuronet model")
    if envelope.version < 1:
        raise NeuroNetError(f"{path} is damaged: its format version is {envelope.version}")
    if envelope.version > FORMAT_VERSION:
        raise NeuroNetError(
            f"{path} has format version {envelope.version}, and this release reads up to {FORMAT_VERSION}: "
            "upgrade neuronet"
        )
    return envelope, arrays


def read_model_kind(path: StrPath) -> str:
    return _read_envelope(path, False)[0].kind


def read_format_version(path: StrPath) -> int:
    return _read_envelope(path, False)[0].version


def _migrate_content(envelope: _Envelope, arrays: NamedArrays) -> bytes:
    """Return the content's JSON in the current format version, and migrate `arrays` in place."""
    content_json = bytes(envelope.content)
    for version in range(envelope.version, FORMAT_VERSION):
        if migration := _MIGRATIONS.get((envelope.kind, version)):
            content = msgspec.json.decode(content_json, type=dict[str, Any])
            migration(content, arrays)
            content_json = msgspec.json.encode(content)
    return content_json


def read_model[Content](path: StrPath, kind: str, content_type: type[Content]) -> tuple[Content, NamedArrays]:
    """Return the content and the arrays of a file of `kind`, migrated to the current format version."""
    envelope, arrays = _read_envelope(path, True)
    if envelope.checksum != _compute_checksum(bytes(envelope.content), arrays):
        raise NeuroNetError(f"{path} is damaged: its checksum does not match")
    if envelope.kind != kind:
        raise NeuroNetError(f"{path} holds a model of the kind {envelope.kind!r}, but {kind!r} is needed here")
    try:
        return msgspec.json.decode(_migrate_content(envelope, arrays), type=content_type), arrays
    except (msgspec.DecodeError, RecursionError) as error:
        raise NeuroNetError(f"{path} is damaged: {error}") from None
    except (LookupError, TypeError, AttributeError) as error:
        raise NeuroNetError(f"{path} is damaged: its format {envelope.version} content is invalid ({error})") from error


def nest_arrays(groups: Mapping[str, Mapping[str, NDArray[Any]]]) -> NamedArrays:
    """Flatten several nets' arrays to names such as "actor/3"."""
    return {f"{prefix}/{name}": array for prefix, arrays in groups.items() for name, array in arrays.items()}


def unnest_arrays(arrays: NamedArrays, prefix: str) -> NamedArrays:
    """Return the arrays that `nest_arrays` stored under `prefix`."""
    return {name.removeprefix(f"{prefix}/"): array for name, array in arrays.items() if name.startswith(f"{prefix}/")}
