"""Tensors made from attributes and sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tenfuse import expr
from tenfuse.base.dtypes import Array, DType
from tenfuse.expr import Index, Op
from tenfuse.frontends import known, views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites.indexing import select
from tenfuse.frontends.composites.shaping import unsqueeze
from tenfuse.frontends.onnx.registry import Call, element_type, operator
from tenfuse.frontends.primitives import cast, elementwise, where


@operator("Constant")
def constant(
    *,
    call: Call,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Tensor:
    arrays = [x for x in (value, sparse_value) if x is not None]
    arrays += [np.array(x, np.float32) for x in (value_float, value_floats) if x is not None]
    arrays += [np.array(x, np.int64) for x in (value_int, value_ints) if x is not None]
    if len(arrays) != 1:
        raise call.builder.error(f"there must be one value, not {len(arrays)}")
    return call.builder.constant(arrays[0])


@operator("ConstantOfShape", since=9)
def constant_of_shape(shape: Tensor, *, value: Array | None = None) -> Tensor:
    fill = shape.builder.constant(np.zeros((), np.float32) if value is None else value)
    dims = known.sizes(shape, "the shape", natural=True)
    return views.broadcast_to(views.reshape(fill, ()), dims)


@operator("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return x.builder.sizes(x.shape[start:end])


@operator("Size")
def size_of(x: Tensor) -> Tensor:
    return x.builder.sizes(expr.product(x.shape))


@operator("Range", since=11)
def arange(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    dtype = start.dtype
    start, limit, delta = (
        cast(views.reshape(x, ()), dtype.arithmetic) for x in (start, limit, delta)
    )
    steps = cast(start.builder.iota(_range_length(start, limit, delta)), start.dtype)
    steps = steps if known.value(delta) == 1 else steps * delta
    return cast(steps if known.value(start) == 0 else steps + start, dtype)


@operator("EyeLike", since=9)
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    if x.rank != 2:
        raise x.builder.error(f"needs a matrix, but got a tensor of rank {x.rank}")
    row, column = (views.positions(x.builder, x.shape, axis) for axis in range(2))
    return cast(elementwise(Op.EQ, column - row, k), element_type(dtype) if dtype else x.dtype)


@operator("OneHot", since=9)
def one_hot(
    indices: Tensor, depth: Tensor, values: Tensor, *, call: Call, axis: int = -1
) -> Tensor:
    """Negative indices count from the end since opset 11, and select nothing before."""
    count = known.size(cast(depth, DType.INT64), "the depth")
    chosen = unsqueeze(cast(indices, DType.INT64), [axis])
    if call.opset >= 11:
        chosen = where(chosen < 0, chosen + count, chosen)
    axis = views.axis_of(chosen, axis)
    shape = views.with_dim(chosen.shape, axis, views.natural(call.builder, count))
    hot = elementwise(Op.EQ, chosen, views.positions(call.builder, shape, axis))
    values = views.reshape(values, [2])
    return where(hot, select(values, 0, 1), select(values, 0, 0))


def _range_length(start: Tensor, limit: Tensor, delta: Tensor) -> Index:
    builder = start.builder
    if known.value(delta) == 0:
        raise builder.error("the step of a range cannot be 0")
    what, whole = "the length of a range", not start.dtype.is_float
    if whole and not known.is_computed(delta):
        step = known.integer(delta, "the step")
        start, limit = (cast(x, DType.INT64) for x in (start, limit))
        span = known.count(limit - start if step > 0 else start - limit, what)
        return expr.ceil_divide(span, abs(step))
    if all(known.value(x) is not None for x in (start, limit, delta)):
        # ONNX Runtime and NumPy both divide in double precision.
        first, last, stride = (known.number(x, "a bound") for x in (start, limit, delta))
        return expr.constant(max(math.ceil((last - first) / stride), 0))
    if known.value(delta) is None:
        moves = known.count(cast(elementwise(Op.NE, delta, 0), DType.INT64), "the step")
        builder.require(expr.less(0, moves), "the step of a range cannot be 0")
    if whole:
        start, limit, delta = (cast(x, DType.INT64) for x in (start, limit, delta))
        way = where(delta < 0, start - limit, limit - start)
        return known.count(where(way > 0, (way - 1) / elementwise(Op.ABS, delta) + 1, 0), what)
    steps = elementwise(Op.CEIL, (limit - start) / delta)
    if known.value(delta) != 1 and known.is_computed(cast(steps, DType.INT64)):
        first_wide, last_wide, step_wide = (cast(x, DType.FLOAT64) for x in (start, limit, delta))
        steps = elementwise(Op.CEIL, (last_wide - first_wide) / step_wide)
    return known.count(cast(steps, DType.INT64), what)
