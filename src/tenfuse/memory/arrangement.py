"""Build arrangements, and turn them into offsets: as numbers for one shape, or as formulas.

    at one shape: a at 0, b at 64, c at 0   ->   for every shape: b lies above a and c

Whatever order the blocks had at that shape, each ends up above its neighbors that came earlier,
so no two neighbors overlap at any shape.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tenfuse.expr import Index, Var
from tenfuse.ir.memory import Arrangement, MemoryPlan, Slot
from tenfuse.memory.compare_sizes import largest, maxima
from tenfuse.memory.liveness import members
from tenfuse.memory.place_blocks import Placement

Sizes = Mapping[Var, int]


def offsets(plan: MemoryPlan, sizes: Sizes) -> dict[str, int]:
    """Each block's offset in a call at these sizes."""
    lowest = min(plan.arrangements, key=lambda slots: arrangement_height(slots, sizes))
    return arrangement_offsets(lowest, sizes)


def height(plan: MemoryPlan, sizes: Sizes) -> int:
    """The bytes of workspace that a call at these sizes uses."""
    return min(arrangement_height(slots, sizes) for slots in plan.arrangements)


def arrangement_offsets(slots: Arrangement, sizes: Sizes) -> dict[str, int]:
    extents = zip(slots, _extents(slots, sizes), strict=True)
    return {name: bottom for slot, (bottom, _) in extents for name in slot.members}


def arrangement_height(slots: Arrangement, sizes: Sizes) -> int:
    return max((top for _, top in _extents(slots, sizes)), default=0)


def evaluate_sizes(formulas: Sequence[Index], sizes: Sizes) -> list[int]:
    """A formula can be negative at a shape that the program refuses. That counts as 0."""
    values = {formula: max(0, formula.evaluate(sizes)) for formula in set(formulas)}
    return [values[formula] for formula in formulas]


def stack(
    groups: Sequence[Sequence[int]], names: Sequence[str], sizes: Sequence[Index]
) -> Arrangement:
    """One slot for each group of blocks, each on top of the one before."""
    return tuple(
        Slot(
            tuple(names[block] for block in blocks),
            largest(sizes[block] for block in blocks),
            (position - 1,) if position else (),
        )
        for position, blocks in enumerate(groups)
    )


def generalize(placement: Placement, names: Sequence[str], sizes: Sequence[Index]) -> Arrangement:
    """Nodes of one size on the same slots become one slot, so repeated layers add few."""
    graph = placement.graph
    slot_of: dict[int, int] = {}
    numbers: dict[tuple[Index, int], int] = {}
    blocks_of: list[list[int]] = []
    beneath: list[int] = []  # for each slot, the set of all that it rests on, directly or not
    extents = list(zip(placement.offsets, placement.sizes, strict=True))
    for node in sorted(range(len(graph.nodes)), key=extents.__getitem__):
        lower = implied = 0
        for other in graph.neighbors[node]:
            if other in slot_of:
                lower |= 1 << slot_of[other]
                implied |= beneath[slot_of[other]]
        size = largest(sizes[block] for block in graph.nodes[node])
        slot_of[node] = numbers.setdefault((size, lower & ~implied), len(numbers))
        if slot_of[node] == len(blocks_of):
            blocks_of.append([])
            beneath.append(lower | implied)
        blocks_of[slot_of[node]] += graph.nodes[node]
    return tuple(
        Slot(tuple(names[block] for block in blocks), size, members(below)[::-1])
        for (size, below), blocks in zip(numbers, blocks_of, strict=True)
    )


def formulas(slots: Arrangement) -> tuple[dict[str, Index], list[Index]]:
    """Each block's offset, and sums of sizes of which the largest is the height."""
    found: dict[str, Index] = {}
    tops: list[list[Index]] = []
    for slot in slots:
        bottoms = maxima(top for below in slot.below for top in tops[below])
        found |= dict.fromkeys(slot.members, largest(bottoms))
        tops.append([bottom + slot.size for bottom in bottoms])
    return found, maxima(top for candidates in tops for top in candidates)


def _extents(slots: Arrangement, sizes: Sizes) -> list[tuple[int, int]]:
    extents: list[tuple[int, int]] = []
    for slot, size in zip(slots, evaluate_sizes([s.size for s in slots], sizes), strict=True):
        bottom = max([extents[below][1] for below in slot.below], default=0)
        extents.append((bottom, bottom + size))
    return extents
