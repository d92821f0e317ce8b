"""Small changes to two neighboring kernels: merge them, or shift the border between them.

    A BC   ->   ABC,   or   AB C

A stage that crosses a border takes along those of its group that would otherwise be left on the
wrong side of it.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby, islice

from tenfuse.fusion.check import Check
from tenfuse.fusion.partition import Group, Partition

# A tensor with many readers would otherwise pair each of them with all the others.
NEAREST_PARTNERS = 6
# Likewise, a mask would cost a search for cycles through all the layers before each reader.
NEAR = 16
MOST_STAGES_MOVED = 2


def neighbors(partition: Partition) -> list[tuple[Group, Group]]:
    """Each (earlier, later) that could merge, or that are near and joined by an edge."""
    order = partition.ordered()
    pairs = []
    for number, consumer in enumerate(order):
        producers, near = partition.predecessors(consumer), order[max(0, number - NEAR) : number]
        pairs += [(group, consumer) for group in reversed(near) if group in producers]
    for _, partners in groupby(partition.pairs(), key=lambda pair: pair[1]):
        pairs += islice(partners, NEAREST_PARTNERS)
    return list(dict.fromkeys(pairs))


def moves(check: Check, partition: Partition, first: Group, second: Group) -> Iterator[list[Group]]:
    """The regroupings of a pair that make no cycle. They have yet to be assessed."""
    flow, pair = check.flow, (first, second)
    blocked = bool(partition.between(pair))
    if not blocked:
        yield [first | second]
    for source, target, edges in (first, second, flow.consumers), (second, first, flow.producers):
        shared = flow.touched(target)
        for stage in sorted(source):
            moved = _closure(stage, source, edges)
            if moved is None or moved == source or shared.isdisjoint(flow.touched(moved)):
                continue
            new = [target | moved, *flow.pieces(source - moved)]
            if not blocked or partition.allows(pair, new):
                yield new


def _closure(stage: int, group: Group, edges: list[list[int]]) -> Group | None:
    found = [stage]
    for member in found:
        found += (other for other in edges[member] if other in group and other not in found)
        if len(found) > MOST_STAGES_MOVED:
            return None
    return frozenset(found)
