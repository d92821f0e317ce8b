"""The loops of each kind of nest, but for reductions in register tiles.

m[i] = max over j of x[i, j]   ->   for i: partial maxima along the lanes, then across them
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import combinations

from tenfuse.backends.cpu.emit.frame import Binding, Column, Frame, when
from tenfuse.backends.cpu.emit.point import Point, stores_last
from tenfuse.backends.cpu.emit.register_tiles import RegisterTiles
from tenfuse.backends.cpu.emit.routines import multiply_panels, pack_panels, prepare_rows
from tenfuse.backends.cpu.vector_nest import VectorNest
from tenfuse.expr import (
    ONE,
    ZERO,
    Index,
    Op,
    Var,
    at_most,
    ceil_divide,
    constant,
    minimum,
    product,
    substitute,
    walk,
)
from tenfuse.expr.index import Positive
from tenfuse.expr.operators import identity
from tenfuse.expr.value import Load, Value, call, const, where
from tenfuse.ir.loops import Across, Assign, Body, Let, SortRow, Statement, Store, TransposeBlock
from tenfuse.ir.stages import Reduce, Scan, Scatter, Sort, extent
from tenfuse.kernel.nests import combine

_SCALAR = Column({})
_MOST_BOUNDS = 16


def emit_nest(frame: Frame, nest: VectorNest) -> Body:
    match nest.anchor and nest.anchor.kind:
        case None:
            return _transpose(frame, nest) if nest.transposes else _map(frame, nest)
        case Reduce(combiner):
            if nest.prepares:
                return prepare_rows(frame, nest)
            if nest.packs:
                return pack_panels(frame, nest)
            if nest.routine:
                return multiply_panels(frame, nest)
            if nest.register_tiled:
                return RegisterTiles(frame, nest, combiner).emit()
            return _reduce_along_lanes(frame, nest, combiner)
        case Scan(axis=axis) as scan:
            return (_scan_along_lanes if axis is nest.lane else _scan_across_lanes)(
                frame, nest, scan
            )
        case Scatter() as scatter:
            return _scatter(frame, nest, scatter)
        case Sort() as sort:
            return _sort(frame, nest, sort)
    raise AssertionError(nest.anchor)


def _others(axes: tuple[Var, ...], *taken: Var | None) -> list[Var]:
    return [axis for axis in axes if axis not in taken]


def _map(frame: Frame, nest: VectorNest) -> Body:
    whole = nest.row and frame.span(nest.row).length is extent(nest.row)
    unrolled = nest.row if whole else None
    rows = [{unrolled: constant(n)} for n in range(nest.rows)] if unrolled else [{}]

    bounds = [] if unrolled else _bounds_along_lanes(nest)

    def step(at: Binding, column: Column) -> Body:
        if not bounds or column.live is not ONE:
            return compute(at, column, ())
        ends = ({frame.lane: constant(n)} for n in (0, frame.lanes - 1))
        corners = [{**at, **{x: substitute(y, end) for x, y in column.at.items()}} for end in ends]
        inside = product(substitute(test.index, x) for test in bounds for x in corners)
        return when(inside, lambda: compute(at, column, bounds), lambda: compute(at, column, ()))

    def compute(at: Binding, column: Column, holding: Sequence[Positive]) -> Body:
        points = [Point(frame, nest, {**at, **row}, column, holding=holding) for row in rows]
        fetched = dict.fromkeys(x for point in points for x in point.prefetches())
        return *fetched, *stores_last(x for point in points for x in point.stores(nest.epilogue))

    def line(at: Binding) -> Body:
        return frame.sweep(nest.lane, 1, lambda columns: step(at, columns[0]))

    return frame.loops(_others(nest.axes, nest.lane, unrolled), {}, line)


def _bounds_along_lanes(nest: VectorNest) -> list[Positive]:
    """The tests that guard a stencil's reads. Away from a border all hold, and need no mask."""
    lane = nest.lane
    tests = [x for x in walk(*(load.guard for load in nest.loads)) if isinstance(x, Positive)]
    if not lane or not any(lane in x.variables for x in tests):
        return []
    if len(tests) > _MOST_BOUNDS or any(
        x.reads_data or x.operand.stride(lane) is None for x in tests
    ):
        return []
    exclusive = any(at_most(a.operand + b.operand, 1) for a, b in combinations(tests, 2))
    return [] if exclusive else tests


def _transpose(frame: Frame, nest: VectorNest) -> Body:
    """Square by square, in registers."""
    (task,), row, lane, lanes = nest.epilogue, nest.row, nest.lane, frame.lanes
    assert row and lane
    rows, columns = frame.span(row), frame.span(lane)

    def square(at: Binding, i: Index, j: Index) -> Body:
        step = Var("step", None)

        def corner(place: Value, down: Index, right: Index) -> Load:
            start = {row: rows.start + i * lanes + down, lane: columns.start + j * lanes + right}
            assert isinstance(place, Load)
            found = Point(frame, nest, {**at, **start}, _SCALAR).memory(place)
            assert isinstance(found, Load)
            return found

        target = corner(task.place or task.own, step.index, ZERO)
        origin = corner(task.body, ZERO, step.index)
        target_stride, origin_stride = target.index[0].stride(step), origin.index[0].stride(step)
        assert target_stride is not None and origin_stride is not None
        target, origin = (substitute(x, {step: ZERO}) for x in (target, origin))
        sides = (
            minimum(lanes, x.length - n * lanes) if x.remainder(lanes) != 0 else constant(lanes)
            for x, n in ((rows, i), (columns, j))
        )
        return (TransposeBlock(target, target_stride, origin, origin_stride, *sides),)

    def plane(at: Binding) -> Body:
        down, right = ceil_divide(rows.length, lanes), ceil_divide(columns.length, lanes)
        return frame.loop(row, down, lambda i: frame.loop(lane, right, lambda j: square(at, i, j)))

    return frame.loops(_others(nest.axes, row, lane), {}, plane)


def _reduce_along_lanes(frame: Frame, nest: VectorNest, combiner: Op) -> Body:
    anchor = nest.anchor
    assert anchor
    dtype = anchor.body.dtype

    def result(at: Binding) -> Body:
        partials = [frame.local("partial", dtype, True) for _ in range(nest.vectors)]

        def step(at: Binding, columns: list[Column]) -> Body:
            body: list[Statement] = []
            for partial, column in zip(partials, columns, strict=False):
                point = Point(frame, nest, at, column)
                combined = where(column.live, combine(combiner, partial, point.term()), partial)
                body += [
                    *point.prefetches(),
                    Assign(partial, combined),
                    *point.stores(nest.prologue),
                ]
            return stores_last(body)

        steps = frame.loops(
            _others(nest.inner, nest.lane),
            at,
            lambda at: frame.sweep(nest.lane, nest.vectors, lambda x: step(at, x)),
        )
        joined = reduce(lambda a, b: call(combiner, a, b), list[Value](partials))
        value: Value = Across(dtype, "reduce", combiner, joined, frame.lane)
        if anchor.initial:
            value = call(combiner, Point(frame, nest, at, _SCALAR).initial(), value)
        total, empty = (
            frame.local(anchor.name, dtype, False),
            const(identity(combiner, dtype), dtype),
        )
        finish = Point(frame, nest, at, _SCALAR, total).stores([anchor, *nest.epilogue])
        return (*(Let(partial, empty) for partial in partials), *steps, Let(total, value), *finish)

    # The few rows of a split stream take each of its elements while that is at hand.
    first = frame.plan.streamed if frame.plan.split else None
    return frame.loops(sorted(nest.axes, key=lambda axis: axis is not first), {}, result)


def _scan_along_lanes(frame: Frame, nest: VectorNest, scan: Scan) -> Body:
    assert nest.anchor
    dtype, axis, combiner = nest.anchor.body.dtype, scan.axis, scan.combiner

    def row(at: Binding) -> Body:
        carry = frame.local("carry", dtype, True)

        def step(columns: list[Column]) -> Body:
            column = replace(columns[0], at={axis: _directed(scan, columns[0].at[axis])})
            own, result = frame.local("own", dtype, True), frame.local("scanned", dtype, True)
            term = Point(frame, nest, at, column).term()
            last = Across(dtype, "splat_last", None, own, frame.lane)
            return (
                *Point(frame, nest, at, column).prefetches(),
                Let(own, Across(dtype, "scan", combiner, term, frame.lane)),
                Let(result, call(combiner, carry, own)),
                Assign(carry, call(combiner, carry, last)),
                *Point(frame, nest, at, column, result).stores(nest.tasks),
            )

        return Let(carry, Point(frame, nest, at, _SCALAR).initial()), *frame.sweep(axis, 1, step)

    return frame.loops(_others(nest.axes, axis), {}, row)


def _scan_across_lanes(frame: Frame, nest: VectorNest, scan: Scan) -> Body:
    assert nest.anchor
    dtype = nest.anchor.body.dtype

    def strip(at: Binding, columns: list[Column]) -> Body:
        totals = [frame.local("total", dtype, nest.lane is not None) for _ in columns]

        def step(i: Index) -> Body:
            here, body = {**at, scan.axis: _directed(scan, i)}, []
            for total, column in zip(totals, columns, strict=True):
                term = Point(frame, nest, here, column).term()
                body += [Assign(total, call(scan.combiner, total, term))]
                body += Point(frame, nest, here, column, total).stores(nest.tasks)  # type: ignore[arg-type]
            return tuple(body)

        empty = Point(frame, nest, at, _SCALAR).initial()
        return *(Let(total, empty) for total in totals), *frame.loop(
            scan.axis, extent(scan.axis), step
        )

    outer = _others(nest.axes, scan.axis, nest.lane)
    return frame.loops(
        outer, {}, lambda at: frame.sweep(nest.lane, nest.vectors, lambda x: strip(at, x))
    )


def _directed(scan: Scan, position: Index) -> Index:
    return extent(scan.axis) - 1 - position if scan.reverse else position


def _scatter(frame: Frame, nest: VectorNest, scatter: Scatter) -> Body:
    def update(at: Binding, column: Column) -> Body:
        point = Point(frame, nest, at, column)
        assert nest.anchor and nest.anchor.place
        place, value = point.memory(nest.anchor.place), point.term()
        if not isinstance(place, Load):
            return ()
        result = frame.local("updated", value.dtype, nest.lane is not None)
        combined = call(scatter.combiner, place, value) if scatter.combiner else value
        return Let(result, combined), Store(place, result)

    def line(at: Binding) -> Body:
        return frame.sweep(
            nest.lane,
            nest.vectors,
            lambda columns: stores_last(x for column in columns for x in update(at, column)),
        )

    return frame.loops(_others(scatter.axes, nest.lane), {}, line)


def _sort(frame: Frame, nest: VectorNest, sort: Sort) -> Body:
    def row(at: Binding) -> Body:
        point = Point(frame, nest, {**at, nest.inner[0]: ZERO}, _SCALAR)
        assert nest.anchor and nest.anchor.place
        order, keys = point.memory(nest.anchor.place), point.term()
        assert isinstance(order, Load) and isinstance(keys, Load)
        first = sort.first if sort.keys else None
        return (SortRow(order, keys, extent(nest.inner[0]), sort.descending, sort.wanted, first),)

    return frame.loops(nest.axes, {}, row)
