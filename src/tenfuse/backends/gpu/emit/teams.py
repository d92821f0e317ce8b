"""The loops of each kind of nest that teams of threads carry out.

    y[i] = sum over r of x[i, r]   ->   for each step: partial += my items;  combine the team's;
                                        the first member writes y[i]

Every loop runs equally often in all threads, and a thread that has no point is not live. So a
barrier or a shuffle may stand in any of them.
"""

from __future__ import annotations

from collections.abc import Callable

from tenfuse.backends.gpu.emit.exchange import Exchange, Team
from tenfuse.backends.gpu.emit.frame import Frame, Place, Point, combiner_of, finish
from tenfuse.backends.gpu.plan import Teams
from tenfuse.expr import ONE, ZERO, Index, Op, ceil_divide, equal
from tenfuse.expr.value import Load, Value, call, where
from tenfuse.ir.loops import Assign, Body, If, Phase, SortRow, Statement, Store
from tenfuse.ir.stages import Reduce, Scan, Scatter, Sort, extent
from tenfuse.kernel.nests import Nest, combine
from tenfuse.kernel.region import Task


class TeamLoops:
    def __init__(self, frame: Frame, nest: Nest, teams: Teams) -> None:
        self.frame, self.nest, self.teams, self.team = frame, nest, teams, Team(frame, teams)

    def emit(self) -> Body:
        frame, anchor, outer = self.frame, self.nest.anchor, self.teams.outer
        if anchor and isinstance(anchor.kind, Sort):
            return self._sort(anchor, anchor.kind)

        def row(number: Index) -> Body:
            place = frame.place(outer, number * self.team.count + self.team.number)
            if anchor is None:
                return self._map(place)
            match anchor.kind:
                case Reduce():
                    return self._reduce(anchor, place)
                case Scan():
                    return self._scan(anchor, anchor.kind, place)
                case Scatter(combiner):
                    return self._scatter(anchor, combiner, place)
            raise AssertionError(anchor.kind)

        return frame.loop("row", ceil_divide(frame.points(outer), self.team.count), row)

    def _sweep(self, row: Place, body: Callable[[list[Place]], Body]) -> Body:
        """A member's runs lie a team apart, so a warp's accesses are coalesced."""
        frame, teams, member, run = self.frame, self.teams, self.team.member, self.teams.run
        offsets = [(n // run * teams.size + member) * run + n % run for n in range(teams.items)]
        step = teams.size * teams.items
        return frame.loop(
            "step",
            ceil_divide(frame.points(teams.inner), step),
            lambda i: body([row | frame.place(teams.inner, i * step + x) for x in offsets]),
        )

    def _stores(self, points: list[Point], tasks: tuple[Task, ...]) -> Body:
        lets: list[Statement] = []
        stores = [store for point in points for store in point.stores(tasks, lets)]
        return (*lets, *stores)

    def _points(self, places: list[Place]) -> list[Point]:
        return [Point(self.frame, self.nest, place) for place in places]

    def _map(self, row: Place) -> Body:
        return self._sweep(row, lambda x: self._stores(self._points(x), self.nest.epilogue))

    def _reduce(self, anchor: Task, row: Place) -> Body:
        combiner, nothing = combiner_of(anchor)
        body: list[Statement] = []
        partial = self.frame.let("partial", nothing, body)

        def step(places: list[Place]) -> Body:
            points = self._points(places)
            total: Value = partial
            for point in points:
                total = where(point.live, combine(combiner, total, point.value(anchor.body)), total)
            return Assign(partial, total), *self._stores(points, self.nest.prologue)

        body += self._sweep(row, step)
        total = Exchange(self.frame, self.teams, anchor, body).reduce(partial)
        ending, first = finish(self.frame, self.nest, [(row, total)]), equal(self.team.member, 0)
        return (*body, *(ending if first is ONE else [If(first, ending)]))

    def _scan(self, anchor: Task, scan: Scan, row: Place) -> Body:
        combiner, nothing = combiner_of(anchor)
        frame, start = self.frame, list[Statement]()
        carry = frame.let("carry", nothing, start)

        def step(places: list[Place]) -> Body:
            if scan.reverse:
                end = extent(scan.axis) - 1
                places = [x | Place({scan.axis: end - x.at[scan.axis]}) for x in places]
            body: list[Statement] = []
            own: list[Value] = []
            for point in self._points(places):
                term = where(point.live, point.value(anchor.body), nothing)
                own.append(frame.let("own", call(combiner, own[-1], term) if own else term, body))
            before, total = Exchange(frame, self.teams, anchor, body).scan(own[-1])
            base = frame.let("base", call(combiner, carry, before), body)
            points = [
                Point(frame, self.nest, place, call(combiner, base, value))
                for place, value in zip(places, own, strict=True)
            ]
            stores = self._stores(points, self.nest.tasks)
            if any(isinstance(statement, Phase) for statement in body):
                stores = (Phase("results", stores),)
            return *body, *stores, Assign(carry, call(combiner, carry, total))

        return *start, *self._sweep(row, step)

    def _scatter(self, anchor: Task, combiner: Op | None, row: Place) -> Body:
        def update(places: list[Place]) -> Body:
            (point,) = self._points(places)
            assert anchor.place
            target, value = point.memory(anchor.place), point.value(anchor.body)
            if not isinstance(target, Load):
                return ()
            return (Store(target, call(combiner, target, value) if combiner else value),)

        return self._sweep(row, update)

    def _sort(self, anchor: Task, sort: Sort) -> Body:
        """The tile is one row, which the whole group sorts."""
        (axis,), row = anchor.inner, self.frame.place(self.teams.outer, ZERO)
        point = Point(self.frame, self.nest, Place({**row.at, axis: ZERO}))
        assert anchor.place
        order, keys = point.memory(anchor.place), point.value(anchor.body)
        assert isinstance(order, Load)
        return (SortRow(order, keys, extent(axis), sort.descending),)
