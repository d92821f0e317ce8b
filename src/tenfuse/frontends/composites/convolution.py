"""Convolutions, as contractions of a windowed view with the weights. Nothing is copied.

    y[n, g, m, p] = sum over c, t of  window(pad(x))[n, g, c, p, t] * w[g, m, c, t]

Tensors are [batch, channels, *space], and weights are laid out as in ONNX and torch.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace

from tenfuse import expr
from tenfuse.base.dtypes import Scalar
from tenfuse.base.errors import UnsupportedError
from tenfuse.base.records import record
from tenfuse.expr import Index, Size, as_index
from tenfuse.frontends import views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites.normalization import per_channel, split_axis
from tenfuse.frontends.primitives import cast, concat, contract


@record
class Slide:
    """How a window moves along one spatial axis, which is padded `before` and `after`."""

    taps: Size
    stride: int = 1
    dilation: int = 1
    before: Size = 0
    after: Size = 0

    @property
    def span(self) -> Index:
        return (as_index(self.taps) - 1) * self.dilation + 1

    def padded_by(self, total: Size, *, more_after: bool) -> Slide:
        """With `total` padding, shared as evenly as can be."""
        less, more = total // 2, total - total // 2
        before, after = (less, more) if more_after else (more, less)
        return replace(self, before=before, after=after)

    def same(self, size: Index, *, more_after: bool = True) -> Slide:
        """Padded so that there are ceil(size / stride) windows."""
        reach = (expr.ceil_divide(size, self.stride) - 1) * self.stride + self.span
        return self.padded_by(expr.maximum(reach - size, 0), more_after=more_after)

    def transposed_size(self, size: Index) -> Index:
        """The least size that has `size` windows."""
        return (size - 1) * self.stride + self.span - self.before - self.after


def windows(x: Tensor, slides: Sequence[Slide], fill: Tensor | Scalar = 0) -> Tensor:
    """Windows over the last axes of `x`, as [..., *positions, *taps]."""
    first = x.rank - len(slides)
    for axis, slide in enumerate(slides, first):
        x = views.pad(x, axis, slide.before, slide.after, fill)
    for axis, slide in enumerate(slides, first):
        x = views.window(x, axis, slide.taps, slide.stride, slide.dilation)
    return x


def convolve(
    x: Tensor, weights: Tensor, bias: Tensor | None, slides: Sequence[Slide], groups: int = 1
) -> Tensor:
    """`weights` is [output channels, channels / groups, *taps]."""
    _check_ranks(x, weights, slides)
    return convolve_windows(windows(x, slides), weights, bias, groups)


def convolve_windows(patches: Tensor, weights: Tensor, bias: Tensor | None, groups: int) -> Tensor:
    """The sum in a convolution, over `patches` of [batch, channels, *positions, *taps]."""
    places, taps = _labels("place", weights.rank - 2), _labels("tap", weights.rank - 2)
    shape = (patches.shape[0], weights.shape[0], *patches.shape[2 : weights.rank])
    group = _labels("group", int(groups != 1))
    if group:
        patches, weights = split_axis(patches, 1, groups), split_axis(weights, 0, groups)
    total = contract(
        cast(patches, patches.dtype.arithmetic),
        ["batch", *group, "in", *places, *taps],
        cast(weights, weights.dtype.arithmetic),
        [*group, "out", "in", *taps],
        ["batch", *group, "out", *places],
    )
    return cast(_biased(views.reshape(total, shape), bias), patches.dtype)


def convolve_transposed(
    x: Tensor, weights: Tensor, bias: Tensor | None, slides: Sequence[Slide], groups: int = 1
) -> Tensor:
    """`weights` is [channels, output channels / groups, *taps].

    Output place q * stride + r meets only the taps of phase r, so each phase is an ordinary
    convolution over q and nothing multiplies an inserted zero. Padding crops the result, and
    negative padding extends it.
    """
    _check_ranks(x, weights, slides)
    sizes = [s.transposed_size(size) for s, size in zip(slides, x.shape[2:], strict=True)]
    steps = [
        expr.ceil_divide(views.natural(x.builder, size) + slide.before, slide.stride)
        for slide, size in zip(slides, sizes, strict=True)
    ]
    total = _sum_phases(
        split_axis(cast(x, x.dtype.arithmetic), 1, groups),
        split_axis(cast(weights, weights.dtype.arithmetic), 0, groups),
        list(zip(slides, steps, strict=True)),
        0,
    )
    merged = [step * slide.stride for slide, step in zip(slides, steps, strict=True)]
    total = views.reshape(total, (x.shape[0], weights.shape[1] * groups, *merged))
    for axis, (slide, size) in enumerate(zip(slides, sizes, strict=True), 2):
        total = views.pad(total, axis, expr.maximum(-slide.before, 0), 0)
        total = views.slice_axis(total, axis, expr.maximum(slide.before, 0), size)
    return cast(_biased(total, bias), x.dtype)


@record
class _Phases:
    """`count` neighboring phases from `first` on, which read the input alike."""

    first: int
    count: int
    first_tap: int
    taps: int
    delay: int


def _phases(slide: Slide, period: int) -> list[_Phases]:
    """Tap t lands at t * dilation = delay * stride + phase. Taps a period apart share a phase."""
    taps = as_index(slide.taps).value
    if not taps:
        raise UnsupportedError("a transposed convolution needs a kernel of a fixed, positive size")
    runs: list[_Phases] = []
    for tap in sorted(range(min(period, taps)), key=lambda t: t * slide.dilation % slide.stride):
        delay, phase = divmod(tap * slide.dilation, slide.stride)
        run = _Phases(phase, 1, tap, len(range(tap, taps, period)), delay)
        if runs and slide.dilation == 1 and runs[-1].taps == run.taps:
            runs[-1] = replace(runs[-1], count=runs[-1].count + 1)
        else:
            runs.append(run)
    return runs


def _sum_phases(x: Tensor, weights: Tensor, axes: list[tuple[Slide, Index]], done: int) -> Tensor:
    """[batch, group, out, step, phase, step, phase, ...], once `done` axes are split in phases."""
    if done == len(axes):
        steps, taps, phases = (_labels(name, done) for name in ("step", "tap", "phase"))
        places = [label for pair in zip(steps, phases, strict=True) for label in pair]
        return contract(
            x,
            ["batch", "group", "in", *steps, *taps],
            weights,
            ["group", "in", "out", *taps, *phases],
            ["batch", "group", "out", *places],
        )
    (slide, length), axis, phase_axis = axes[done], 3 + done, 4 + 2 * done
    common = math.gcd(slide.stride, slide.dilation)
    period, dilation = slide.stride // common, slide.dilation // common
    runs, parts = _phases(slide, period), []
    for run, end in zip(runs, [run.first for run in runs[1:]] + [slide.stride], strict=True):
        before, after = run.delay + (run.taps - 1) * dilation, length - run.delay - x.shape[axis]
        seen = views.window(views.pad(x, axis, before, after), axis, run.taps, 1, dilation)
        own = views.slice_axis(weights, axis, run.first_tap, (run.taps - 1) * period + run.count)
        own = views.window(own, axis, run.count, period)
        own = views.slice_axis(own, axis, run.taps - 1, run.taps, -1)
        part = _sum_phases(seen, own, axes, done + 1)
        parts.append(views.pad(part, phase_axis, 0, end - run.first - run.count))
    return concat(parts, phase_axis)


def _labels(name: str, count: int) -> list[Hashable]:
    return [(name, number) for number in range(count)]


def _biased(total: Tensor, bias: Tensor | None) -> Tensor:
    return total if bias is None else total + per_channel(cast(bias, total.dtype), total)


def _check_ranks(x: Tensor, weights: Tensor, slides: Sequence[Slide]) -> None:
    if not x.rank == weights.rank == len(slides) + 2:
        raise x.builder.error(
            f"a convolution over {len(slides)} axes needs an input and weights of rank "
            f"{len(slides) + 2}, but they have ranks {x.rank} and {weights.rank}"
        )
    if any(min(slide.stride, slide.dilation) < 1 for slide in slides):
        raise x.builder.error("strides and dilations must be positive")
