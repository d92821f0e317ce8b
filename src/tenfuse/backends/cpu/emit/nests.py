"""The loops of each kind of nest, but for reductions in register tiles.

m[i] = max over j of x[i, j]   ->   for i: partial maxima along the lanes, then across them
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce

from tenfuse.backends.cpu.emit.borders import Tests, interiors, versions
from tenfuse.backends.cpu.emit.byte_loops import map_bytes, reduce_bytes
from tenfuse.backends.cpu.emit.frame import Binding, Column, Frame
from tenfuse.backends.cpu.emit.point import Point, stores_last
from tenfuse.backends.cpu.emit.register_tiles import RegisterTiles
from tenfuse.backends.cpu.emit.routines import multiply_panels, pack_panels, prepare_rows
from tenfuse.backends.cpu.vector_nest import VectorNest
from tenfuse.expr import (
    ZERO,
    Index,
    Op,
    Var,
    ceil_divide,
    constant,
    minimum,
    substitute,
)
from tenfuse.expr.operators import identity
from tenfuse.expr.value import Load, Value, call, const, where
from tenfuse.ir.loops import (
    Across,
    Assign,
    Body,
    Let,
    SortRow,
    Statement,
    Store,
    TransposeBlock,
)
from tenfuse.ir.stages import Reduce, Scan, Scatter, Sort, extent
from tenfuse.kernel.nests import combine

_SCALAR = Column({})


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

    cases = interiors(frame, nest)

    def step(at: Binding, column: Column, holding: Tests) -> Body:
        points = [Point(frame, nest, {**at, **row}, column, holding=holding) for row in rows]
        fetched = dict.fromkeys(x for point in points for x in point.prefetches())
        return *fetched, *stores_last(x for point in points for x in point.stores(nest.epilogue))

    def line(at: Binding) -> Body:
        def vectors(columns: list[Column]) -> Body:
            return versions(frame, cases, at, columns, partial(step, at, columns[0]))

        return map_bytes(frame, nest, at, partial(frame.sweep, nest.lane, 1, vectors))

    return frame.loops(_others(nest.axes, nest.lane, unrolled), {}, line)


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
    dtype, cases = anchor.body.dtype, interiors(frame, nest)
    empty = const(identity(combiner, dtype), dtype)

    def result(at: Binding) -> Body:
        partials = [frame.local("partial", dtype, True) for _ in range(nest.vectors)]

        def step(at: Binding, columns: list[Column], holding: Tests) -> Body:
            body: list[Statement] = []
            for part, column in zip(partials, columns, strict=False):
                point = Point(frame, nest, at, column, holding=holding)
                combined = where(column.live, combine(combiner, part, point.term()), part)
                body += [*point.prefetches(), Assign(part, combined), *point.stores(nest.prologue)]
            return stores_last(body)

        def vectors(at: Binding, columns: list[Column]) -> Body:
            return versions(frame, cases, at, columns, partial(step, at, columns))

        def line(at: Binding) -> Body:
            sweep = partial(frame.sweep, nest.lane, nest.vectors, partial(vectors, at))
            return reduce_bytes(frame, nest, at, sweep, partials[0], cases[0] if cases else ())

        steps = frame.loops(_others(nest.inner, nest.lane), at, line)
        joined = reduce(lambda a, b: call(combiner, a, b), list[Value](partials))
        value: Value = Across(dtype, "reduce", combiner, joined, frame.lane)
        if anchor.initial:
            value = call(combiner, Point(frame, nest, at, _SCALAR).initial(), value)
        total = frame.local(anchor.name, dtype, False)
        finish = Point(frame, nest, at, _SCALAR, total).stores([anchor, *nest.epilogue])
        return (*(Let(x, empty) for x in partials), *steps, Let(total, value), *finish)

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
