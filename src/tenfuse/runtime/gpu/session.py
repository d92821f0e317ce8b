"""What one model holds on its device between calls: the workspace, and room for inputs and outputs.

    call on stream a;  call on stream b   ->   b waits, on the device, for the work of the first

All variants of the model share it, so its calls take turns. Its memory belongs to the default
queue, since a caller's may not last as long.
"""

from __future__ import annotations

import threading

from tenfuse.runtime.gpu.queue import Arena, Memory, Queue


class Session:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.last: Queue | None = None  # that of the last call, whose work may be under way
        self._home: Queue | None = None
        self._kept: dict[Arena, Memory] = {}

    def begin(self, queue: Queue, home: Queue) -> None:
        if self.last is not queue:
            queue.follow(self.last or queue)
            queue.mark()  # so that to follow this one is to follow both
            self.last, self._home = queue, home

    def memory(self, arena: Arena, size: int) -> Memory:
        """After `begin`."""
        kept = self._kept.get(arena)
        if kept is None or kept.size < size:
            assert self._home and self.last
            self._home.follow(self.last)
            del kept
            self._kept.pop(arena, None)  # before the larger one is made
            kept = self._kept[arena] = self._home.allocate(max(size, 1), arena)
            self._home.finish()
        return kept

    def settle(self) -> None:
        """Waits for the last call's work."""
        if self._home and self.last:
            with self._home as home:
                home.follow(self.last)
                home.finish()

    def release(self) -> None:
        with self.lock:
            self.settle()
            self._kept.clear()
            if self._home:
                with self._home as home:
                    home.give_back()
