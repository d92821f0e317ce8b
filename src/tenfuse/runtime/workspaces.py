"""The workspaces of one model: one for each call in flight, kept between calls.

Together they stay within the limit. Calls that would pass it wait, first come first served. So do
calls beyond twice the cores, which would only take memory and slow the others down.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections import deque

from tenfuse.base.errors import ResourceError
from tenfuse.runtime.blocks import Block

_all: weakref.WeakSet[Workspaces] = weakref.WeakSet()


class Workspaces:
    def __init__(self, limit: int | None, cores: int) -> None:
        self.limit = limit
        self.most_calls = 2 * cores
        # What calls have needed, where that depends on values.
        self.learned_bytes = 0
        # For tests: fill each workspace with NaN before the call.
        self.poison = bool(os.environ.get("TENFUSE_VERIFY"))
        self._reset()
        _all.add(self)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._idle: list[Block] = []
        # By thread, so that what an interrupt leaves behind goes with that thread's next call.
        self._busy: dict[int, Block] = {}
        self._waiting: deque[threading.Condition] = deque()
        self._unwanted: set[int] = set()

    def check(self, size: int) -> None:
        if self.limit is not None and size > self.limit:
            raise ResourceError(
                f"this call needs a workspace of {size:,} bytes, above the workspace_limit of "
                f"{self.limit:,}. Raise the limit or use smaller inputs"
            )

    def take(self, thread: int, size: int) -> Block:
        """`size` has passed `check`. Follow with `give_back`, even if this raises."""
        with self._lock:
            self._busy.pop(thread, None)
            if self._waiting or (self._busy and not self._has_room(size)):
                self._wait_for_room(size)
            if self._idle and self._idle[-1].size >= size:
                block = self._idle.pop()
            else:
                block = self._find_or_make(size)
            self._busy[thread] = block
        if self.poison:
            block.bytes().fill(0xFF)
        return block

    def give_back(self, thread: int) -> None:
        with self._lock:
            block = self._busy.pop(thread, None)
            if thread in self._unwanted:
                self._unwanted.remove(thread)
            elif block is not None:
                self._idle.append(block)
            if self._waiting:
                self._waiting[0].notify()

    def may_keep(self, thread: int, block: Block) -> bool:
        return self.limit is None and self._busy.get(thread) is block

    def exchange(self, thread: int, block: Block) -> None:
        """The caller keeps the workspace that it took, and `block` is given back in its place."""
        with self._lock:
            self._busy[thread] = block

    def release(self) -> None:
        """Workspaces in use go when their calls end."""
        with self._lock:
            self._idle.clear()
            self.learned_bytes = 0
            self._unwanted.update(self._busy)

    def held_bytes(self) -> int:
        with self._lock:
            return sum(block.size for block in (*self._idle, *self._busy.values()))

    def _has_room(self, size: int) -> bool:
        if len(self._busy) >= self.most_calls:
            return False
        return self.limit is None or size + sum(x.size for x in self._busy.values()) <= self.limit

    def _wait_for_room(self, size: int) -> None:
        turn = threading.Condition(self._lock)
        try:
            self._waiting.append(turn)
            turn.wait_for(lambda: self._waiting[0] is turn and self._has_room(size))
        finally:
            self._waiting.remove(turn)
            if self._waiting:
                self._waiting[0].notify()

    def _find_or_make(self, size: int) -> Block:
        self._idle.sort(key=lambda block: block.size)
        if self._idle and self._idle[-1].size >= size:
            return self._idle.pop()
        # The new one replaces one that is too small, and as many more as the limit demands.
        del self._idle[:1]
        while self._idle and self.limit is not None and self.held_bytes() + size > self.limit:
            del self._idle[0]
        return Block(size)


def _forget_other_threads() -> None:
    for workspaces in _all:
        workspaces._reset()


os.register_at_fork(after_in_child=_forget_other_threads)
