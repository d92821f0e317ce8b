"""Convolutions of floats."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tenfuse import expr
from tenfuse.expr import Size
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites.convolution import convolve, convolve_transposed
from tenfuse.frontends.onnx import sliding
from tenfuse.frontends.onnx.registry import operator


@operator("Conv")
def conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    taps = sliding.kernel(weights, kernel_shape)
    slides = sliding.slides(x, taps, strides, dilations, pads, auto_pad)
    return convolve(x, weights, bias, slides, group)


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    taps = sliding.kernel(weights, kernel_shape)
    slides = sliding.slides(x, taps, strides, dilations, pads, auto_pad)
    extras = sliding.numbers(x, "output_padding", output_padding, len(slides), least=0)
    if output_shape:
        spatial = output_shape[2:] if len(output_shape) == x.rank else output_shape
        output_shape = sliding.numbers(x, "output_shape", spatial, len(slides), least=0)
    for axis, (slide, size, extra) in enumerate(zip(slides, x.shape[2:], extras, strict=True)):
        slide = replace(slide, after=slide.after - extra)
        if output_shape or auto_pad in sliding.SAME:
            wanted: Size = output_shape[axis] if output_shape else size * slide.stride
            excess = (size - 1) * slide.stride + slide.span + extra - wanted
            # A result that falls short is extended at its end alone.
            slide = slide.padded_by(expr.maximum(excess, 0), more_after=auto_pad == "SAME_UPPER")
            slide = replace(slide, after=excess - slide.before - extra)
        slides[axis] = slide
    return convolve_transposed(x, weights, bias, slides, group)
