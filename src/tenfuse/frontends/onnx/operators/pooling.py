"""Pools, and the inverse of MaxPool."""

from __future__ import annotations

from collections.abc import Sequence

from tenfuse.base.errors import UnsupportedError
from tenfuse.expr import Op, Size, product
from tenfuse.frontends import known, views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites import pooling
from tenfuse.frontends.composites.normalization import lp_norm
from tenfuse.frontends.onnx import sliding
from tenfuse.frontends.onnx.registry import Call, operator
from tenfuse.frontends.primitives import reduce


@operator("MaxPool")
def max_pool(
    x: Tensor,
    *,
    call: Call,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    storage_order: int = 0,
    strides: Sequence[int] = (),
) -> list[Tensor]:
    slides = sliding.slides(x, kernel_shape, strides, dilations, pads, auto_pad)
    ceil = bool(ceil_mode)
    pooled = pooling.max_pool(x, slides, ceil=ceil)
    if not call.wants(1):
        return [pooled]
    inside = pooling.max_pool_indices(x, slides, ceil=ceil, column_major=bool(storage_order))
    image = views.reshape(call.builder.iota(product(x.shape[:2])), _one_per_image(x))
    return [pooled, image * product(x.shape[2:]) + inside]


@operator("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    slides = sliding.slides(x, kernel_shape, strides, dilations, pads, auto_pad)
    if ceil_mode and count_include_pad and any(slide.dilation > 1 for slide in slides):
        # Without dilations, torch settles that taps beyond the padding do not count.
        message = "runtimes disagree on dilations with both ceil_mode and count_include_pad"
        raise UnsupportedError(x.builder.blame(message))
    return pooling.average_pool(
        x, slides, ceil=bool(ceil_mode), count_padding=bool(count_include_pad)
    )


@operator("LpPool")
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    p: float = 2,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    slides = sliding.slides(x, kernel_shape, strides, dilations, pads, auto_pad)
    return pooling.lp_pool(x, slides, p, ceil=bool(ceil_mode))


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return pooling.global_average_pool(x)


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return reduce(Op.MAX, x, range(2, x.rank), keepdims=True)


@operator("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: float = 2) -> Tensor:
    return views.reshape(lp_norm(x, range(2, x.rank), p), _one_per_image(x))


@operator("MaxUnpool", since=9)
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    if output_shape is not None:
        return pooling.max_unpool(x, indices, known.sizes(output_shape, "the output shape"))
    slides = sliding.slides(x, kernel_shape, strides, (), pads)
    space = [slide.transposed_size(size) for slide, size in zip(slides, x.shape[2:], strict=True)]
    return pooling.max_unpool(x, indices, [*x.shape[:2], *space])


def _one_per_image(x: Tensor) -> list[Size]:
    return [*x.shape[:2], *[1] * (x.rank - 2)]
