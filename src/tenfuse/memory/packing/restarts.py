"""Lower one part's plan by many short searches, each with its own target and order.

A search that starts badly seldom recovers, so restarts beat one long run. Their lengths follow
Luby's sequence, which grows without end: given time, a complete run finishes and settles the part.
"""

import math
from array import array
from collections.abc import Sequence
from random import Random

from tenfuse.memory.packing.budget import Budget
from tenfuse.memory.packing.merging import buffer_offsets, merge_blocks, single_blocks
from tenfuse.memory.packing.problem import Buffer, live_bound, plan_height, renumber_steps
from tenfuse.memory.packing.search import Outcome, is_searchable, search

_NODES_PER_BUFFER = 4
_FAILURE_DECAY = 0.7
_MOST_NOISE = 0.5


class Restarts:
    """`offsets` is the best plan so far and `height` its height; none is lower than `floor`."""

    def __init__(self, buffers: Sequence[Buffer], offsets: Sequence[int]) -> None:
        # Heights that matter are sums of sizes, so the search counts in their common divisor.
        self._unit = math.gcd(*(buffer.size for buffer in buffers))
        self._buffers = renumber_steps(
            [Buffer(lower, upper, size // self._unit) for lower, upper, size in buffers]
        )
        self._blocks = single_blocks(self._buffers)
        self._bound = live_bound(self._buffers)
        self._failures = array("d", [0.0]) * max(buffer.upper for buffer in self._buffers)
        self._random = Random(0)
        self._rounds = 0
        self.is_searchable = is_searchable(self._buffers)
        self.offsets = list(offsets)
        self.height = plan_height(buffers, offsets)
        self.floor = self._bound * self._unit

    def run_round(self, enough: int, budget: Budget, *, only_enough: bool) -> None:
        """Try for a height of `enough` and, unless `only_enough`, for any lower than now."""
        self._rounds += 1
        for aim, merged in (
            (self._lowest, True),
            (self._between, True),
            (self._lowest, False),
            (self._between, False),
            (self._highest, False),
        ):
            goal = max(enough, self.floor)
            if self.height <= goal or budget.is_spent or (only_enough and self.floor > enough):
                return
            highest = goal if only_enough else self.height - 1
            capacity, reserve = aim(goal // self._unit, highest // self._unit)
            self._run(capacity, reserve, merged, budget)

    def _lowest(self, goal: int, highest: int) -> tuple[int, float]:
        """With no slack the bound prunes most, which often makes this the easiest target."""
        return (self.floor // self._unit if goal == highest else goal), 0.0

    def _between(self, goal: int, highest: int) -> tuple[int, float]:
        """Left alone, a search wastes its slack at the floor. A reserve rations it by height."""
        capacity = self._random.randint(goal, highest)
        return capacity, self._random.uniform(0.5, 1) * (capacity / self._bound - 1)

    def _highest(self, goal: int, highest: int) -> tuple[int, float]:
        """To fail here proves the present plan optimal."""
        return highest, 0.0

    def _run(self, capacity: int, reserve: float, merged: bool, budget: Budget) -> None:
        random = self._random
        blocks = merge_blocks(self._blocks, random) if merged else self._blocks
        blocks = sorted(blocks, key=lambda block: block.extent)
        extents = [block.extent for block in blocks]
        # Long lifetimes first; each run draws how much size counts, and how much chance does.
        size_weight, noise = random.random(), _MOST_NOISE * random.random()
        priorities = [
            math.log(upper - lower) + size_weight * math.log(size) + random.gauss(0, noise)
            for lower, upper, size in extents
        ]
        self._failures = array("d", [_FAILURE_DECAY * count for count in self._failures])
        outcome, offsets = search(
            extents,
            capacity,
            priorities=priorities,
            failures=self._failures,
            reserve=reserve,
            node_limit=_NODES_PER_BUFFER * len(self._buffers) * _luby(self._rounds),
            budget=budget,
        )
        # Preparing a run is work too, however soon it fails.
        budget.nodes -= len(self._buffers)
        if outcome is Outcome.FOUND:
            self.offsets = [offset * self._unit for offset in buffer_offsets(blocks, offsets)]
            self.height = plan_height(extents, offsets) * self._unit
        elif outcome is Outcome.IMPOSSIBLE and not reserve and len(blocks) == len(self._blocks):
            self.floor = (capacity + 1) * self._unit


def _luby(position: int) -> int:
    """1, 1, 2, 1, 1, 2, 4, 1, ... from position 1."""
    while position & (position + 1):
        position -= (1 << (position.bit_length() - 1)) - 1
    return (position + 1) // 2
