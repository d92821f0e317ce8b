"""The operators that ONNX Runtime's quantizers write.

Most are an operator of floats between a dequantization and a quantization.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tenfuse import expr
from tenfuse.dtypes import DType
from tenfuse.errors import UnsupportedError
from tenfuse.frontends import views
from tenfuse.frontends.composites import activations, quantization
from tenfuse.frontends.composites.indexing import take
from tenfuse.frontends.composites.matmul import matmul
from tenfuse.frontends.composites.normalization import softmax, widen
from tenfuse.frontends.composites.pooling import global_average_pool
from tenfuse.frontends.composites.resizing import repeat
from tenfuse.frontends.composites.shaping import move_axis
from tenfuse.frontends.onnx.operators.microsoft import MICROSOFT, plus
from tenfuse.frontends.onnx.operators.pooling import average_pool
from tenfuse.frontends.onnx.registry import Call, operator
from tenfuse.frontends.primitives import cast, concat, where
from tenfuse.frontends.tensor import Tensor


def _softmax(x: Tensor, *, opset: int, axis: int = -1) -> Tensor:
    return softmax(x, [axis] if opset >= 13 else range(views.axis_of(x, axis), x.rank))


_UNARY: dict[str, Callable[..., Tensor]] = {
    "QLinearSigmoid": activations.sigmoid,
    "QLinearLeakyRelu": lambda x, alpha=0.01: activations.leaky_relu(x, alpha),
    "QLinearSoftmax": _softmax,
    "QLinearAveragePool": average_pool,
    "QLinearGlobalAveragePool": global_average_pool,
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
    stored, scale, zero = quantization.quantize_dynamically(a)
    return matmul_integer_to_float(stored, b, scale, b_scale, zero, b_zero, bias)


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
) -> Tensor:
    """`accuracy_level` only permits less precision, so it is ignored."""
    blocks = expr.ceil_divide(K, block_size)
    stored = quantization.unpack(views.reshape(packed, (N, blocks * block_size * bits // 8)), bits)
    scales = views.reshape(widen(scales), (N, blocks))
    if zeros is not None:
        zeros = views.reshape(zeros, (N, expr.product(zeros.shape) // N))

    def spread(values: Tensor) -> Tensor:
        return repeat(values, 1, block_size) if blocks_of is None else take(values, blocks_of, 1)

    weights = _blockwise(views.slice_axis(stored, 1, 0, K), scales, zeros, bits, spread)
    return cast(plus(matmul(widen(a), move_axis(weights, 0, 1)), bias), a.dtype)


@operator("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    packed: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    axes = views.axis_of(packed, gather_axis), views.axis_of(packed, quantize_axis)
    if packed.dtype is not DType.UINT8 or axes != (0, packed.rank - 1) or packed.rank < 2:
        message = "only rows of uint8 with blocks along the last axis are supported"
        raise UnsupportedError(packed.builder.blame(message))
    real = _blockwise(
        quantization.unpack(take(packed, indices, 0), bits),
        widen(take(scales, indices, 0)),
        None if zeros is None else take(zeros, indices, 0),
        bits,
        lambda values: repeat(values, values.rank - 1, block_size),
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
