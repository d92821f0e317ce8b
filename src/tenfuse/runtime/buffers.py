"""The memory of one state."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenfuse.base.dtypes import Array
from tenfuse.runtime.arguments import Shape
from tenfuse.runtime.blocks import Block, address


class Buffer:
    """With an `axis`, a program may write rows along it in place, and only some are filled.

    Without one it is whole, and may be an array of the caller's.
    """

    __slots__ = ("array", "axis", "block", "word")
    array: Any  # in a subclass, one on a device

    def __init__(self, array: Array, axis: int | None = None, block: Block | None = None) -> None:
        self.array, self.axis, self.block = array, axis, block
        self.word = address(array).to_bytes(8, sys.byteorder)

    @staticmethod
    def empty(
        shape: Shape, dtype: np.dtype[Any], axis: int | None = None, old: Buffer | None = None
    ) -> Buffer:
        """It takes the memory of `old` if that suffices, and else leaves room to grow."""
        size, block = math.prod(shape) * dtype.itemsize, old.block if old else None
        if block is None or block.size < size:
            # In small pages, so that rows take no memory before they are written.
            block = Block(size + size // 2 * bool(block), huge_pages=False)
        return Buffer(np.ndarray(shape, dtype, block.memory, block.offset), axis, block)

    def read(self, start: int = 0, stop: int | None = None) -> Array:
        """Perhaps a view."""
        rows: Array = self.array[self._rows(start, stop)]
        return rows

    def write(self, start: int, stop: int, rows: Array | int) -> None:
        self.array[self._rows(start, stop)] = rows

    def _rows(self, start: int, stop: int | None) -> tuple[Any, ...]:
        return (...,) if self.axis is None else (*[slice(None)] * self.axis, slice(start, stop))


# As `Buffer.empty`, in the memory that a program works on.
Allocate = Callable[[Shape, np.dtype[Any], int | None, Buffer | None], Buffer]


class Kept(NamedTuple):
    """The ports that a stream binds, after the feeds and after the results.

    `addresses` are those of `states` and of `following`, as `words_of` gives them.
    """

    states: Sequence[Buffer]
    more_inputs: Sequence[Buffer]
    following: Sequence[Buffer]
    more_outputs: Sequence[Buffer]
    addresses: tuple[bytes, ...]

    def among(self, words: bytes, feeds_end: int, results_end: int) -> bytes:
        """The words of a request, with these ports put in at those two offsets."""
        inputs = self.addresses[0], words_of(self.more_inputs)
        outputs = self.addresses[1], words_of(self.more_outputs)
        between, rest = words[feeds_end:results_end], words[results_end:]
        return b"".join((words[:feeds_end], *inputs, between, *outputs, rest))


def words_of(buffers: Sequence[Buffer]) -> bytes:
    return b"".join([x.word for x in buffers])
