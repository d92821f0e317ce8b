"""A lock that a forked child finds free, since the thread that held it does not live on there."""

from __future__ import annotations

import os
import threading


class ProcessLock:
    def __init__(self) -> None:
        self._locks: dict[int, threading.RLock] = {}

    def __call__(self) -> threading.RLock:
        """This process's, for a `with` statement."""
        return self._locks.setdefault(os.getpid(), threading.RLock())
