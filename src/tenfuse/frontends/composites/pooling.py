"""Pools, as reductions over a windowed view of [batch, channels, *space].

With `ceil`, a last window may hang over the padding's end, if it starts before the padding does.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tenfuse import expr
from tenfuse.base.dtypes import DType, Scalar
from tenfuse.expr import ZERO, Index, Op, Size, as_index
from tenfuse.frontends import views
from tenfuse.frontends.builder import Builder, Tensor
from tenfuse.frontends.composites.convolution import Slide, windows
from tenfuse.frontends.composites.normalization import is_peak, lp_norm, widen
from tenfuse.frontends.primitives import cast, reduce, scatter, where

# How many windows have each element.
_MUCH_OVERLAP = 20


def max_pool(x: Tensor, slides: Sequence[Slide], *, ceil: bool = False) -> Tensor:
    return _pooled(Op.MAX, x, fit_slides(x, slides, ceil), x.dtype.lowest)


def max_pool_indices(
    x: Tensor, slides: Sequence[Slide], *, ceil: bool = False, column_major: bool = False
) -> Tensor:
    """Where in its own image each window's first maximum is, as one flat position."""
    slides, space, nowhere = fit_slides(x, slides, ceil), x.shape[2:], DType.INT64.highest
    places = windows(views.reshape(x.builder.iota(expr.product(space)), space), slides, nowhere)
    peaks = is_peak(windows(x, slides, x.dtype.lowest), _taps(slides))
    flat = reduce(Op.MIN, where(peaks, places, nowhere), _taps(slides))
    if not column_major:
        return flat
    turned = flat * 0
    for size in reversed(space):
        rest = flat / size
        flat, turned = rest, turned * size + (flat - rest * size)
    return turned


def average_pool(
    x: Tensor, slides: Sequence[Slide], *, ceil: bool = False, count_padding: bool = False
) -> Tensor:
    fitted = fit_slides(x, slides, ceil)
    total = _pooled(Op.ADD, widen(x), fitted, 0)
    count = x.builder.constant(1, total.dtype)
    for size, slide, overhanging in zip(x.shape[2:], slides, fitted, strict=True):
        if count_padding:
            size = size + slide.before + slide.after
            overhanging = replace(slide, before=0, after=overhanging.after - slide.after)
        along = _taps_inside(x.builder, size, overhanging, total.dtype)
        count = views.reshape(count, (*count.shape, 1)) * along
    return cast(total / count, x.dtype)


def lp_pool(x: Tensor, slides: Sequence[Slide], power: float, *, ceil: bool = False) -> Tensor:
    return lp_norm(windows(x, fit_slides(x, slides, ceil)), _taps(slides), power)


def global_average_pool(x: Tensor) -> Tensor:
    total = reduce(Op.ADD, widen(x), range(2, x.rank), keepdims=True)
    return cast(total / expr.product(x.shape[2:]), x.dtype)


def max_unpool(x: Tensor, indices: Tensor, shape: Sequence[Size]) -> Tensor:
    """Zeros of `shape`, with `x` at the flat positions `indices`."""
    zeros = views.broadcast_to(x.builder.constant(0, x.dtype), [expr.product(shape)])
    return views.reshape(scatter(zeros, [indices], x), shape)


def fit_slides(x: Tensor, slides: Sequence[Slide], ceil: bool) -> list[Slide]:
    """With the further padding that `ceil` calls for."""
    if x.rank != len(slides) + 2:
        raise x.builder.error(f"cannot pool a tensor of rank {x.rank} over {len(slides)} axes")
    if not ceil:
        return list(slides)
    fitted = []
    for size, slide in zip(x.shape[2:], slides, strict=True):
        slack = size + slide.before + slide.after - slide.span
        last = expr.ceil_divide(slack, slide.stride)
        last -= expr.less(size + slide.before - 1, last * slide.stride)
        fitted.append(replace(slide, after=slide.after + last * slide.stride - slack))
    return fitted


def _pooled(combiner: Op, x: Tensor, slides: Sequence[Slide], fill: Scalar) -> Tensor:
    """Windows that overlap much are reduced along one axis after the other."""
    if math.prod((as_index(s.taps).value or 1) / s.stride for s in slides) < _MUCH_OVERLAP:
        return reduce(combiner, windows(x, slides, fill), _taps(slides))
    for axis, slide in enumerate(slides, 2):
        x = views.pad(x, axis, slide.before, slide.after, fill)
        x = reduce(combiner, views.window(x, axis, slide.taps, slide.stride, slide.dilation), [-1])
    return x


def _taps(slides: Sequence[Slide]) -> range:
    return range(-len(slides), 0)


def _taps_inside(builder: Builder, size: Index, slide: Slide, dtype: DType) -> Tensor:
    """For each window, how many of its taps miss the padding."""
    if as_index(slide.before) is ZERO and expr.at_most(slide.after, 0):
        return cast(builder.sizes(slide.taps), dtype)
    ones = views.broadcast_to(builder.constant(1, dtype), [size])
    return reduce(Op.ADD, windows(ones, [slide]), [-1])
