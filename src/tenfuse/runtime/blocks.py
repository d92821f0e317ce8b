"""Aligned memory for workspaces and results."""

from __future__ import annotations

import ctypes
import mmap
from contextlib import suppress

import numpy as np

from tenfuse.base.dtypes import ALIGNMENT, Array
from tenfuse.base.errors import ResourceError

_HUGE_PAGE = 2 << 20
# From here up a block is a mapping of its own, which goes back to the system when it is dropped.
_MAPPED_BYTES = 128 << 10

_DATA_FIELD = object.__basicsize__
_pointer_at = ctypes.c_size_t.from_address


def address(array: Array) -> int:
    """`array.ctypes.data` in a tenth of the time: the first field of NumPy's C struct."""
    return _pointer_at(id(array) + _DATA_FIELD).value


class Block:
    """`size` bytes from `offset` on in `memory`. Every array over them holds on to `memory`."""

    __slots__ = ("address", "memory", "offset", "size")

    def __init__(self, size: int, huge_pages: bool = True) -> None:
        alignment = _HUGE_PAGE if huge_pages and size >= _HUGE_PAGE else ALIGNMENT
        try:
            if size < _MAPPED_BYTES:
                self.memory: Array = np.empty(size + alignment, np.uint8)
            else:
                # Private, or a forked child would write into its parent's blocks.
                pages = mmap.mmap(-1, size + alignment, flags=mmap.MAP_PRIVATE)
                self.memory = np.frombuffer(pages, np.uint8)
        except (OSError, OverflowError, MemoryError) as error:
            raise ResourceError(f"cannot allocate {size:,} bytes. Use smaller inputs") from error
        self.size = size
        self.offset = -address(self.memory) % alignment
        self.address = address(self.memory) + self.offset
        if size >= _HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
            # Only whole huge pages, so that the block takes no more memory than its size.
            with suppress(OSError):
                advice = mmap.MADV_HUGEPAGE if huge_pages else mmap.MADV_NOHUGEPAGE
                pages.madvise(advice, self.offset, size - size % _HUGE_PAGE * huge_pages)

    def bytes(self) -> Array:
        return self.memory[self.offset : self.offset + self.size]
