"""Combine the values that the members of a team hold, in a fixed order.

    a sum over 128 threads   ->   5 shuffles in each warp, then 4 totals through shared memory

A cluster of members goes first: by shuffles where it is a warp, and else through scratch. The
clusters' totals then meet in scratch. Every thread must run these statements, live or not.
"""

from __future__ import annotations

from collections.abc import Callable

from tenfuse.backends.gpu.emit.frame import Frame, combiner_of
from tenfuse.backends.gpu.plan import Teams, of_clusters, of_members
from tenfuse.expr import ONE, Index, constant, equal, less
from tenfuse.expr.value import Load, Value, call, where
from tenfuse.ir.loops import Assign, If, Local, Phase, Shuffle, Statement, Store
from tenfuse.kernel.region import Task


class Team:
    """A thread's view: it is `member` of the team `number`, of which there are `count`."""

    def __init__(self, frame: Frame, teams: Teams) -> None:
        self.count, thread = frame.plan.threads // teams.size, frame.thread
        if teams.interleaved:
            self.member, self.number = thread // self.count, thread % self.count
        else:
            self.number, self.member = thread // teams.size, thread % teams.size
        # From one member's thread to the next one's.
        self.step = self.count if teams.interleaved else 1


class Exchange:
    """Adds its statements to `body`."""

    def __init__(self, frame: Frame, teams: Teams, anchor: Task, body: list[Statement]) -> None:
        self.frame, self.teams, self.body = frame, teams, body
        self.team, self.dtype = Team(frame, teams), anchor.body.dtype
        self.combiner, self.nothing = combiner_of(anchor)
        self.clusters = teams.size // teams.cluster
        self.within = self.team.member % teams.cluster
        self.distances = [1 << power for power in range(teams.cluster.bit_length() - 1)]

    def reduce(self, value: Value) -> Value:
        """The team's total, which only its first member gets."""
        if self.teams.shuffles:
            for distance in self.distances:
                other = Shuffle(self.dtype, value, self.frame.thread + distance)
                value = self._let("total", call(self.combiner, value, other))
        elif self.teams.size > 1:
            value = self._over_members(value, equal(self.within, 0))[1]
        return self._over_clusters(value, equal(self.team.member, 0))[1]

    def scan(self, value: Value) -> tuple[Value, Value]:
        """For every member, the total of those before it and the total of all."""
        before: Value = self.nothing
        if self.teams.shuffles and self.teams.size > 1:
            thread = self.frame.thread
            for distance in self.distances:
                joined = call(self.combiner, Shuffle(self.dtype, value, thread - distance), value)
                value = self._let("running", where(less(self.within, distance), value, joined))
            previous = Shuffle(self.dtype, value, thread - 1)
            before = self._let("before", where(less(0, self.within), previous, before))
            last = thread - self.within + self.teams.cluster - 1
            value = self._let("total", Shuffle(self.dtype, value, last))
        elif self.teams.size > 1:
            before, value = self._over_members(value, ONE)
        if self.clusters == 1:
            return before, value
        earlier, value = self._over_clusters(value, ONE)
        return call(self.combiner, earlier, before), value

    def _over_members(self, value: Value, wanted: Index) -> tuple[Value, Value]:
        def slot(member: Index) -> Index:
            return self.frame.thread + (member - self.within) * self.team.step

        name = of_members(self.dtype)
        return self._through(name, slot, self.teams.cluster, self.within, value, ONE, wanted)

    def _over_clusters(self, value: Value, wanted: Index) -> tuple[Value, Value]:
        def slot(cluster: Index) -> Index:
            return self.team.number + cluster * self.team.count

        if self.clusters == 1:
            return self.nothing, value
        name, own = of_clusters(self.dtype), self.team.member // self.teams.cluster
        return self._through(name, slot, self.clusters, own, value, equal(self.within, 0), wanted)

    def _through(
        self,
        block: str,
        slot: Callable[[Index], Index],
        count: int,
        own: Index,
        value: Value,
        writes: Index,
        reads: Index,
    ) -> tuple[Value, Value]:
        """Write one of `count` slots, and gather those before it, and all of them."""
        written = Store(Load(self.dtype, block, (slot(own),), writes), value)
        self.body.append(Phase(f"write {block}", (written,)))
        before, total = self._let("before", self.nothing), self._let("total", self.nothing)

        def step(number: Index) -> tuple[Statement, ...]:
            other = Load(self.dtype, block, (slot(number),), ONE)
            noted = Assign(before, where(equal(number, own), total, before))
            return *([noted] if reads is ONE else []), Assign(
                total, call(self.combiner, total, other)
            )

        gather = self.frame.loop("slot", constant(count), step)
        self.body.append(Phase(f"read {block}", gather if reads is ONE else (If(reads, gather),)))
        return before, total

    def _let(self, stem: str, value: Value) -> Local:
        return self.frame.let(stem, value, self.body)
