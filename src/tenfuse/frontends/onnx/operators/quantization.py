"""Quantization, and the products of integers."""

from __future__ import annotations

from collections.abc import Sequence

from tenfuse.base.dtypes import DType
from tenfuse.expr import ONE, product
from tenfuse.frontends import views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites import quantization
from tenfuse.frontends.composites.normalization import per_channel, widen
from tenfuse.frontends.composites.quantization import spread
from tenfuse.frontends.composites.resizing import along
from tenfuse.frontends.onnx import sliding
from tenfuse.frontends.onnx.registry import element_type, operator
from tenfuse.frontends.primitives import cast, round_unless_multiplied


@operator("QuantizeLinear", domain="com.microsoft")
@operator("QuantizeLinear", since=10)
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    """`saturate` concerns only 8-bit floats, which are refused."""
    dtype = element_type(output_dtype) if output_dtype else DType.UINT8
    scale = cast(scale, element_type(precision)) if precision else scale
    scale = scale if scale.dtype.is_float else cast(scale, DType.FLOAT64)
    if zero is not None:
        dtype, zero = zero.dtype, spread(zero, x, axis, block_size)
    return quantization.quantize(x, spread(scale, x, axis, block_size), zero, dtype)


@operator("DequantizeLinear", domain="com.microsoft")
@operator("DequantizeLinear", since=10)
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = element_type(output_dtype) if output_dtype else scale.dtype
    if (packed := quantization.pack_matrix(x, scale, zero, axis, block_size)) is not None:
        return round_unless_multiplied(packed, dtype)
    zero = None if zero is None else spread(zero, x, axis, block_size)
    return cast(quantization.dequantize(x, spread(scale, x, axis, block_size), zero), dtype)


@operator("DynamicQuantizeLinear", since=11)
def dynamic_quantize_linear(x: Tensor) -> Sequence[Tensor]:
    return quantization.quantize_dynamically(x)


@operator("MatMulInteger", since=10)
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    a_zero = None if a_zero is None else _by_row(a_zero)
    return quantization.integer_matmul(a, b, a_zero, b_zero)


@operator("QLinearMatMul", since=10)
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    factor = widen(_by_row(a_scale)) * widen(_by_column(b_scale)) / widen(_by_row(scale))
    steps = cast(matmul_integer(a, b, a_zero, b_zero), factor.dtype) * factor
    return quantization.saturate(steps, _by_row(zero), zero.dtype)


@operator("ConvInteger", since=10)
def conv_integer(
    x: Tensor,
    weights: Tensor,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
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
    return quantization.integer_convolve(x, weights, x_zero, weight_zero, slides, group)


@operator("QLinearConv", since=10)
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weights: Tensor,
    weight_scale: Tensor,
    weight_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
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
    total = quantization.integer_convolve(x, weights, x_zero, weight_zero, slides, group)
    if bias is not None:
        total = total + per_channel(bias, total)
    x_scale, scale, zero = (views.reshape(one, ()) for one in (x_scale, scale, zero))
    factor = x_scale * spread(weight_scale, total, 1) / scale
    return quantization.saturate(cast(total, factor.dtype) * factor, zero, zero.dtype)


def _by_row(values: Tensor) -> Tensor:
    values = _by_column(values)
    return along(values, 0, 2) if values.rank == 1 else values


def _by_column(values: Tensor) -> Tensor:
    return views.reshape(values, ()) if product(values.shape) is ONE else values
