"""The lowest plan that a budget allows: first fit, then the exact search on the highest part.

The search needs a C compiler, which is not called when first fit is enough. The first plan is
always finished, so a problem of tens of thousands of buffers can overrun a short time budget.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tenfuse.memory.packing.budget import Budget
from tenfuse.memory.packing.parts import split_plan
from tenfuse.memory.packing.problem import Buffer, live_bound, plan_height
from tenfuse.memory.packing.quick import quick_plans
from tenfuse.memory.packing.restarts import Restarts


@dataclass(frozen=True)
class Packing:
    offsets: list[int]
    height: int
    bound: int  # the most bytes alive at once
    # No plan is lower. Or, where `height` is above the capacity that was asked for: none fits.
    proven: bool


def pack(
    buffers: Sequence[Buffer],
    *,
    seconds: float | None = None,
    nodes: int | None = None,
    capacity: int | None = None,
) -> Packing:
    """With `capacity`, stop at the first plan that fits. With `nodes` alone, results repeat."""
    budget = Budget(seconds, nodes)
    bound = live_bound(buffers)
    enough = bound if capacity is None else capacity
    offsets: list[int] = []
    height = None
    for plan in quick_plans(buffers, bound):
        if height is None or plan_height(buffers, plan) < height:
            offsets, height = plan, plan_height(buffers, plan)
        if height <= enough or enough < bound or budget.is_late:
            break
    floor = bound
    if plan_height(buffers, offsets) > enough >= bound and not budget.is_spent:
        offsets, floor = _search_parts(buffers, offsets, bound, capacity, budget)
    height = plan_height(buffers, offsets)
    proven = height == floor or (capacity is not None and capacity < floor)
    return Packing(offsets, height, bound, proven)


def _search_parts(
    buffers: Sequence[Buffer], plan: list[int], floor: int, capacity: int | None, budget: Budget
) -> tuple[list[int], int]:
    """A plan that is no higher, and a height that no plan is below."""
    parts, offsets = split_plan(buffers, plan)
    searches = []
    for indices, base in parts:
        members = [buffers[index] for index in indices]
        inner_offsets = [offsets[index] - base for index in indices]
        if base + plan_height(members, inner_offsets) > floor:
            searches.append((base, Restarts(members, inner_offsets), indices))
    while searches and not budget.is_spent:
        base, highest, _ = max(searches, key=lambda search: search[0] + search[1].height)
        enough = floor if capacity is None else capacity
        if base + highest.height <= enough or enough < floor or not highest.is_searchable:
            break
        highest.run_round(enough - base, budget, only_enough=capacity is not None)
        floor = max(floor, base + highest.floor)
    for base, restarts, indices in searches:
        for index, offset in zip(indices, restarts.offsets, strict=True):
            offsets[index] = base + offset
    return offsets, floor
