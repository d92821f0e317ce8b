"""Matrix products, attention, convolutions, pools and norms, from the shared composites."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tenfuse import expr
from tenfuse.base.errors import UnsupportedError
from tenfuse.expr import Op, Shape
from tenfuse.frontends import views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites import attention, convolution, normalization, pooling
from tenfuse.frontends.composites.convolution import Slide
from tenfuse.frontends.composites.matmul import matmul
from tenfuse.frontends.composites.reductions import arg_extreme, log_sum_exp
from tenfuse.frontends.primitives import elementwise, reduce, where
from tenfuse.frontends.torch.registry import Call, implements, numbers
from tenfuse.ir import graph as g


def _unfolded(x: Tensor, kept: int) -> Tensor:
    """`x` before torch folded its leading axes into one, as it does for every product.

    Undoing that keeps divisions out of the indices, where they would hide the shared axes.
    """
    if isinstance(x.node.primitive, g.Reshape):
        source = Tensor(x.builder, x.node.operands[0])
        if source.rank > kept and source.shape[-kept:] == x.shape[-kept:]:
            return source
    return x


@implements("mm.default")
def _mm(call: Call, a: Tensor, b: Tensor) -> Tensor:
    return matmul(call.operand(_unfolded(a, 1)), call.operand(b))


@implements("addmm.default")
def _addmm(call: Call, bias: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any) -> Tensor:
    product = _mm(call, a, b)
    product = product if bias.rank < 2 else views.reshape(product, call.shape)
    product = product if alpha == 1 else product * call.factor(alpha)
    if beta == 0:  # Even NaN in the bias is ignored.
        return product
    return product + (call.operand(bias) if beta == 1 else call.operand(bias) * call.factor(beta))


@implements("bmm.default")
def _bmm(call: Call, a: Tensor, b: Tensor) -> Tensor:
    left, right = _unfolded(a, 2), _unfolded(b, 2)
    if left.shape[:-2] != right.shape[:-2]:
        left, right = a, b
    if left.node in call.blanked:
        # Attention zeroes rows of its small result, so that the scores can stream as ever.
        blind, plain = call.blanked[left.node]
        return where(blind, 0.0, matmul(plain, call.operand(right)))
    return matmul(call.operand(left), call.operand(right))


@implements("_scaled_dot_product_flash_attention_for_cpu.default")
def _attention(
    call: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float,
    causal: bool,
    mask: Tensor | None,
    scale: float | None,
) -> tuple[Tensor, Tensor]:
    if dropout:
        raise UnsupportedError("it has dropout")
    masks = [] if mask is None else [mask]
    masks += attention.band(query, key, 0, None, 0) if causal else []
    scale = None if scale is None else numbers([scale])[0]
    steps = attention.attend(query, key, value, masks, scale=scale)
    return steps.output, log_sum_exp(steps.masked, [-1])


def _slides(taps: Sequence[Any], stride: Any, padding: Any, dilation: Any = (1,)) -> list[Slide]:
    settings = (numbers(part, len(taps)) for part in (stride or taps, dilation, padding, padding))
    return [Slide(*parts) for parts in zip(taps, *settings, strict=True)]


@implements("convolution.default")
def _convolution(
    call: Call,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    extension: Any,
    groups: Any,
) -> Tensor:
    slides, (groups,) = _slides(weights.shape[2:], stride, padding, dilation), numbers([groups])
    if not transposed:
        return convolution.convolve(x, weights, bias, slides, groups)
    extended = zip(slides, numbers(extension, len(slides)), strict=True)
    slides = [replace(slide, after=slide.after - more) for slide, more in extended]
    return convolution.convolve_transposed(x, weights, bias, slides, groups)


def _batched(x: Tensor, axes: int) -> Tensor:
    return x if x.rank == axes + 2 else views.reshape(x, (1, *x.shape))


def _max_pool(axes: int, call: Call, x: Tensor, taps: Any, *settings: Any) -> tuple[Tensor, Tensor]:
    *spacing, ceil = settings
    x, slides = _batched(x, axes), _slides(numbers(taps, axes), *spacing)
    return pooling.max_pool(x, slides, ceil=ceil), pooling.max_pool_indices(x, slides, ceil=ceil)


def _average_pool(axes: int, call: Call, x: Tensor, taps: Any, *settings: Any) -> Tensor:
    *spacing, ceil, count_padding, divisor = settings
    x, slides = _batched(x, axes), _slides(numbers(taps, axes), *spacing)
    if divisor is None:
        return pooling.average_pool(x, slides, ceil=ceil, count_padding=count_padding)
    # The last window may hang over the padding by up to a stride.
    slides = [replace(slide, after=slide.after + slide.stride * ceil) for slide in slides]
    total = reduce(Op.ADD, convolution.windows(call.operand(x), slides), range(-axes, 0))
    for axis in range(-axes, 0):
        total = views.slice_axis(total, axis, 0, call.shape[axis])
    return total / call.factor(divisor)


for _axes in (2, 3):
    implements(f"max_pool{_axes}d_with_indices.default")(partial(_max_pool, _axes))
    implements(f"avg_pool{_axes}d.default")(partial(_average_pool, _axes))


@implements("adaptive_max_pool2d.default")
def _adaptive_max_pool(call: Call, x: Tensor, _: Any) -> tuple[Tensor, Tensor]:
    *outer, height, width = x.shape
    rows, columns = numbers(call.shape[-2:])
    if not rows * columns or (height % rows).value != 0 or (width % columns).value != 0:
        raise UnsupportedError("its windows may differ in size")
    down, across, first = height // rows, width // columns, len(outer)
    tiles = views.reshape(x, (*outer, rows, down, columns, across))
    tiles = views.transpose(tiles, [*range(first), first, first + 2, first + 1, first + 3])
    place = arg_extreme(Op.MAX, views.reshape(tiles, (*call.shape, down * across)), -1)
    row, column = (views.positions(call.builder, call.shape, first + n) for n in (0, 1))
    row, column = row * down + place / across, column * across + elementwise(Op.REM, place, across)
    return reduce(Op.MAX, tiles, [-2, -1]), row * width + column


def _statistics(x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Tensor, Tensor]:
    """What a norm keeps for its gradient. Unless they are used, they cost nothing."""
    mean, _, variance = normalization.moments(x, axes)
    return mean, normalization.inverse_root(variance, epsilon)


@implements("native_layer_norm.default")
def _layer_norm(call: Call, x: Tensor, shape: Shape, weight: Any, bias: Any, epsilon: float) -> Any:
    axes = range(-len(shape), 0)
    return normalization.layer_norm(x, axes, weight, bias, epsilon), *_statistics(x, axes, epsilon)


@implements("native_group_norm.default")
def _group_norm(call: Call, x: Tensor, weight: Any, bias: Any, *settings: Any) -> Any:
    *_, groups, epsilon = settings
    rows = views.reshape(x, (x.shape[0], groups, x.shape[1] // groups * expr.product(x.shape[2:])))
    result = normalization.group_norm(x, groups, weight, bias, epsilon)
    return result, *_statistics(rows, [2], epsilon)


@implements("_native_batch_norm_legit_no_training.default")
def _batch_norm(call: Call, x: Tensor, weight: Any, bias: Any, *settings: Any) -> Any:
    mean, variance, _, epsilon = settings
    nothing = views.broadcast_to(call.tensor(0), [0])
    return normalization.batch_norm(x, mean, variance, weight, bias, epsilon), nothing, nothing
