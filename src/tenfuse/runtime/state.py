"""The state of a stream between two calls.

A call gives a new `State` and leaves the old one as good as it was, so that whatever ends a call
early, its caller only has to keep the old one. The two share their buffers. The old one holds a
copy of the rows that the call overwrote, and puts them back if it is ever used again.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from tenfuse.base.dtypes import Array
from tenfuse.runtime.arguments import Shape, packed
from tenfuse.runtime.buffers import Allocate, Buffer

NO_BUFFER = Buffer(np.empty(0))


class State:
    """`dims` has every state's dims, as int64. Rows past those `filled` count as zeros.

    `spares` are what the next call writes: for a state that is updated in place, its own buffer.
    If that call wants what is `left`, it can use them and their `addresses` as they are.
    """

    __slots__ = ("addresses", "buffers", "capacity", "dims", "filled", "left", "saved", "spares")

    def __init__(
        self,
        dims: bytes | bytearray,
        filled: bytearray,
        buffers: list[Buffer],
        spares: list[Buffer],
        capacity: int = 0,
    ) -> None:
        self.dims, self.filled, self.capacity = dims, filled, capacity
        self.buffers, self.spares = buffers, spares
        self.left: tuple[object, bytearray] | None = None
        self.addresses: tuple[bytes, ...] = b"", b""
        self.saved: list[tuple[Buffer, int, int, Array]] = []

    @staticmethod
    def of(starts: Sequence[Array | tuple[Shape, np.dtype[Any]]]) -> State:
        """An array is never written. A shape and a type stand for zeros, which take no memory."""
        buffers, shapes = [], []
        for x in starts:
            shape, dtype = x if isinstance(x, tuple) else (x.shape, x.dtype)
            shapes.append(shape)
            if not isinstance(x, tuple):
                buffers.append(Buffer(x))
            else:
                blank = np.zeros(shape and (0, *shape[1:]), dtype)
                buffers.append(Buffer(blank, 0 if shape else None))
        return State(packed(shapes), bytearray(8 * len(starts)), buffers, [NO_BUFFER] * len(starts))

    @property
    def shapes(self) -> list[Shape]:
        return unpacked(self.dims, (len(x.array.shape) for x in self.buffers))

    def arrays(self) -> list[Array]:
        """Copies."""
        self.restore()
        return [self.contents(n, shape) for n, shape in enumerate(self.shapes)]

    def truncated(self, axes: Sequence[int | None], length: int) -> State:
        """With `length` rows along each of these axes."""
        self.restore()
        shapes, buffers, filled = self.shapes, list(self.buffers), bytearray(self.filled)
        for n, axis in enumerate(axes):
            if axis is None:
                continue
            if buffers[n].axis == axis:
                words(filled)[n] = min(words(filled)[n], length)
            else:
                buffers[n] = Buffer(self.contents(n, shapes[n]).take(range(length), axis))
            shapes[n] = with_dim(shapes[n], axis, length)
        return State(packed(shapes), filled, buffers, [NO_BUFFER] * len(buffers), self.capacity)

    def restore(self) -> None:
        for buffer, start, stop, rows in self.saved:
            buffer.write(start, stop, rows)
        self.saved = []

    def make_whole(self, n: int, shape: Shape) -> None:
        if self.buffers[n].axis is not None:
            self.buffers[n] = Buffer(self.contents(n, shape))

    def make_room(self, n: int, shape: Shape, axis: int, extent: int, empty: Allocate) -> None:
        """Gives the state a buffer of its own with that extent. Each step leaves it intact."""
        old, filled = self.buffers[n], words(self.filled)
        if old.axis == axis and old.array.shape[axis] == extent:
            return
        self.spares[n] = NO_BUFFER  # so that the old buffer goes as soon as it is replaced
        if old.axis is None or (old.axis != axis and filled[n]):
            self.make_whole(n, shape)
            old, filled[n] = self.buffers[n], shape[axis]
        new = empty(with_dim(shape, axis, extent), old.array.dtype, axis, None)
        if count := min(filled[n], shape[axis]):
            new.write(0, count, old.read(0, count))
        filled[n] = count
        self.buffers[n] = new

    def fill(self, n: int, stop: int) -> None:
        """Writes out the rows before `stop` that only count as zeros."""
        if (filled := words(self.filled))[n] < stop:
            self.buffers[n].write(filled[n], stop, 0)
            filled[n] = stop

    def contents(self, n: int, shape: Shape) -> Array:
        """A copy."""
        buffer = self.buffers[n]
        if buffer.axis is None:
            return buffer.read().copy()
        array = np.zeros(shape, buffer.array.dtype)
        if count := min(words(self.filled)[n], shape[buffer.axis]):
            Buffer(array, buffer.axis).write(0, count, buffer.read(0, count))
        return array


def words(data: bytes | bytearray) -> memoryview:
    return memoryview(data).cast("q")


def unpacked(dims: bytes | bytearray, ranks: Iterable[int]) -> list[Shape]:
    remaining = iter(words(dims))
    return [tuple(islice(remaining, rank)) for rank in ranks]


def with_dim(shape: Shape, axis: int, dim: int) -> Shape:
    return (*shape[:axis], dim, *shape[axis + 1 :])
