"""The operators that ONNX Runtime's quantizers write.

Most are an operator of floats between a dequantization and a quantization.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.base.errors import UnsupportedError
from tenfuse.frontends import views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites import activations, pooling, quantization
from tenfuse.frontends.composites.indexing import take
from tenfuse.frontends.composites.matmul import matmul
from tenfuse.frontends.composites.normalization import softmax, widen
from tenfuse.frontends.composites.resizing import repeat
from tenfuse.frontends.composites.shaping import flip, move_axis
from tenfuse.frontends.onnx import sliding
from tenfuse.frontends.onnx.operators.microsoft import MICROSOFT, embed_layer_normalization, plus
from tenfuse.frontends.onnx.registry import Call, operator
from tenfuse.frontends.primitives import cast, concat, where

# What the 16 codes of bitsandbytes stand for: a 4-bit float, and quantiles of the normal law.
_FP4 = [level / 12 for level in (0, 0.0625, 8, 12, 4, 6, 2, 3)]
_NF4 = [
    *(-1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
]
_LEVELS = ([*_FP4, *(-level for level in _FP4)], _NF4)


def _softmax(x: Tensor, *, opset: int, axis: int = -1) -> Tensor:
    return softmax(x, [axis] if opset >= 13 else range(views.axis_of(x, axis), x.rank))


def _average_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    """Unlike in AveragePool, the taps that `ceil_mode` adds count as padding too."""
    slides = sliding.slides(x, kernel_shape, strides, (), pads, auto_pad)
    slides = pooling.fit_slides(x, slides, bool(ceil_mode))
    return pooling.average_pool(x, slides, count_padding=bool(count_include_pad))


_UNARY: dict[str, Callable[..., Tensor]] = {
    "QLinearSigmoid": activations.sigmoid,
    "QLinearLeakyRelu": lambda x, alpha=0.01: activations.leaky_relu(x, alpha),
    "QLinearSoftmax": _softmax,
    "QLinearAveragePool": _average_pool,
    "QLinearGlobalAveragePool": pooling.global_average_pool,
}


@operator(*_UNARY, domain=MICROSOFT)
def qlinear_unary(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    call: Call,
    channels_last: int = 0,
    **attributes: Any,
) -> Tensor:
    real = _real(move_axis(x, -1, 1) if channels_last else x, x_scale, x_zero)
    y = _stored(_UNARY[call.op_type](real, **attributes), scale, zero, x.dtype)
    return move_axis(y, 1, -1) if channels_last else y


@operator("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def qlinear_binary(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    call: Call,
) -> Tensor:
    x, y = _real(a, a_scale, a_zero), _real(b, b_scale, b_zero)
    return _stored(x + y if call.op_type == "QLinearAdd" else x * y, scale, zero, a.dtype)


@operator("QLinearWhere", domain=MICROSOFT)
def qlinear_where(condition: Tensor, *triples: Tensor) -> Tensor:
    scale, zero = triples[6:]
    chosen = where(condition, _real(*triples[:3]), _real(*triples[3:6]))
    return _stored(chosen, scale, zero, zero.dtype)


@operator("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(scale: Tensor, zero: Tensor, *triples: Tensor, axis: int) -> Tensor:
    parts = [_real(*triples[start : start + 3]) for start in range(0, len(triples), 3)]
    return _stored(concat(parts, axis), scale, zero, zero.dtype)


@operator("QGemm", domain=MICROSOFT)
def quantized_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    left, right = (move_axis(x, 0, 1) if turn else x for x, turn in ((a, transA), (b, transB)))
    total = quantization.integer_matmul(left, right, a_zero, b_zero)
    total = total if bias is None else total + views.broadcast_to(bias, total.shape)
    real = quantization.dequantize(total, a_scale * b_scale * alpha, None)
    if scale is None:
        return real
    return _stored(real, scale, zero, a.dtype if zero is None else zero.dtype)


@operator("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    total = quantization.integer_matmul(a, b, a_zero, b_zero)
    real = quantization.dequantize(total, widen(a_scale) * widen(b_scale), None)
    return cast(plus(real, bias), b_scale.dtype)


@operator("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    return cast(plus(quantization.dynamic_matmul(a, b, b_scale, b_zero), bias), b_scale.dtype)


@operator("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    a: Tensor,
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    blocks_of: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Tensor:
    """Of the permissions in `accuracy_level`, only that for int8 is used."""
    if weight_prepacked:
        raise UnsupportedError(a.builder.blame("weights packed for a GPU are not supported"))
    blocks = expr.ceil_divide(K, block_size)
    packed = views.reshape(packed, (N, blocks * block_size * bits // 8))
    scales = views.reshape(scales, (N, blocks))
    if zeros is not None:
        zeros = views.reshape(zeros, (N, expr.product(zeros.shape) // N))

    def spread(values: Tensor) -> Tensor:
        return repeat(values, 1, block_size) if blocks_of is None else take(values, blocks_of, 1)

    settings = bits, block_size, K, accuracy_level == 4
    weights = (
        quantization.packed_matrix(packed, scales, zeros, *settings) if blocks_of is None else None
    )
    if weights is None:
        stored = views.slice_axis(quantization.unpack(packed, bits), 1, 0, K)
        weights = _blockwise(stored, widen(scales), zeros, bits, spread)
    return cast(plus(matmul(widen(a), move_axis(weights, 0, 1)), bias), a.dtype)


@operator("MatMulBnb4", domain=MICROSOFT)
def matmul_bitsandbytes(
    a: Tensor,
    packed: Tensor,
    scales: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Tensor:
    """Each byte holds two places in a table, the high one first. Blocks run on across rows."""
    if quant_type not in range(len(_LEVELS)) or block_size < 1:
        raise a.builder.error("quant_type must be 0 or 1, and block_size positive")
    places = quantization.unpack(views.reshape(packed, (expr.ceil_divide(N * K, 2), 1)), 4)
    places = views.reshape(flip(places, 1), [expr.product(places.shape)])
    factors = repeat(views.reshape(widen(scales), [expr.product(scales.shape)]), 0, block_size)
    places, factors = (views.slice_axis(x, 0, 0, N * K) for x in (places, factors))
    table = a.builder.constant(np.array(_LEVELS[quant_type]), factors.dtype)
    weights = views.reshape(take(table, places, 0) * factors, (N, K))
    return cast(matmul(widen(a), move_axis(weights, 0, 1) if transB else weights), a.dtype)


@operator("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embed_layer_normalization(
    words: Tensor, segments: Tensor | None, *rest: Tensor | None, epsilon: float = 1e-12
) -> list[Tensor]:
    """`rest` is five quantized operands of EmbedLayerNormalization, its mask, scales and zeros."""
    real = [
        None if x is None or scale is None else _real(x, scale, zero)
        for x, scale, zero in zip(rest[:5], rest[6:11], rest[11:], strict=True)
    ]
    if any(x is None for x in (*real[:2], *real[3:])):
        raise words.builder.error("only the segments' table can be left out")
    inputs: list[Any] = [words, segments, *real, rest[5]]
    return embed_layer_normalization(*inputs, epsilon=epsilon)[:2]


@operator("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """Data of uint8 holds fields of `bits` each. Of any other type, an element is one value."""
    axis, blocked = views.axis_of(data, gather_axis), views.axis_of(data, quantize_axis)
    is_packed = data.dtype is DType.UINT8
    if axis == blocked or (is_packed and blocked != data.rank - 1):
        message = "blocks along the gathered axis, or across packed bytes, are not supported"
        raise UnsupportedError(data.builder.blame(message))
    if is_packed and data.rank == scales.rank == 2 and (width := data.shape[1].value):
        table = quantization.packed_matrix(data, scales, zeros, bits, block_size, width * 8 // bits)
        if table is not None:
            return cast(take(table, indices, 0), scales.dtype)
    blocked += (indices.rank - 1) * (blocked > axis)
    stored, factors = take(data, indices, axis), widen(take(scales, indices, axis))
    zeros = None if zeros is None else take(zeros, indices, axis)

    def spread(values: Tensor) -> Tensor:
        length = stored.shape[blocked]
        return views.slice_axis(repeat(values, blocked, block_size or length), blocked, 0, length)

    if is_packed:
        stored = quantization.unpack(stored, bits)
        return cast(_blockwise(stored, factors, zeros, bits, spread), scales.dtype)
    real = quantization.dequantize(
        stored, spread(factors), None if zeros is None else spread(zeros)
    )
    return cast(real, scales.dtype)


def _blockwise(
    stored: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    bits: int,
    spread: Callable[[Tensor], Tensor],
) -> Tensor:
    """`spread` gives each element its block's value. Zero points of uint8 are packed too."""

    def each(values: Tensor) -> Tensor:
        return views.slice_axis(spread(cast(values, scales.dtype)), -1, 0, stored.shape[-1])

    if zeros is not None and zeros.dtype is DType.UINT8:
        zeros = quantization.unpack(zeros, bits)
    middle = 1 << (bits - 1) if zeros is None else each(zeros)
    return (cast(stored, scales.dtype) - middle) * each(scales)


def _real(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    zero = None if zero is None else views.reshape(zero, ())
    return quantization.dequantize(x, views.reshape(scale, ()), zero)


def _stored(x: Tensor, scale: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    zero = None if zero is None else views.reshape(zero, ())
    return quantization.quantize(x, views.reshape(scale, ()), zero, dtype)
