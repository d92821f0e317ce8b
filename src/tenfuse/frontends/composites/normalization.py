"""Softmax and the norms, spelled as plain reductions and maps for fusion to find.

    softmax:  e = exp(x - max(x));  e / sum(e)
    norms:    d = x - mean(x);      d * (1 / sqrt(mean(d * d) + epsilon))

A variance takes two passes, since one cancels. 16-bit floats are rounded once, at the end.
Where there are channels, they are on axis 1.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tenfuse import expr
from tenfuse.expr import Op
from tenfuse.frontends import views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.primitives import cast, elementwise, reduce, round_unless_multiplied, where
from tenfuse.ir import graph as g


class Moments(NamedTuple):
    """In the type that computes. The reduced axes are kept, with size 1."""

    mean: Tensor
    deviation: Tensor
    variance: Tensor


def widen(x: Tensor) -> Tensor:
    """A float tensor in the type that computes for it."""
    if not x.dtype.is_float:
        raise x.builder.error(f"needs floating-point numbers, but got {x.dtype.numpy}")
    return cast(x, x.dtype.arithmetic)


def softmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    """A rounding before a product would keep the division from moving behind that product."""
    weights = elementwise(Op.EXP, _below_peak(widen(x), axes))
    return round_unless_multiplied(weights / reduce(Op.ADD, weights, axes, keepdims=True), x.dtype)


def log_softmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    shifted = _below_peak(widen(x), axes)
    return cast(shifted - elementwise(Op.LOG1P, _sum_above_one(shifted, axes)), x.dtype)


def subtract(a: Tensor, b: Tensor) -> Tensor:
    """a - b. As the last step of a log-softmax that is spelled out, it is as exact as that is.

    a - log(sum(exp(a))) == a - log1p(sum(exp(a)) - 1), where a = x - max(x) along the same axes.
    """
    builder, total = a.builder, b.node
    if (a.node.primitive, total.primitive) != (g.Elementwise(Op.SUB), g.Elementwise(Op.LOG)):
        return a - b
    total = total.operands[0]
    while isinstance(total.primitive, g.Reshape | g.Cast):
        total = total.operands[0]
    if not isinstance(total.primitive, g.Reduce) or total.operands[0].shape != a.node.shape:
        return a - b
    # The builder makes a node only once, so the same steps give the very same nodes.
    axes = total.primitive.axes
    if _below_peak(Tensor(builder, a.node.operands[0]), axes).node is not a.node:
        return a - b
    if reduce(Op.ADD, elementwise(Op.EXP, a), axes, keepdims=True).node is not b.node.operands[0]:
        return a - b
    with builder.resumed(total.source):
        excess = _sum_above_one(a, axes)
    with builder.resumed(b.node.source):
        logs = cast(elementwise(Op.LOG1P, excess), a.dtype)
    return a - logs


def hardmax(x: Tensor, axis: int) -> Tensor:
    """1 at the first largest element along `axis`, and 0 elsewhere."""
    axis = views.axis_of(x, axis)
    place = views.positions(x.builder, x.shape, axis)
    candidates = where(is_peak(x, [axis]), place, place.dtype.highest)
    first = reduce(Op.MIN, candidates, [axis], keepdims=True)
    return cast(elementwise(Op.EQ, place, first), x.dtype)


def is_peak(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Where `x` is its own maximum over `axes`. NaN is the largest value."""
    peak = reduce(Op.MAX, x, axes, keepdims=True)
    return elementwise(Op.EQ, x, peak) | elementwise(Op.NE, x, x)


def moments(x: Tensor, axes: Sequence[int]) -> Moments:
    wide = widen(x)
    mean = _mean(wide, axes)
    deviation = wide - mean
    return Moments(mean, deviation, _mean(deviation * deviation, axes))


def inverse_root(variance: Tensor, epsilon: float) -> Tensor:
    return 1.0 / elementwise(Op.SQRT, variance + epsilon)


def layer_norm(
    x: Tensor, axes: Sequence[int], weight: Tensor | None, bias: Tensor | None, epsilon: float
) -> Tensor:
    """`weight` and `bias` broadcast to `x`."""
    _, deviation, variance = moments(x, axes)
    return cast(_affine(deviation * inverse_root(variance, epsilon), weight, bias), x.dtype)


def rms_norm(x: Tensor, axes: Sequence[int], weight: Tensor | None, epsilon: float) -> Tensor:
    wide = widen(x)
    scaled = wide * inverse_root(_mean(wide * wide, axes), epsilon)
    return cast(_affine(scaled, weight, None), x.dtype)


def group_norm(
    x: Tensor, groups: expr.Size, weight: Tensor | None, bias: Tensor | None, epsilon: float
) -> Tensor:
    """`weight` and `bias` hold one value for each channel, or one for each group."""
    grouped = split_axis(x, 1, groups)

    def spread(values: Tensor | None) -> Tensor | None:
        if values is None:
            return None
        per_group = values.shape == grouped.shape[1:2]
        dims = (groups, 1) if per_group else grouped.shape[1:3]
        return views.reshape(values, (*dims, *[1] * (x.rank - 2)))

    axes = range(2, grouped.rank)
    return views.reshape(layer_norm(grouped, axes, spread(weight), spread(bias), epsilon), x.shape)


def instance_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, epsilon: float) -> Tensor:
    weight, bias = (None if v is None else per_channel(v, x) for v in (weight, bias))
    return layer_norm(x, range(2, x.rank), weight, bias, epsilon)


def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    epsilon: float,
) -> Tensor:
    """With given statistics: x * scale + shift, where both fold if the statistics are constant."""
    wide = widen(x)
    scale = _affine(inverse_root(cast(variance, wide.dtype), epsilon), weight, None)
    shift = _affine(-cast(mean, wide.dtype), scale, bias)
    return cast(wide * per_channel(scale, x) + per_channel(shift, x), x.dtype)


def lp_norm(x: Tensor, axes: Sequence[int], power: float) -> Tensor:
    """Drops `axes`."""
    if power <= 0:
        raise x.builder.error(f"a norm's power must be positive, but is {power}")
    wide = widen(x)
    if power == 2:
        return cast(elementwise(Op.SQRT, reduce(Op.ADD, wide * wide, axes)), x.dtype)
    size = elementwise(Op.ABS, wide)
    if power == 1:
        return cast(reduce(Op.ADD, size, axes), x.dtype)
    total = reduce(Op.ADD, elementwise(Op.POW, size, power), axes)
    return cast(elementwise(Op.POW, total, 1 / power), x.dtype)


def lp_normalize(x: Tensor, axis: int, power: float) -> Tensor:
    """A vector of zeros stays as it is."""
    axis, wide = views.axis_of(x, axis), widen(x)
    length = views.reshape(lp_norm(wide, [axis], power), views.with_dim(x.shape, axis, 1))
    return cast(wide / where(elementwise(Op.EQ, length, 0), 1.0, length), x.dtype)


def local_response_norm(x: Tensor, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    wide = widen(x)
    squares = views.pad(wide * wide, 1, (size - 1) // 2, size // 2)
    total = reduce(Op.ADD, views.window(squares, 1, size), [-1])
    return cast(wide / elementwise(Op.POW, total * alpha / size + bias, beta), x.dtype)


def per_channel(values: Tensor, x: Tensor) -> Tensor:
    """`values`, checked against the axes of `x` from 1 on, and shaped to broadcast along them."""
    first = min(1, x.rank - 1)
    if not 0 < values.rank <= x.rank - first:
        raise x.builder.error(f"expected a value for each channel, but got rank {values.rank}")
    dims = x.shape[1:] or (expr.ONE,)
    for axis in range(values.rank):
        values = views.conform(values, axis, dims[axis], "there are {} channels, but {} values")
    return views.reshape(values, (*values.shape, *[1] * (x.rank - first - values.rank)))


def split_axis(x: Tensor, axis: int, parts: expr.Size) -> Tensor:
    """`axis` as two, the first of size `parts`."""
    axis = views.axis_of(x, axis)
    size, message = x.shape[axis], "a size of {} does not divide into {} equal parts"
    x.builder.require(expr.less(0, parts), message, size, parts)
    x.builder.require(expr.equal(size % parts, 0), message, size, parts)
    return views.reshape(x, (*x.shape[:axis], parts, size // parts, *x.shape[axis + 1 :]))


def _below_peak(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x - reduce(Op.MAX, x, axes, keepdims=True)


def _sum_above_one(shifted: Tensor, axes: Sequence[int]) -> Tensor:
    """sum(exp(shifted)) - 1. With the peak's own 1 in the sum, a small rest would round away."""
    on_top, weights = elementwise(Op.EQ, shifted, 0.0), widen(elementwise(Op.EXP, shifted))
    lower = reduce(Op.ADD, where(on_top, 0.0, weights), axes, keepdims=True)
    return lower + (reduce(Op.ADD, cast(on_top, lower.dtype), axes, keepdims=True) - 1.0)


def _mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    count = expr.product(x.shape[axis] for axis in sorted({views.axis_of(x, a) for a in axes}))
    return reduce(Op.ADD, x, axes, keepdims=True) / count


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    if weight is not None:
        x = x * views.broadcast_to(cast(weight, x.dtype), x.shape)
    return x if bias is None else x + views.broadcast_to(cast(bias, x.dtype), x.shape)
