"""Gathers, scatters and paddings, over the primitives that take an index for every axis."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.expr import ZERO, Index, Op, Shape, Size, as_index
from tenfuse.frontends import known, views
from tenfuse.frontends.builder import Operand, Tensor
from tenfuse.frontends.composites import shaping
from tenfuse.frontends.primitives import cast, concat, elementwise, gather, scatter, where


def select(x: Tensor, axis: int, position: Size) -> Tensor:
    """x[..., position, ...], without that axis."""
    builder, axis = x.builder, views.axis_of(x, axis)
    size, index = x.shape[axis], builder.resolve(position)
    inside = expr.less(index, size) * expr.less(-size - 1, index)
    builder.require(inside, "the index {} is out of range for a size of {}", index, size)
    one = views.slice_axis(x, axis, shaping.from_front(builder, index, size), 1)
    return shaping.squeeze(one, [axis])


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """NumPy's take. Indices known to be evenly spaced make a view."""
    axis = views.axis_of(x, axis)
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if (view := _as_slice(x, indices, axis)) is not None:
        return views.reshape(view, shape)
    after = x.rank - axis - 1
    places = [
        *_positions(x, shape, range(axis)),
        _followed_by(indices, after),
        *_positions(x, shape, range(len(shape) - after, len(shape))),
    ]
    return gather(x, places)


def along_axis(x: Tensor, indices: Tensor, axis: int) -> list[Tensor]:
    """The places that NumPy's take_along_axis reads. `indices` may be smaller than `x`."""
    if indices.rank != x.rank:
        raise x.builder.error(f"the indices have rank {indices.rank}, but the data {x.rank}")
    places = _positions(x, indices.shape, range(x.rank))
    places[views.axis_of(x, axis)] = indices
    return places


def take_along_axis(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return gather(x, along_axis(x, indices, axis))


def by_tuples(x: Tensor, indices: Tensor, batch: int = 0) -> tuple[list[Tensor], Shape]:
    """The places that tuples on the last axis of `indices` name, and the shape that they make.

    The first `batch` axes of both go together, and the axes that no tuple reaches stay whole.
    """
    builder, last = x.builder, views.axis_of(indices, -1)
    count = known.fixed(builder, indices.shape[last], "the length of an index")
    if not 0 <= batch <= last or batch + count > x.rank:
        raise builder.error(f"an index of length {count} does not suit a rank of {x.rank}")
    for axis in range(batch):
        indices = views.conform(indices, axis, x.shape[axis], "batches of {} and {} must agree")
    after = x.rank - batch - count
    shape = (*indices.shape[:-1], *x.shape[batch + count :])
    places = [
        *_positions(x, shape, range(batch)),
        *(_followed_by(select(indices, -1, part), after) for part in range(count)),
        *_positions(x, shape, range(last, len(shape))),
    ]
    return [views.broadcast_to(place, shape) for place in places], shape


def scatter_mean(x: Tensor, places: Sequence[Tensor], updates: Tensor) -> Tensor:
    """Each element averaged with its updates. Integers round down."""
    wide = x.dtype.arithmetic if x.dtype.is_float else DType.INT64
    total = scatter(cast(x, wide), places, cast(updates, wide), Op.ADD)
    ones = (views.broadcast_to(x.builder.constant(1, wide), y.shape) for y in (x, updates))
    count = scatter(next(ones), places, next(ones), Op.ADD)
    mean = total / count
    return cast(mean if wide.is_float else mean - cast(mean * count > total, wide), x.dtype)


def pad_from_itself(x: Tensor, axis: int, before: Size, after: Size, mode: str) -> Tensor:
    """NumPy's "edge", "reflect" or "wrap". A negative amount crops first."""
    builder, axis = x.builder, views.axis_of(x, axis)
    if mode not in ("edge", "reflect", "wrap"):
        raise builder.error(f"there is no padding mode {mode!r}")
    front, back = expr.maximum(-before, 0), expr.maximum(-after, 0)
    x = views.slice_axis(x, axis, front, x.shape[axis] - front - back)
    front, back, size = front + before, back + after, x.shape[axis]
    if front is ZERO and back is ZERO:
        return x
    builder.require(expr.less(0, size), "an axis of size {} has nothing to pad with", size)
    period = size if mode == "wrap" else expr.maximum(2 * size - 2, 1)

    def margin(start: Index, length: Index, nearest: Size) -> Tensor:
        if mode == "edge" or length is ZERO:
            end = views.slice_axis(x, axis, nearest, 1)
            return views.broadcast_to(end, views.with_dim(x.shape, axis, length))
        place = elementwise(Op.REM, builder.iota(length) + start, period)
        if mode == "reflect":
            place = elementwise(Op.MIN, place, elementwise(Op.SUB, period, place))
        return take(x, place, axis)

    # Adding whole periods keeps the dividend from being negative.
    head = margin(expr.round_up(front, period) - front, front, 0)
    return concat([head, x, margin(size, back, size - 1)], axis)


def triangle(x: Tensor, diagonal: Operand, *, upper: bool) -> Tensor:
    """Zeros on one side of a diagonal of the last two axes."""
    views.axis_of(x, -2)
    row, column = _positions(x, x.shape[-2:], range(2))
    return where(column - row >= diagonal if upper else column - row <= diagonal, x, 0)


def _positions(x: Tensor, shape: Shape, axes: range) -> list[Tensor]:
    return [views.positions(x.builder, shape, axis) for axis in axes]


def _followed_by(x: Tensor, ones: int) -> Tensor:
    return views.reshape(x, (*x.shape, *[1] * ones))


def _as_slice(x: Tensor, indices: Tensor, axis: int) -> Tensor | None:
    if not indices.dtype.is_integer:
        raise x.builder.error(f"indices must be integers, not {indices.dtype.numpy}")
    if expr.product(indices.shape).value == 1 and (one := known.symbolic(indices)) is not None:
        position: Index = one.flat[0]
        return select(x, axis, position)
    if (numbers := known.value(indices)) is None or numbers.size < 2 or numbers.min() < 0:
        return None
    flat = numbers.reshape(-1).astype(np.int64)
    step = int(flat[1] - flat[0])
    if step == 0 or np.any(np.diff(flat) != step):
        return None
    return views.slice_axis(x, axis, as_index(flat[0]), flat.size, step)
