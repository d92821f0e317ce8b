"""A row-major array in a device's memory, which a model takes as an input or in `out`.

    x = DeviceArray.empty(device.queue, (2, 3), dtype);  x.write(array);  np.asarray(x)

`empty`, `write` and `read` wait for the device, and need no entered queue.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tenfuse.base.dtypes import Array
from tenfuse.base.errors import ResourceError
from tenfuse.runtime.archive import flat_bytes
from tenfuse.runtime.arguments import Shape
from tenfuse.runtime.gpu.queue import Memory, Queue


@dataclass(eq=False, slots=True)
class DeviceArray:
    """It lies `offset` bytes into `memory`. Work on it is in the order of `queue`.

    One that is borrowed from a library which names no stream has no queue.
    """

    queue: Queue | None
    memory: Memory
    shape: Shape
    dtype: np.dtype[Any]
    offset: int = 0

    @classmethod
    def empty(cls, queue: Queue, shape: Shape, dtype: np.dtype[Any]) -> Self:
        with queue:
            memory = queue.allocate(max(math.prod(shape) * dtype.itemsize, 1))
            queue.finish()
        return cls(queue, memory, shape, dtype)

    @property
    def ptr(self) -> int:
        return self.memory.address + self.offset

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def overlaps(self, other: DeviceArray) -> bool:
        start, end = max(self.ptr, other.ptr), min(self.ptr + self.nbytes, other.ptr + other.nbytes)
        return start < end

    def write(self, values: Array | DeviceArray) -> None:
        """They have its shape and type."""
        assert self.queue and (values.shape, values.dtype) == (self.shape, self.dtype)
        if not self.size:
            return
        with self.queue as queue:
            if isinstance(values, DeviceArray):
                queue.follow(values.queue or queue)
                queue.copy(self.memory, self.offset, values.memory, values.offset, self.nbytes)
            else:
                values = flat_bytes(values)  # which must last until the queue has finished
                queue.write(self.memory, self.offset, values)
            queue.finish()

    def read(self, into: Array | None = None) -> Array:
        assert self.queue
        is_dense = into is not None and into.flags.c_contiguous
        array = into if into is not None and is_dense else host_array(self.shape, self.dtype)
        if array.size:
            with self.queue as queue:
                queue.read(self.memory, self.offset, array.reshape(-1).view(np.uint8))
        if into is None or is_dense:
            return array
        np.copyto(into, array)
        return into

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("the array is on a device, so NumPy can only have a copy")
        return np.asarray(self.read(), dtype)

    def __repr__(self) -> str:
        place = self.queue.name if self.queue else "a device"
        return f"<{self.dtype}{list(self.shape)} on {place}>"


def host_array(shape: Shape, dtype: np.dtype[Any]) -> Array:
    try:
        return np.empty(shape, dtype)
    except MemoryError as error:
        raise ResourceError(
            f"cannot allocate a result of shape {list(shape)}. Use smaller inputs"
        ) from error
