"""Memory for one output, taken from results that the caller has dropped.

Fresh pages cost as much as a simple kernel. Every view of a result refers to the memory under it,
so the reference count of that memory says whether anything can still see it.
"""

from __future__ import annotations

from collections import deque
from sys import getrefcount

from tenfuse.runtime.blocks import Block


def _references(block: Block) -> int:
    return getrefcount(block.memory)


_UNSEEN = _references(Block(0))


class Results:
    """Remembers the last `count` blocks that it gave out. Threads need no lock to share it."""

    def __init__(self, count: int) -> None:
        self._recent: deque[Block] = deque(maxlen=count)

    def take(self, size: int) -> Block:
        """A block of at least `size` bytes, and at most twice that, since a result pins it all."""
        recent = self._recent
        for _ in range(len(recent)):
            try:
                block = recent.popleft()
            except IndexError:
                break
            if _references(block) > _UNSEEN:
                recent.append(block)
            elif size <= block.size <= 2 * size:
                return block
            del block  # One that is free and does not fit goes before its successor is made.
        return Block(size)

    def remember(self, block: Block) -> None:
        """Call this once an array over the block exists."""
        self._recent.append(block)

    def release(self) -> None:
        self._recent.clear()
