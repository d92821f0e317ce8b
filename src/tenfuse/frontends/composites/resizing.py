"""Resizing, one axis at a time.

    nearest, by a whole factor:   reshape(broadcast(x)), which moves no data
    otherwise:                    y[p] = sum over taps t of  weight(p, t) * x[base(p) + t]

Source coordinates are worked out in integers, so that a tie between two pixels is a true tie.
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.base.records import record
from tenfuse.expr import ONE, ZERO, Index, Op, Size, as_index
from tenfuse.frontends import known, views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites.activations import clip
from tenfuse.frontends.composites.indexing import take
from tenfuse.frontends.primitives import cast, elementwise, reduce, where

MODES = ("nearest", "linear", "cubic")
ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
ALIGNMENTS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
)


@record
class Filter:
    mode: str = "nearest"
    rounding: str = "floor"
    antialias: bool = False
    cubic_coefficient: float = -0.75
    # Taps beyond the edge count for nothing, where otherwise they repeat the edge.
    exclude_outside: bool = False


@record
class Stretch:
    """`axis` becomes `length` long. Without a `scale`, the ratio of the lengths is the scale."""

    axis: int
    length: Size
    scale: Fraction | None = None


class Places(NamedTuple):
    """Source coordinates, as vectors: an int64 whole part and a float in [0, 1)."""

    base: Tensor
    fraction: Tensor


def intended(scale: float) -> Fraction:
    """The simple fraction that a float32 stands for, if any: 10 * 0.7 is to be 7, not 6."""
    simple = Fraction(scale).limit_denominator(1000)
    return simple if np.float32(float(simple)) == np.float32(scale) else Fraction(scale)


def scaled(x: Tensor, axis: int, scale: float) -> Stretch:
    if not 2**-16 <= scale <= 2**24:
        raise x.builder.error(f"cannot resize by a factor of {scale}")
    ratio = intended(scale)
    return Stretch(axis, x.shape[axis] * ratio.numerator // ratio.denominator, ratio)


def resize(x: Tensor, stretches: list[Stretch], alignment: str, kernel: Filter) -> Tensor:
    if alignment not in ALIGNMENTS:
        raise x.builder.error(f"there is no coordinate transformation {alignment!r}")
    y = working(x, kernel)
    for stretch in stretches:
        size, length = y.shape[stretch.axis], views.natural(x.builder, stretch.length)
        if length is size and stretch.scale in (None, 1):
            continue
        line = _line(size, length, stretch.scale, alignment)
        if factor := _repeats(size, length, line, kernel):
            y = repeat(y, stretch.axis, factor)
            continue
        step, start, unit = line
        unit = expr.maximum(unit, 1)
        # No coordinate is below -1, so after this shift the division rounds down.
        shifted = x.builder.iota(length) * step + (start + unit)
        whole = shifted / unit
        fraction = cast(shifted - whole * unit, _float_for(y)) / unit
        y = interpolate(y, stretch, Places(whole - 1, fraction), kernel)
    return restored(y, x.dtype)


def crop_and_resize(
    x: Tensor, crops: list[tuple[Stretch, Tensor, Tensor]], kernel: Filter, outside: float
) -> Tensor:
    """Each stretch comes with the scalars where it starts and ends, as shares of the axis."""
    y, inside = working(x, kernel), x.builder.constant(True, DType.BOOL)
    for stretch, *ends in crops:
        last, length = y.shape[stretch.axis] - 1, views.natural(x.builder, stretch.length)
        start, end = (cast(value, _float_for(y)) for value in ends)
        steps = cast(x.builder.iota(length) * 2 + expr.equal(length, 1), start.dtype)
        place = steps * (end - start) * last / (2 * expr.maximum(length - 1, 1)) + start * last
        base = elementwise(Op.FLOOR, place)
        y = interpolate(y, stretch, Places(cast(base, DType.INT64), place - base), kernel)
        inside = inside & along((place >= 0) & (place <= last), stretch.axis, y.rank)
    return where(inside, restored(y, x.dtype), outside)


def interpolate(x: Tensor, stretch: Stretch, places: Places, kernel: Filter) -> Tensor:
    axis, (base, fraction) = stretch.axis, places
    if kernel.mode == "nearest":
        rounds_up = {
            "floor": fraction < 0,
            "ceil": fraction > 0,
            "round_prefer_floor": fraction > 0.5,
            "round_prefer_ceil": fraction >= 0.5,
        }
        return _read(x, axis, base + cast(rounds_up[kernel.rounding], DType.INT64))
    shrink = min(_scale(x, stretch), Fraction(1)) if kernel.antialias else Fraction(1)
    if kernel.mode == "linear" and shrink == 1:
        share = along(fraction, axis, x.rank)
        return _read(x, axis, base) * (1.0 - share) + _read(x, axis, base + 1) * share
    reach = math.ceil((1 if kernel.mode == "linear" else 2) / shrink)
    offsets = x.builder.iota(2 * reach) - (reach - 1)
    taps = along(base, 0, 2) + offsets
    distance = elementwise(Op.ABS, cast(offsets, x.dtype) - along(fraction, 0, 2)) * float(shrink)
    if kernel.mode == "linear":
        weights = elementwise(Op.MAX, 1.0 - distance, 0.0)
    else:
        weights = cubic_weight(distance, kernel.cubic_coefficient)
    if kernel.exclude_outside:
        weights = where((taps >= 0) & (taps < x.shape[axis]), weights, 0.0)
    if kernel.exclude_outside or shrink != 1:
        weights = weights / reduce(Op.ADD, weights, [1], keepdims=True)
    return reduce(Op.ADD, _read(x, axis, taps) * along(weights, axis, x.rank + 1), [axis + 1])


def cubic_weight(distance: Tensor, coefficient: float) -> Tensor:
    """Keys' kernel, at distances of at least 0."""
    near = ((coefficient + 2) * distance - (coefficient + 3)) * distance * distance + 1.0
    far = (((distance - 5.0) * distance + 8.0) * distance - 4.0) * coefficient
    return where(distance <= 1, near, where(distance < 2, far, 0.0))


def repeat(x: Tensor, axis: int, times: Size) -> Tensor:
    """Each element along `axis`, `times` in a row."""
    before, after = x.shape[: axis + 1], x.shape[axis + 1 :]
    copies = views.broadcast_to(views.reshape(x, (*before, 1, *after)), (*before, times, *after))
    return views.reshape(copies, views.with_dim(x.shape, axis, x.shape[axis] * times))


def along(values: Tensor, axis: int, rank: int) -> Tensor:
    """`values`, shaped to broadcast with their axes from `axis` on."""
    return views.reshape(values, (*values.shape, *[1] * (rank - axis - values.rank)))


def working(x: Tensor, kernel: Filter) -> Tensor:
    """`x` in the type that the filter computes in."""
    if kernel.mode not in MODES or kernel.rounding not in ROUNDINGS:
        raise x.builder.error(f"there is no filter {kernel.mode!r} that rounds {kernel.rounding!r}")
    return x if kernel.mode == "nearest" else cast(x, _float_for(x))


def restored(y: Tensor, dtype: DType) -> Tensor:
    if dtype.is_integer and y.dtype.is_float:
        y = clip(elementwise(Op.ROUND, y), dtype.lowest, dtype.highest)
    return cast(y, dtype)


def _line(
    size: Index, length: Index, scale: Fraction | None, alignment: str
) -> tuple[Index, Index, Index]:
    """`step`, `start` and `unit`, such that place p reads at (p * step + start) / unit."""
    if scale is not None:
        up, down = as_index(scale.numerator), as_index(scale.denominator)
    elif (factor := expr.exact_quotient(length, size)) is not None:
        up, down = factor, ONE
    else:
        up, down = length, size
    match alignment:
        case "asymmetric":
            return down, ZERO, up
        case "align_corners":
            return size - 1, ZERO, length - 1
        case "tf_half_pixel_for_nn":
            return 2 * down, down, 2 * up
        case "half_pixel_symmetric":
            return 2 * down, down - up + size * up - length * down, 2 * up
        case "pytorch_half_pixel" if expr.exact_quotient(length, as_index(2)) is None:
            return 2 * down, (down - up) * (1 - expr.equal(length, 1)), 2 * up
    return 2 * down, down - up, 2 * up


def _repeats(
    size: Index, length: Index, line: tuple[Index, Index, Index], kernel: Filter
) -> int | None:
    """The factor, if every element is just repeated so many times."""
    step, start, unit = (part.value for part in line)
    if kernel.mode != "nearest" or not step or start is None or not unit or unit % step:
        return None
    factor = unit // step
    low, high = Fraction(start, unit), Fraction((factor - 1) * step + start, unit)
    stays = {
        "floor": low >= 0 and high < 1,
        "ceil": low > -1 and high <= 0,
        "round_prefer_floor": low > -0.5 and high <= 0.5,
        "round_prefer_ceil": low >= -0.5 and high < 0.5,
    }
    return factor if stays[kernel.rounding] and length is size * factor else None


def _scale(x: Tensor, stretch: Stretch) -> Fraction:
    if stretch.scale is not None:
        return stretch.scale
    sizes = as_index(stretch.length), x.shape[stretch.axis]
    return Fraction(
        *(max(known.fixed(x.builder, size, "an antialiased size"), 1) for size in sizes)
    )


def _read(x: Tensor, axis: int, places: Tensor) -> Tensor:
    """`x` with the axes of `places` for `axis`. Beyond an edge, the edge repeats."""
    return take(x, clip(places, 0, x.shape[axis] - 1), axis)


def _float_for(x: Tensor) -> DType:
    return DType.FLOAT64 if x.dtype is DType.FLOAT64 else DType.FLOAT32
