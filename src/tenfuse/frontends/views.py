"""The primitives that move no data, with the checks that keep them in bounds."""

from __future__ import annotations

from collections.abc import Sequence

from tenfuse import expr
from tenfuse.dtypes import Scalar
from tenfuse.expr import ONE, ZERO, Index, Shape, Size, as_index
from tenfuse.frontends.builder import Builder
from tenfuse.frontends.tensor import Tensor
from tenfuse.ir import graph as g

_NO_BROADCAST = "cannot broadcast a size of {} with a size of {}"


def axis_of(x: Tensor, axis: int, rank: int | None = None) -> int:
    """`axis` counted from the front."""
    rank = x.rank if rank is None else rank
    if not -rank <= axis < rank:
        raise x.builder.error(f"there is no axis {axis} in a tensor of rank {rank}")
    return int(axis) % rank


def with_dim(shape: Shape, axis: int, dim: Size) -> Shape:
    return (*shape[:axis], as_index(dim), *shape[axis + 1 :])


def natural(builder: Builder, size: Size) -> Index:
    builder.require(expr.less(-1, size), "a size would be {}", size)
    return builder.resolve(size)


def reshape(x: Tensor, shape: Sequence[Size]) -> Tensor:
    dims = tuple(natural(x.builder, dim) for dim in shape)
    have, want = expr.product(x.shape), expr.product(dims)
    x.builder.require(expr.equal(have, want), "cannot reshape {} elements into {}", have, want)
    return x if dims == x.shape else x.builder.add(g.Reshape(), [x], x.dtype, dims)


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    order = tuple(axis_of(x, axis) for axis in order)
    if sorted(order) != list(range(x.rank)):
        raise x.builder.error(f"{list(order)} is no order of {x.rank} axes")
    if order == tuple(range(x.rank)):
        return x
    return x.builder.add(g.Transpose(order), [x], x.dtype, [x.shape[axis] for axis in order])


def broadcast_shape(builder: Builder, *shapes: Sequence[Size], assume: bool = True) -> Shape:
    """The shape that NumPy's rule gives. Sizes that may be equal are, if that may be assumed."""
    result = [ONE] * max(map(len, shapes))
    for shape in shapes:
        for axis, dim in enumerate(shape, len(result) - len(shape)):
            a, b = map(builder.resolve, (result[axis], dim))
            result[axis] = _broadcast_dim(builder, a, b, assume and not builder.general)
    return tuple(map(builder.resolve, result))


def broadcast_to(x: Tensor, shape: Sequence[Size]) -> Tensor:
    builder = x.builder
    if x.rank > len(shape):
        raise builder.error(f"cannot broadcast a tensor of rank {x.rank} to rank {len(shape)}")
    x = reshape(x, (ONE,) * (len(shape) - x.rank) + x.shape)
    for axis, size in enumerate(shape):
        have, want = x.shape[axis], natural(builder, size)
        if _covers(builder, want, have):
            continue
        if builder.general or expr.equal(have, want) is ZERO:
            builder.require(_either(have, want, ONE), _NO_BROADCAST, have, want)
        else:
            x = conform(x, axis, want, _NO_BROADCAST, assumption=True)
    dims = tuple(map(builder.resolve, shape))
    return x if dims == x.shape else builder.add(g.Broadcast(), [x], x.dtype, dims)


def conform(x: Tensor, axis: int, size: Size, message: str, *, assumption: bool = False) -> Tensor:
    """`x`, checked to have this size along `axis`, and with its shape spelled so."""
    x.builder.same(size, x.shape[axis], message, assumption=assumption)
    size = x.builder.resolve(size)
    if x.shape[axis] is size:
        return x
    return x.builder.add(g.Slice(axis, ZERO, 1), [x], x.dtype, with_dim(x.shape, axis, size))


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


def _broadcast_dim(builder: Builder, a: Index, b: Index, assume: bool) -> Index:
    for first, second in ((a, b), (b, a)):
        if _covers(builder, first, second):
            return first
    if assume and expr.equal(a, b) is not ZERO:
        return builder.same(a, b, _NO_BROADCAST, assumption=True)
    builder.require(expr.maximum(_either(a, b, ONE), expr.equal(b, 1)), _NO_BROADCAST, a, b)
    joint = a if expr.equal(a, 1) is ZERO else b if expr.equal(b, 1) is ZERO else _other(a, b)
    covered = builder.covered.setdefault(joint, set())
    covered.update((a, b), builder.covered.get(a, ()), builder.covered.get(b, ()))
    return joint


def _covers(builder: Builder, size: Index, other: Index) -> bool:
    """Whether `other` is already known to be `size` or 1."""
    return other is ONE or other is size or other in builder.covered.get(size, ())


def _either(size: Index, first: Index, second: Index) -> Index:
    return expr.maximum(expr.equal(size, first), expr.equal(size, second))


def _other(a: Index, b: Index) -> Index:
    """The one that is not 1, spelled as one atom so that products of such sizes stay short."""
    return expr.minimum(a * b, expr.maximum(a, b))
