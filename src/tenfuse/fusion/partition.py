"""A division of the stages into groups that can run one after another.

    a -> b -> c and a -> c:   {a, b} or {b, c} may form, but {a, c} would wait for b, and b for it

Groups keep a topological rank, so a change is checked only among the groups ranked within it.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from tenfuse.ir.stages import Stages

Group = frozenset[int]


class Dataflow:
    """The edges between stages, by position, and the tensors that each stage touches."""

    def __init__(self, program: Stages) -> None:
        position = program.position
        self.size = len(program.stages)
        self.producers = [[position[n] for n in s.reads if n in position] for s in program.stages]
        self.consumers = [program.readers[stage.name] for stage in program.stages]
        self.tensors = [(stage.name, *stage.reads) for stage in program.stages]

    def touched(self, group: Group) -> set[str]:
        return {name for stage in group for name in self.tensors[stage]}

    def pieces(self, stages: Group) -> list[Group]:
        """The parts of `stages` that common tensors hold together. No edge joins two of them."""
        users: dict[str, list[int]] = {}
        for stage in stages:
            for name in self.tensors[stage]:
                users.setdefault(name, []).append(stage)
        pieces, left = [], set(stages)
        while left:
            piece = [min(left)]
            left.remove(piece[0])
            for stage in piece:
                for name in self.tensors[stage]:
                    for other in users.pop(name, ()):
                        if other in left:
                            left.remove(other)
                            piece.append(other)
            pieces.append(frozenset(piece))
        return pieces


class Partition:
    def __init__(self, flow: Dataflow, groups: Iterable[Group] | None = None) -> None:
        """`groups` are in an order of execution. By default each stage is alone."""
        if groups is None:
            groups = (frozenset({stage}) for stage in range(flow.size))
        self.flow = flow
        self._rank: dict[Group, tuple[int, ...]] = {g: (n,) for n, g in enumerate(groups)}
        self.owner = {stage: group for group in self._rank for stage in group}
        self._changes = 0

    def __contains__(self, group: Group) -> bool:
        return group in self._rank

    def successors(self, group: Group) -> set[Group]:
        return {self.owner[c] for s in group for c in self.flow.consumers[s] if c not in group}

    def predecessors(self, group: Group) -> set[Group]:
        return {self.owner[p] for s in group for p in self.flow.producers[s] if p not in group}

    def ordered(self) -> list[Group]:
        """An order of execution, as near to that of the stages as the groups allow."""
        order = sort_groups(self.flow, self._rank, max)
        assert order is not None
        return order

    def between(self, groups: Collection[Group]) -> list[Group]:
        """The other groups on paths from one of `groups` to another, earliest first."""
        found: set[Group] = set(groups)
        passed = sorted(self._passed(groups), key=self._rank.__getitem__)
        for group in reversed(passed):
            if not found.isdisjoint(self.successors(group)):
                found.add(group)
        return [group for group in passed if group in found]

    def allows(self, old: Collection[Group], new: Collection[Group]) -> bool:
        return sort_groups(self.flow, [*new, *self._passed(old)], max) is not None

    def replace(self, old: Collection[Group], new: Collection[Group]) -> bool:
        """Regroup the stages of `old` as `new`, unless that makes a cycle."""
        order = sort_groups(self.flow, [*new, *self._passed(old)], max)
        if order is None:
            return False
        last = max(self._rank.pop(group) for group in old)
        self._changes += 1
        for number, group in enumerate(order):
            # These sort after `last`, and before every rank that was after it.
            self._rank[group] = (*last, -self._changes, number) if number else last
        self.owner.update((stage, group) for group in new for stage in group)
        return True

    def pairs(self) -> Iterator[tuple[Group, Group]]:
        """Each (earlier, later) that touch a common tensor and could merge without a cycle.

        One sweep, with sets of groups as bits, so that a tensor which every layer reads does not
        cost a search for each two of its readers. For one `later`, the nearest comes first.
        """
        order = self.ordered()
        touched = [self.flow.touched(group) for group in order]
        inputs = [self.predecessors(group) for group in order]
        last_touch = {name: n for n, names in enumerate(touched) for name in names}
        last_read = {group: n for n, groups in enumerate(inputs) for group in groups}
        number_of = {group: n for n, group in enumerate(order)}
        ancestors: dict[Group, int] = {}
        touchers: dict[str, int] = {}
        for number, group in enumerate(order):
            direct = distant = partners = 0
            for source in inputs[number]:
                direct |= 1 << number_of[source]
                distant |= (
                    ancestors[source] if last_read[source] > number else ancestors.pop(source)
                )
            if group in last_read:
                ancestors[group] = direct | distant
            for name in touched[number]:
                earlier = touchers.pop(name, 0)
                partners |= earlier
                if last_touch[name] > number:
                    touchers[name] = earlier | 1 << number
            partners &= ~distant
            while partners:
                nearest = partners.bit_length() - 1
                partners ^= 1 << nearest
                yield order[nearest], group

    def _passed(self, groups: Collection[Group]) -> set[Group]:
        """What depends on `groups`, and is ranked before the last of them."""
        last = max(self._rank[group] for group in groups)
        passed: set[Group] = set()
        pending = [group for group in groups if self._rank[group] < last]
        while pending:
            for successor in self.successors(pending.pop()):
                fresh = successor not in passed and successor not in groups
                if fresh and self._rank[successor] < last:
                    passed.add(successor)
                    pending.append(successor)
        return passed


def sort_groups(
    flow: Dataflow, groups: Iterable[Group], priority: Callable[[Group], Any]
) -> list[Group] | None:
    """A topological order by the edges among `groups`, least priority first. None for a cycle."""
    listed = list(groups)
    successors = edges_among(flow, listed)
    waiting = [0] * len(listed)
    for targets in successors:
        for target in targets:
            waiting[target] += 1
    ready = sorted((priority(listed[n]), n) for n, count in enumerate(waiting) if not count)
    order = []
    while ready:
        _, number = heapq.heappop(ready)
        order.append(listed[number])
        for target in successors[number]:
            waiting[target] -= 1
            if not waiting[target]:
                heapq.heappush(ready, (priority(listed[target]), target))
    return order if len(order) == len(listed) else None


def edges_among(flow: Dataflow, groups: list[Group]) -> list[list[int]]:
    """For each of `groups`, the positions in that list of those that read from it."""
    number_of = {stage: number for number, group in enumerate(groups) for stage in group}
    successors: list[list[int]] = [[] for _ in groups]
    for number, group in enumerate(groups):
        sources = {number_of.get(p, number) for stage in group for p in flow.producers[stage]}
        for source in sources - {number}:
            successors[source].append(number)
    return successors
