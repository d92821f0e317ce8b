"""What a register tile does differently for a product that `pair_products` has prepared."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.expr import Index, Op
from tenfuse.expr.value import Lookup, Value, call, cast
from tenfuse.ir.loops import Accumulate, Assign, Body, Let, Local
from tenfuse.ir.stages import extent
from tenfuse.schedule.emit.frame import Binding, Column, Frame, when
from tenfuse.schedule.emit.point import Point
from tenfuse.schedule.nests import Nest


def paired_step(frame: Frame, nest: Nest, cells: Mapping[Local, tuple[Binding, Column]]) -> Body:
    """Three terms for each total. The pairs come first, as they need the most registers."""
    pairs, singles = [], []
    for total, (at, column) in cells.items():
        first, second, third = _factors(frame, nest, at, column)
        pairs.append(Assign(total, Accumulate(total.dtype, "add_pair", (total, *first, *second))))
        singles.append(Assign(total, Accumulate(total.dtype, "add_product", (total, *third))))
    return *pairs, *singles


def paired_totals(
    frame: Frame, nest: Nest, at: Binding, columns: Sequence[Column], sums: Sequence[Value]
) -> tuple[Body, list[Value]]:
    """One row's sums less their cross terms, or where the row has none, its plain sums."""
    assert nest.anchor
    (axis,), crosses = nest.inner, nest.anchor.crosses
    points = [Point(frame, nest, at, column) for column in columns]
    totals = [frame.local("total", DType.FLOAT32, True) for _ in columns]
    lets = tuple(
        Let(total, call(Op.SUB, paired, call(Op.ADD, *map(point.value, crosses))))
        for total, paired, point in zip(totals, sums, points, strict=True)
    )

    def step(k: Index) -> Body:
        return tuple(
            Assign(total, call(Op.FMA, x, w, total))
            for total, column in zip(totals, columns, strict=True)
            for x, w in _factors(frame, nest, {**at, axis: 3 * k}, column)
        )

    def plainly() -> Body:
        clear = (Assign(total, points[0].initial()) for total in totals)
        return *clear, *frame.loop(axis, extent(axis) // 3, step)

    own = points[0].value(crosses[0])
    is_nan = Lookup(cast(call(Op.NE, own, own), DType.INT64), expr.constant(2))
    return lets + when(expr.less(0, is_nan.index), plainly), list(totals)


def _factors(frame: Frame, nest: Nest, at: Binding, column: Column) -> list[list[Value]]:
    """The element and the weights of each of the three terms from `at` on."""
    assert nest.anchor
    (axis,), factors = nest.inner, nest.anchor.factors
    points = (Point(frame, nest, {**at, axis: at[axis] + n}, column) for n in range(3))
    return [[point.value(factor) for factor in factors] for point in points]
