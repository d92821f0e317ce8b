"""How much work a packing may still do: seconds, search nodes, or whichever ends first.

Nodes alone never read the clock, so they give the same plan on every run.
"""

import math
import time


class Budget:
    def __init__(self, seconds: float | None, nodes: int | None) -> None:
        if seconds is None and nodes is None:
            raise ValueError("a packing needs a budget: give seconds, nodes or both")
        self._deadline = None if seconds is None else time.monotonic() + seconds
        self.nodes = math.inf if nodes is None else nodes

    @property
    def is_late(self) -> bool:
        return self._deadline is not None and time.monotonic() >= self._deadline

    @property
    def is_spent(self) -> bool:
        return self.nodes <= 0 or self.is_late
