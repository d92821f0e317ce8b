"""An ONNX model that can be read again later, without holding its weights in memory."""

from __future__ import annotations

import hashlib
import os
import tempfile
import weakref
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from tenfuse.base.errors import ModelError
from tenfuse.system.files import stamp

_MOST_BYTES_IN_MEMORY = 1 << 20


def changed_since_compile(path: str | None) -> ModelError:
    return ModelError(
        f"this call needs another variant of the model, but {path} has changed since it was "
        "compiled. Compile it again"
    )


class OnnxSource:
    def __init__(self, source: Any) -> None:
        self._given = source
        self.path: str | None = None
        if isinstance(source, str | os.PathLike):
            self.path = os.path.abspath(os.fsdecode(source))
            with suppress(OSError):
                if Path(self.path).is_fifo():  # which can be read only once
                    self._given, self.path = Path(self.path).read_bytes(), None
        self._stamp = stamp(self.path) if self.path else None
        self.size = len(self._given) if isinstance(self._given, bytes) else 0
        with suppress(OSError, ValueError):
            self.size = os.path.getsize(self.path) if self.path else self.size
        self._descriptor: int | None = None
        self._kept = False

    def digest(self) -> str | None:
        """Of the bytes, or None where they are not at hand or the file has changed."""
        return self._content if not self.path or stamp(self.path) == self._stamp else None

    @cached_property
    def _content(self) -> str | None:
        if not self.path:
            given = self._given
            return hashlib.sha256(given).hexdigest() if isinstance(given, bytes) else None
        if os.path.isfile(self.path):  # A device may never end.
            with suppress(OSError), open(self.path, "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        return None

    def keep(self) -> None:
        """From now on the caller may change its object, or delete or replace its file."""
        self._kept = True
        if self.path:
            with suppress(OSError):
                self._hold(os.open(self.path, os.O_RDONLY | os.O_NONBLOCK))
            return
        given = self._given
        self._given = given.SerializeToString() if hasattr(given, "graph") else bytes(given)
        if len(self._given) > _MOST_BYTES_IN_MEMORY:
            with suppress(OSError), tempfile.TemporaryFile() as file:
                file.write(self._given)
                file.flush()
                self._hold(os.dup(file.fileno()))
                self._given, self._stamp = None, stamp(file.fileno())

    def read(self) -> Any:
        """A path where possible, since weights may lie in files beside it."""
        if not self._kept or (not self.path and self._descriptor is None):
            return self._given
        if self.path and stamp(self.path) == self._stamp:
            return self.path
        if self._descriptor is None or stamp(self._descriptor) != self._stamp:
            raise changed_since_compile(self.path)
        # Threads and forked processes share the descriptor's position, so leave that alone.
        data = bytearray()
        while chunk := os.pread(self._descriptor, 1 << 26, len(data)):
            data += chunk
        return bytes(data)

    def _hold(self, descriptor: int) -> None:
        self._descriptor = descriptor
        weakref.finalize(self, os.close, descriptor)
