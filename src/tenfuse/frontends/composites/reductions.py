"""Reductions, scans and rankings that take more than one primitive."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.expr import Op, Size
from tenfuse.expr.operators import identity
from tenfuse.frontends import known, views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites.indexing import take_along_axis
from tenfuse.frontends.composites.shaping import move_axis
from tenfuse.frontends.primitives import argsort, cast, elementwise, reduce, scan, where


def mean(x: Tensor, axes: Sequence[int], *, keepdims: bool = False) -> Tensor:
    """The mean of integers is truncated."""
    count = expr.product(x.shape[axis] for axis in {views.axis_of(x, axis) for axis in axes})
    wide = x.dtype.arithmetic if x.dtype.is_float or x.dtype.bytes == 8 else DType.INT64
    return cast(reduce(Op.ADD, cast(x, wide), axes, keepdims=keepdims) / count, x.dtype)


def as_float(x: Tensor) -> Tensor:
    """`x` in the float type that computes for it."""
    return cast(x, x.dtype.arithmetic if x.dtype.is_float else DType.FLOAT64)


def log_sum_exp(x: Tensor, axes: Sequence[int], *, keepdims: bool = False) -> Tensor:
    wide = as_float(x)
    peak = reduce(Op.MAX, wide, axes, keepdims=True)
    peak = where(elementwise(Op.ABS, peak) < math.inf, peak, 0.0)
    total = reduce(Op.ADD, elementwise(Op.EXP, wide - peak), axes, keepdims=keepdims)
    return cast(elementwise(Op.LOG, total) + views.reshape(peak, total.shape), x.dtype)


def arg_extreme(
    combiner: Op, x: Tensor, axis: int, *, keepdims: bool = False, last: bool = False
) -> Tensor:
    """Where the first (or last) maximum or minimum is. As in NumPy, NaN is both."""
    axis = views.axis_of(x, axis)
    size = x.shape[axis]
    x.builder.require(expr.less(0, size), "an axis of size {} has no extreme element", size)
    hit = elementwise(Op.EQ, x, reduce(combiner, x, [axis], keepdims=True))
    hit = hit | elementwise(Op.NE, x, x) if x.dtype.is_float else hit
    candidates = where(hit, views.positions(x.builder, x.shape, axis), 0 if last else size - 1)
    return reduce(Op.MAX if last else Op.MIN, candidates, [axis], keepdims=keepdims)


def cumulate(
    combiner: Op, x: Tensor, axis: int, *, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    if exclusive:
        shift = -1 if reverse else 1
        x = views.pad(x, axis, shift, -shift, identity(combiner, x.dtype))
    return scan(combiner, x, axis, reverse=reverse)


def log_cumulative_sum_exp(x: Tensor, axis: int) -> Tensor:
    """No one maximum suits every prefix, so this scans by doubling: log2(size) steps of pairs."""
    size = known.fixed(x.builder, x.shape[views.axis_of(x, axis)], "the length of the axis")
    total = as_float(x)
    for reach in (1 << step for step in range(max(size - 1, 0).bit_length())):
        earlier = views.pad(total, axis, reach, -reach, -math.inf)
        high, low = (elementwise(op, total, earlier) for op in (Op.MAX, Op.MIN))
        gap = where(elementwise(Op.EQ, low, high), 0.0, low - high)
        total = high + elementwise(Op.LOG1P, elementwise(Op.EXP, gap))
    return cast(total, x.dtype)


def top_k(x: Tensor, count: Size, axis: int, *, largest: bool = True) -> tuple[Tensor, Tensor]:
    """Values and positions, in order. Of equal values the earlier comes first."""
    size = x.shape[views.axis_of(x, axis)]
    x.builder.require(expr.less(count, size + 1), "cannot take the top {} of {}", count, size)
    order = argsort(move_axis(x, axis, -1), descending=largest)
    places = move_axis(views.slice_axis(order, -1, 0, count), -1, axis)
    return take_along_axis(x, places, axis), places
