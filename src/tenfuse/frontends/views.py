"""The primitives that move no data, with the checks that keep them in bounds."""

from __future__ import annotations

from collections.abc import Sequence

from tenfuse import expr
from tenfuse.base.dtypes import Scalar
from tenfuse.expr import ONE, ZERO, Size
from tenfuse.frontends.builder import Builder, Tensor
from tenfuse.frontends.builder import broadcast_to as broadcast_to
from tenfuse.frontends.builder import conform as conform
from tenfuse.frontends.builder import reshape as reshape
from tenfuse.frontends.builder import with_dim as with_dim
from tenfuse.frontends.sizes import broadcast_shape as broadcast_shape
from tenfuse.frontends.sizes import natural as natural
from tenfuse.ir import graph as g


def axis_of(x: Tensor, axis: int, rank: int | None = None) -> int:
    """`axis` counted from the front."""
    rank = x.rank if rank is None else rank
    if not -rank <= axis < rank:
        raise x.builder.error(f"there is no axis {axis} in a tensor of rank {rank}")
    return int(axis) % rank


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    order = tuple(axis_of(x, axis) for axis in order)
    if sorted(order) != list(range(x.rank)):
        raise x.builder.error(f"{list(order)} is no order of {x.rank} axes")
    if order == tuple(range(x.rank)):
        return x
    return x.builder.add(g.Transpose(order), [x], x.dtype, [x.shape[axis] for axis in order])


def slice_axis(x: Tensor, axis: int, start: Size, length: Size, step: int = 1) -> Tensor:
    """`length` elements from `start`. Nothing is clamped or counted from the end."""
    builder, axis = x.builder, axis_of(x, axis)
    start, length, extent = builder.resolve(start), natural(builder, length), x.shape[axis]
    if start is ZERO and length is extent and step == 1:
        return x
    low, high = (start, start + (length - 1) * step)[:: 1 if step > 0 else -1]
    inside = expr.less(-1, low) * expr.less(high, extent)
    test = expr.maximum(inside, expr.less(length, 1))
    builder.require(test, "a slice reaches position {} of {}", high, extent)
    return builder.add(g.Slice(axis, start, step), [x], x.dtype, with_dim(x.shape, axis, length))


def pad(x: Tensor, axis: int, before: Size, after: Size, fill: Tensor | Scalar = 0) -> Tensor:
    builder, axis = x.builder, axis_of(x, axis)
    before, after = builder.resolve(before), builder.resolve(after)
    if before is ZERO and after is ZERO:
        return x
    fill = reshape(fill, ()) if isinstance(fill, Tensor) else builder.constant(fill, x.dtype)
    if fill.dtype is not x.dtype:
        raise builder.error(f"cannot pad {x.dtype.numpy} with {fill.dtype.numpy}")
    shape = with_dim(x.shape, axis, natural(builder, before + x.shape[axis] + after))
    return builder.add(g.Pad(axis, before), [x, fill], x.dtype, shape)


def window(x: Tensor, axis: int, taps: Size, stride: int = 1, dilation: int = 1) -> Tensor:
    """Every whole window along `axis`, with its taps on a new last axis."""
    builder, axis = x.builder, axis_of(x, axis)
    if stride < 1 or dilation < 1:
        raise builder.error("strides and dilations must be positive")
    span, extent = (natural(builder, taps) - 1) * dilation + 1, x.shape[axis]
    builder.require(expr.less(span, extent + 1), "a window of {} does not fit in {}", span, extent)
    shape = (*with_dim(x.shape, axis, (extent - span) // stride + 1), taps)
    return builder.add(g.Window(axis, stride, dilation), [x], x.dtype, shape)


def positions(builder: Builder, shape: Sequence[Size], axis: int) -> Tensor:
    """An int64 tensor whose every element is its own position along `axis`."""
    alone = with_dim((ONE,) * len(shape), axis, shape[axis])
    return broadcast_to(reshape(builder.iota(shape[axis]), alone), shape)
