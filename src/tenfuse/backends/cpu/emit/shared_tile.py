"""Leave a register tile to a routine that all kernels share, where operands lie at fixed strides.

    3 rows by 2 vectors of x @ w   ->   tf_multiply_add_2_6_tile(y, x, w, their strides, 3 rows)

A tile for each count of rows in each kernel would be half of a network's code.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tenfuse.backends.cpu.emit.frame import Binding, Column, Frame
from tenfuse.backends.cpu.emit.point import Point
from tenfuse.backends.cpu.microkernels.microkernel import MOST_ROWS, unit
from tenfuse.backends.cpu.microkernels.multiply_add import MultiplyAdd
from tenfuse.backends.cpu.vector_nest import VectorNest
from tenfuse.base.dtypes import DType
from tenfuse.expr import ONE, ZERO, Index, Var, substitute
from tenfuse.expr.value import Load, Value
from tenfuse.ir.loops import Body, Call, Prefetch
from tenfuse.ir.stages import extent

# A call costs as much as four steps of the sum.
DEEP = 128
# A smaller product may be inlined into the loop around it.
_LEAST_TERMS = 1 << 14
ROW, _STEP = Var("row", None), Var("step", None)


def call_tile(
    frame: Frame,
    nest: VectorNest,
    at: Binding,
    columns: Sequence[Column],
    results: Sequence[Value],
    counts: tuple[Index, Index],
    ahead: Callable[[Binding], Body],
) -> Body:
    """Nothing if the routine cannot take it. `at` and `results` are in terms of `ROW`.

    `counts` are the rows, and whether to add to the results.
    """
    if not _is_plain_product(frame, nest):
        return ()
    (axis,), span = nest.inner, frame.span(nest.inner[0])
    points = [Point(frame, nest, {**at, axis: span.start + _STEP.index}, x) for x in columns]
    terms, weights = ([point.value(x) for point in points] for x in nest.factors)
    x, w = _strided(terms[:1], None, ROW, _STEP), _strided(weights, frame.lane, _STEP)
    if not (x and w and (y := _strided(results, frame.lane, ROW))):
        return ()
    hints = (ahead({**at, axis: span.start + n}) for n in (0, 1))
    now, then = ([x.place for x in each if isinstance(x, Prefetch)] for each in hints)
    fetching = (now[0], (then[0].index[0] - now[0].index[0]) // len(now)) if now else (w[0], ZERO)
    assert nest.microkernel
    rows = min(nest.microkernel.tile(len(columns))[0] // len(columns), MOST_ROWS)
    routine = unit(("multiply_add.h",), TF_VECTORS=len(columns), TF_ROWS=max(rows, nest.rows))
    frame.routines.append(routine)
    return (Call(f"{routine[0]}_tile", y[0], (y[1], *x, *w, span.length, *counts, *fetching)),)


def _is_plain_product(frame: Frame, nest: VectorNest) -> bool:
    plan = frame.plan
    return (
        nest.microkernel == MultiplyAdd(plan.target, DType.FLOAT32)
        and nest.rows > 1
        and len(nest.inner) == 1
        and not (nest.prologue or frame.ahead or (nest.anchor and nest.anchor.initial))
        and math.prod(plan.lengths[x] for x in (*nest.axes, *nest.inner)) >= _LEAST_TERMS
    )


def _strided(places: Sequence[Value], lane: Var | None, *axes: Var) -> tuple[Any, ...] | None:
    """The first place and its stride along each axis, if the places are vectors side by side."""
    loads = [x for x in places if isinstance(x, Load) and x.guard is ONE and len(x.loads) == 1]
    if not loads or len(loads) < len(places):
        return None
    address = loads[0].index[0]
    strides = [address.stride(axis) for axis in axes]
    if any(x is None or not x.variables.isdisjoint(axes) for x in strides):
        return None
    if lane and not all(
        address.stride(lane) is ONE and x.index[0] is address + n * extent(lane)
        for n, x in enumerate(loads)
    ):
        return None
    return substitute(loads[0], dict.fromkeys(axes, ZERO)), *strides
