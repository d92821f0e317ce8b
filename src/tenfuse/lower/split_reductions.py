"""Give the threads work in a long reduction with few results, by reducing in two steps.

    s = sum over i, j of x[i, j]   ->   p[i] = sum over j of x[i, j];  s = sum over i of p[i]

The first step can then share a kernel with the reduction's producers. A vector times a wide
matrix is also summed in two steps, the first over a few rows, so that memory is read in order.
"""

from __future__ import annotations

import math
from dataclasses import replace

from tenfuse.expr import Var, ceil_divide, constant, less, product, substitute
from tenfuse.expr.operators import identity
from tenfuse.expr.value import Load, axis, const, load, only_if
from tenfuse.ir.stages import Reduce, Stage, Stages, extent, indices
from tenfuse.lower.split_axes import split_axis

_FEW_RESULTS = 4
_LONG = 1 << 15
_SHORTEST_PART = 256
_RAGGED_PART = 4096
# A processor fetches ahead within a page, and on only so many pages at once.
_PAGE_BYTES, _ROWS_AT_ONCE = 4096, range(32, 15, -1)
_UNCACHED_BYTES = 1 << 21


def split_reductions(program: Stages) -> Stages:
    return replace(program, stages=tuple(x for s in program.stages for x in _steps(s, program)))


def _in_ragged_parts(stage: Stage) -> Stage:
    """With its last axis in parts of one length, the last of them filled up with the identity."""
    kind = stage.kind
    assert isinstance(kind, Reduce)
    *outer, last = kind.axes
    part, within = (
        Var("part", ceil_divide(extent(last), _RAGGED_PART)),
        axis("within", _RAGGED_PART),
    )
    position = part.index * _RAGGED_PART + within.index
    nothing = const(identity(kind.combiner, stage.dtype), stage.dtype)
    body = only_if(less(position, extent(last)), substitute(stage.body, {last: position}), nothing)
    return replace(stage, kind=replace(kind, axes=(*outer, part, within)), body=body)


def _rows_at_once(stage: Stage, program: Stages) -> int | None:
    """For a product that goes once down the columns of a large input, whose rows fill pages."""
    depth, everything = stage.inner_axes[-1], {*stage.axes, *stage.inner_axes}
    length, size = extent(depth).value or 0, stage.dtype.bytes
    if length < 2 * _ROWS_AT_ONCE[0] or program.iterations(stage) * size <= _UNCACHED_BYTES:
        return None
    for matrix in stage.factors:
        if isinstance(matrix, Load) and matrix.variables >= everything:
            is_input = not (matrix.buffer in program.position or matrix.buffer in program.constants)
            step = matrix.index[0].stride(depth) if is_input else None
            if step is not None and (step.value or 0) * size >= _PAGE_BYTES:
                return next((rows for rows in _ROWS_AT_ONCE if length % rows == 0), None)
    return None


def _steps(stage: Stage, program: Stages) -> list[Stage]:
    typical = program.signature.typical
    if not isinstance(stage.kind, Reduce) or program.iterations(stage) < _LONG:
        return [stage]
    last, shortest = stage.inner_axes[-1], _SHORTEST_PART
    if rows := _rows_at_once(stage, program):
        stage, shortest = split_axis(stage, last, constant(rows)), rows
    elif product(stage.shape).evaluate(typical) >= _FEW_RESULTS:
        return [stage]
    elif extent(last).evaluate(typical) >= _LONG:
        length = extent(last).value or 1
        sizes = range(math.isqrt(length) * 8, _SHORTEST_PART, -1)
        if factors := [size for size in sizes if length % size == 0]:
            stage = split_axis(stage, last, constant(max(factors, key=lambda size: size & -size)))
        else:
            stage = _in_ragged_parts(stage)
    kind = stage.kind
    assert isinstance(kind, Reduce)
    for count in reversed(range(1, len(kind.axes))):
        outer, inner = kind.axes[:count], kind.axes[count:]
        if product(map(extent, inner)).evaluate(typical) >= shortest:
            axes = (*outer, *stage.axes) if rows else (*stage.axes, *outer)
            first = replace(stage, name=f"{stage.name}p", axes=axes, kind=replace(kind, axes=inner))
            partial = load(stage.dtype, first.name, indices(axes))
            second = replace(stage, kind=replace(kind, axes=outer), body=partial)
            return [first.numbered(), second.numbered()]
    return [stage]
