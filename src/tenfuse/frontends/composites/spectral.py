"""Fourier transforms as matrix products, with windows and mel filters.

A complex tensor has a last axis of 2, and a real one may have a last axis of 1. A long transform
of a fixed length n = a * b is split in transforms of a and of b, which keeps the matrices small.
Sums run in float64, so that a weak frequency beside a strong one keeps its digits.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.expr import Index, Op
from tenfuse.frontends import known, views
from tenfuse.frontends.builder import Builder, Tensor
from tenfuse.frontends.composites.einsum import einsum
from tenfuse.frontends.composites.normalization import widen
from tenfuse.frontends.composites.resizing import along
from tenfuse.frontends.primitives import cast, concat, elementwise, where

_LONGEST_MATRIX = 512


def fourier(x: Tensor, axis: int, length: Index, *, inverse: bool, onesided: bool) -> Tensor:
    """`x` is cut or padded to `length`. One-sided and inverse, it is half of a real signal's."""
    axis, half = views.axis_of(x, axis), length // 2 + 1
    parts = known.fixed(x.builder, x.shape[-1], "the last axis of a signal")
    if axis == x.rank - 1 or parts not in (1, 2):
        raise x.builder.error("a signal's last axis must hold its real and imaginary parts")
    x.builder.require(expr.less(0, length), "a transform cannot have a length of {}", length)
    order = [*range(axis), *range(axis + 1, x.rank - 1), axis, x.rank - 1]
    y, to_real = views.transpose(cast(widen(x), DType.FLOAT64), order), inverse and onesided
    y = views.pad(y, -2, 0, (half if to_real else length) - y.shape[-2])
    if to_real:
        # Each frequency but the first and the middle one stands for its mirror image too.
        doubled = along(x.builder.iota(half) * 2, 0, 2)
        y = where((doubled > 0) & (doubled < length), y + y, y)
    y = _transform(y, length, half if onesided and not inverse else length, inverse)
    y = views.slice_axis(y, -1, 0, 1) if to_real else y
    y = y / length if inverse else y
    return cast(views.transpose(y, [order.index(n) for n in range(x.rank)]), x.dtype)


def cosine_window(
    builder: Builder, length: Index, coefficients: Sequence[float], *, periodic: bool
) -> Tensor:
    """c0 - c1 cos(a) + c2 cos(2a) - ..., in float64, as the angle goes once around."""
    angle = cast(builder.iota(length), DType.FLOAT64) * math.tau / (length - int(not periodic))
    total = builder.constant(coefficients[0], DType.FLOAT64)
    for n, coefficient in enumerate(coefficients[1:], 1):
        total = total + elementwise(Op.COS, angle * n) * (coefficient * (-1) ** n)
    return total


def mel_filters(bands: Index, length: Index, rate: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Triangles with corners at whole bins, as float64 of [length // 2 + 1, bands]."""
    builder = rate.builder
    rate, low, high = (cast(views.reshape(x, ()), DType.FLOAT64) for x in (rate, low, high))
    low, high = (elementwise(Op.LOG1P, hertz / 700.0) for hertz in (low, high))
    mels = cast(builder.iota(bands + 2), DType.FLOAT64) * ((high - low) / (bands + 2)) + low
    corners = elementwise(Op.FLOOR, elementwise(Op.EXPM1, mels) * 700.0 * (length + 1) / rate)
    left, peak, right = (views.slice_axis(corners, 0, start, bands) for start in range(3))
    bins = along(cast(builder.iota(length // 2 + 1), DType.FLOAT64), 0, 2)
    slope = where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    return where(elementwise(Op.EQ, bins, peak), 1.0, elementwise(Op.MAX, slope, 0.0))


def _transform(x: Tensor, length: Index, wanted: Index, inverse: bool) -> Tensor:
    """The first `wanted` frequencies of [..., samples, parts]. Missing samples are zeros."""
    n, leading, parts = length.value or 0, x.shape[:-2], x.shape[-1]
    fast = next((f for f in range(min(math.isqrt(n), _LONGEST_MATRIX), 0, -1) if n % f == 0), 1)
    if n <= _LONGEST_MATRIX or fast == 1:
        return einsum("...jp,jpkq->...kq", [x, _turns(x, x.shape[-2], wanted, length, inverse)])
    # Sample j = s * fast + f and frequency k = h * slow + l: jk/n = sl/slow + fl/n + fh/fast.
    fast_size, slow_size = expr.constant(fast), length // fast
    x = views.reshape(views.pad(x, -2, 0, n - x.shape[-2]), (*leading, slow_size, fast, parts))
    x = _transform(einsum("...sfp->...fsp", [x]), slow_size, slow_size, inverse)
    x = einsum("...flp,fplq->...lfq", [x, _turns(x, fast_size, slow_size, length, inverse)])
    x = einsum("...lhp->...hlp", [_transform(x, fast_size, fast_size, inverse)])
    return views.slice_axis(views.reshape(x, (*leading, n, 2)), -2, 0, wanted)


def _turns(x: Tensor, rows: Index, columns: Index, length: Index, inverse: bool) -> Tensor:
    """[rows, parts of x, columns, 2]: the matrices that turn by row * column / length of a lap."""
    steps = along(x.builder.iota(rows), 0, 4) * along(x.builder.iota(columns), 2, 4)
    quarters = elementwise(Op.REM, steps, length) * 4
    cos, sin = (_cosine(turn, length) for turn in (quarters, quarters + 3 * length))
    sin = sin if inverse else -sin
    matrices = concat([concat([cos, sin], 3), concat([-sin, cos], 3)], 1)
    return cast(views.slice_axis(matrices, 1, 0, x.shape[-1]), x.dtype)


def _cosine(quarters: Tensor, length: Index) -> Tensor:
    """cos(quarters / length * pi / 2), with exact zeros and the same size in each quadrant."""
    from_middle = elementwise(Op.ABS, elementwise(Op.REM, quarters, 4 * length) - 2 * length)
    return elementwise(Op.SIN, cast(from_middle - length, DType.FLOAT64) / length * (math.pi / 2))
