"""The container of a saved model: blobs of bytes, and a JSON manifest that says what they are.

    header (32 bytes) | blobs, each at a multiple of 64 | manifest

A blob is referred to as [offset, length, CRC-32]. docs/deployment.md gives the whole format.
"""

from __future__ import annotations

import json
import os
import struct
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np

from tenfuse.base.dtypes import ALIGNMENT, Array
from tenfuse.base.errors import ModelError, UnsupportedError

# As in PNG, the first byte and the line end show a transfer that took the file for text.
MAGIC = b"\x89tenfus\n"
# A file is of the lowest format that has all that it uses. The second adds state.
VERSION = 2
# The magic, the version, and the manifest's CRC-32, offset and length.
_HEADER = struct.Struct("<8sIIQQ")

Reference = Sequence[int]


def is_archive(path: str) -> bool:
    with suppress(OSError):
        if os.path.isfile(path):  # A pipe can be read only once.
            with open(path, "rb") as file:
                return file.read(len(MAGIC)) == MAGIC
    return False


def flat_bytes(data: bytes | Array) -> Array:
    if isinstance(data, bytes):
        return np.frombuffer(data, np.uint8)
    return np.ascontiguousarray(data).reshape(-1).view(np.uint8)


class ArchiveWriter:
    """Equal blobs are stored once."""

    def __init__(self) -> None:
        self._blobs: dict[int, Array] = {}
        self._offsets: dict[tuple[int, int], int] = {}
        self._end = ALIGNMENT

    def add(self, data: bytes | Array) -> Reference:
        blob = flat_bytes(data)
        key = blob.size, zlib.crc32(blob.data)
        offset = self._offsets.get(key)
        if offset is None or not np.array_equal(self._blobs[offset], blob):
            offset = self._offsets[key] = self._end
            self._blobs[offset] = blob
            self._end += max(1, -(-blob.size // ALIGNMENT)) * ALIGNMENT
        return [offset, *key]

    def write(self, file: BinaryIO, manifest: Mapping[str, Any], version: int = 1) -> None:
        text = json.dumps(manifest).encode()
        position = file.write(_HEADER.pack(MAGIC, version, zlib.crc32(text), self._end, len(text)))
        for offset, blob in (*self._blobs.items(), (self._end, flat_bytes(text))):
            position += file.write(bytes(offset - position)) + file.write(blob.data)


class Archive:
    """`data` is the whole file as bytes, aligned to 64. `name` is for messages."""

    def __init__(self, data: Array, name: str) -> None:
        self._data, self.name = data, name
        self._checked: set[int] = set()
        if data[: len(MAGIC)].tobytes() != MAGIC:
            raise ModelError(
                f"{name} is not a saved tenfuse model. Make one with `tenfuse compile`, "
                "or give an ONNX file to tenfuse.compile"
            )
        if data.size < _HEADER.size:
            raise self.damaged()
        _, version, checksum, offset, length = _HEADER.unpack_from(data.data)
        if version > VERSION:
            raise UnsupportedError(
                f"{name} has format {version}, and this tenfuse reads up to {VERSION}. "
                "Upgrade tenfuse, or compile the model again with this release"
            )
        if version < 1 or not length or offset + length != data.size:
            raise self.damaged()
        self.manifest = json.loads(self.read([offset, length, checksum]))

    def view(self, reference: Reference) -> Array:
        """Not yet checked, nor read from disk."""
        offset, length, _ = reference
        return self._data[offset : offset + length]

    def check(self, reference: Reference) -> None:
        offset, length, checksum = reference
        if offset not in self._checked:
            blob = self.view(reference)
            if blob.size != length or zlib.crc32(blob.data) != checksum:
                raise self.damaged()
            self._checked.add(offset)

    def read(self, reference: Reference) -> bytes:
        self.check(reference)
        return self.view(reference).tobytes()

    def damaged(self) -> ModelError:
        return ModelError(f"{self.name} is damaged or cut off. Copy or compile it again")
