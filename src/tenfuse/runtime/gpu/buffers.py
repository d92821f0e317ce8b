"""The memory of one state, on a device.

Rows pass through the host only when the state is read or moved, or when a call overwrites them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tenfuse.base.dtypes import Array
from tenfuse.runtime.arguments import Shape
from tenfuse.runtime.buffers import Buffer
from tenfuse.runtime.gpu.arrays import DeviceArray, host_array
from tenfuse.runtime.gpu.queue import Queue
from tenfuse.runtime.state import with_dim

# Rows that lie in more pieces than this are copied faster along with all the others.
_MOST_PIECES = 64


class DeviceBuffer(Buffer):
    __slots__ = ()
    array: DeviceArray

    def __init__(self, array: DeviceArray, axis: int | None) -> None:
        self.array, self.axis, self.block, self.word = array, axis, None, b""

    @staticmethod
    def on(
        queue: Queue, shape: Shape, dtype: np.dtype[Any], axis: int | None, old: Buffer | None
    ) -> DeviceBuffer:
        """As `Buffer.empty`."""
        size = math.prod(shape) * dtype.itemsize
        memory = old.array.memory if isinstance(old, DeviceBuffer) else None
        if memory is None or memory.size < size:
            room = size + size // 2 * bool(memory)
            memory = DeviceArray.empty(queue, (room,), np.dtype(np.uint8)).memory
        return DeviceBuffer(DeviceArray(queue, memory, shape, dtype), axis)

    def read(self, start: int = 0, stop: int | None = None) -> Array:
        if not self._in_few_pieces():
            return Buffer(self.array.read(), self.axis).read(start, stop)
        rows = self._like(start, stop)
        for here, there in self._pieces(rows, start):
            there.read(here)
        return rows

    def write(self, start: int, stop: int, rows: Array | int) -> None:
        if self._in_few_pieces():
            (dense := self._like(start, stop))[...] = rows
            for here, there in self._pieces(dense, start):
                there.write(here)
        else:
            Buffer(whole := self.array.read(), self.axis).write(start, stop, rows)
            self.array.write(whole)

    def _in_few_pieces(self) -> bool:
        return self.axis is not None and math.prod(self.array.shape[: self.axis]) <= _MOST_PIECES

    def _like(self, start: int, stop: int | None) -> Array:
        assert self.axis is not None
        count = len(range(self.array.shape[self.axis])[start:stop])
        return host_array(with_dim(self.array.shape, self.axis, count), self.array.dtype)

    def _pieces(self, rows: Array, start: int) -> Iterator[tuple[Array, DeviceArray]]:
        assert self.axis is not None
        x, axis = self.array, self.axis
        row_bytes = math.prod(x.shape[axis + 1 :]) * x.dtype.itemsize
        for n, piece in enumerate(rows.reshape(math.prod(x.shape[:axis]), -1) if rows.size else ()):
            offset = (n * x.shape[axis] + start) * row_bytes
            yield piece, DeviceArray(x.queue, x.memory, piece.shape, x.dtype, offset)
