"""Byte offsets for blocks of known sizes: first fit on the interference graph, in several orders.

    a: 128 bytes, then b and c: 64 each, all three beside d   ->   b and c lie within a's bytes

Writing in place comes first. It ties two blocks to one offset, which can stand in the way, so
plans without it are tried too while the live-bytes bound is not met.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

from tenfuse.base.records import record
from tenfuse.memory.interference import Interference, chains_in_place, interference
from tenfuse.memory.liveness import Liveness
from tenfuse.memory.packing.problem import Buffer, plan_height
from tenfuse.memory.packing.quick import quick_plans


@record
class Placement:
    """`offsets` and `sizes` are those of the graph's nodes."""

    graph: Interference
    offsets: Sequence[int]
    sizes: Sequence[int]
    height: int


@record
class Placer:
    """Holds what does not depend on sizes, so that one problem can be solved at many shapes."""

    live: Liveness
    spaces: Sequence[str]

    @cached_property
    def apart(self) -> Interference:
        return interference(self.live)

    @cached_property
    def graphs(self) -> tuple[Interference, ...]:
        graphs = [self.apart]
        if any(self.live.handovers):
            graphs.insert(0, interference(self.live, chains_in_place(self.live, self.spaces)))
        return tuple(self._separate_spaces(graph) for graph in graphs)

    def bound(self, sizes: Sequence[int]) -> int:
        """The most bytes alive at once, where a chain in place counts as its largest block."""
        most = 0
        for blocks, handovers in zip(self.live.alive, self.live.handovers, strict=True):
            alive = sum([sizes[block] for block in blocks])
            busy: set[int] = set()
            for pair in handovers:
                if busy.isdisjoint(pair):
                    busy.update(pair)
                    alive -= min(sizes[block] for block in pair)
            most = max(most, alive)
        return most

    def place(self, sizes: Sequence[int], enough: int) -> Placement:
        """The first plan that is no higher than `enough`, or else the lowest that was found."""
        found = []
        for graph in self.graphs:
            widths = [max([sizes[block] for block in blocks]) for blocks in graph.nodes]
            buffers = [Buffer(*span, size) for span, size in zip(graph.spans, widths, strict=True)]
            for offsets in quick_plans(buffers, enough, partial(_first_fit, graph)):
                found.append(Placement(graph, offsets, widths, plan_height(buffers, offsets)))
                if found[-1].height <= enough:
                    return found[-1]
        return min(found, key=lambda placement: placement.height)

    def _separate_spaces(self, graph: Interference) -> Interference:
        if len(set(self.spaces)) <= 1:
            return graph
        spaces = [self.spaces[blocks[0]] for blocks in graph.nodes]
        neighbors = (
            tuple({*own, *(node for node, other in enumerate(spaces) if other != space)})
            for own, space in zip(graph.neighbors, spaces, strict=True)
        )
        return replace(graph, neighbors=tuple(neighbors))


def _first_fit(graph: Interference, buffers: Sequence[Buffer], order: list[int]) -> list[int]:
    placed = [(0, 0)] * len(buffers)
    for node in order:
        size = buffers[node].size
        offset = 0
        for bottom, top in sorted([placed[other] for other in graph.neighbors[node]]):
            if bottom - offset >= size:
                break
            if top > offset:
                offset = top
        placed[node] = (offset, offset + size)
    return [bottom for bottom, _ in placed]
