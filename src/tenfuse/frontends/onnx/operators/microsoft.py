"""The fused operators of floats that ONNX Runtime's optimizers write, spelled out again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tenfuse.base.dtypes import DType
from tenfuse.expr import Op, Size
from tenfuse.frontends import views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites import activations
from tenfuse.frontends.composites import normalization as norms
from tenfuse.frontends.composites.indexing import take
from tenfuse.frontends.composites.matmul import matmul
from tenfuse.frontends.composites.normalization import widen
from tenfuse.frontends.composites.shaping import move_axis
from tenfuse.frontends.onnx.named_activations import named_activation
from tenfuse.frontends.onnx.operators.convolution import conv
from tenfuse.frontends.onnx.operators.matmul import gemm
from tenfuse.frontends.onnx.registry import operator
from tenfuse.frontends.primitives import cast, elementwise, reduce, where

MICROSOFT = "com.microsoft"


@operator("Gelu", "BiasGelu", domain=MICROSOFT)
def bias_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return cast(activations.gelu(plus(x, bias)), x.dtype)


@operator("FastGelu", domain=MICROSOFT)
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return cast(activations.gelu(plus(x, bias), tanh=True), x.dtype)


@operator("QuickGelu", domain=MICROSOFT)
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return activations.silu(x, alpha)


@operator("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    total = plus(plus(x, bias), skip)
    mean, _, variance = norms.moments(total, [-1])
    normal = cast(norms.layer_norm(total, [-1], scale, shift, epsilon), x.dtype)
    return [normal, mean, norms.inverse_root(variance, epsilon), cast(total, x.dtype)]


@operator("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_normalization(
    x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> list[Tensor | None]:
    total = plus(plus(x, bias), skip)
    normal = cast(norms.rms_norm(total, [-1], scale, epsilon), x.dtype)
    return [normal, None, None, cast(total, x.dtype)]


@operator("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(
    words: Tensor,
    segments: Tensor | None,
    word_table: Tensor,
    position_table: Tensor,
    segment_table: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None = None,
    positions: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Tensor]:
    """The second output is the number of words that the mask keeps in each row."""
    builder, (batch, length) = words.builder, words.shape
    if positions is None:
        places = views.slice_axis(position_table, 0, 0, length)
    else:
        places = rows(position_table, positions)
    total = plus(rows(word_table, words), places)
    if segments is not None and segment_table is not None:
        total = plus(total, rows(segment_table, segments))
    counts = views.broadcast_to(builder.constant(0, DType.INT32), [batch])
    if mask is not None:
        counts = reduce(Op.ADD, cast(elementwise(Op.EQ, mask, 1), DType.INT32), [1])
    normal = norms.layer_norm(total, [-1], scale, shift, epsilon)
    return [cast(normal, word_table.dtype), counts, cast(total, word_table.dtype)]


@operator("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def turned(x: Tensor, batch: int, matrix: int) -> Tensor:
        x = move_axis(widen(x), 0, -2) if batch else widen(x)
        return move_axis(x, -1, -2) if matrix and x.rank > 1 else x

    y = matmul(turned(a, transBatchA, transA), turned(b, transBatchB, transB))
    return cast(y if alpha == 1 else y * alpha, a.dtype)


@operator("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **attributes: Any,
) -> Tensor:
    """Selu calls its second parameter gamma."""
    second = activation_gamma if activation == "Selu" else activation_beta
    alphas, betas = (iter([] if x is None else [x]) for x in (activation_alpha, second))
    y = gemm(a, b, c, **attributes)
    return named_activation(activation, alphas, betas)(y) if activation else y


@operator("FusedConv", domain=MICROSOFT)
def fused_conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Tensor:
    y, parameters = plus(conv(x, weights, bias, **attributes), residual), iter(activation_params)
    y = named_activation(activation, parameters, parameters)(y) if activation else y
    return cast(y, x.dtype)


def plus(x: Tensor, other: Tensor | None) -> Tensor:
    """In the type that computes, and the shape of `x`."""
    wide = widen(x)
    return wide if other is None else wide + views.broadcast_to(cast(other, wide.dtype), x.shape)


def rows(table: Tensor, places: Tensor, *, least: Size = 0) -> Tensor:
    """A place below `least` fails the call, as one past the end does. None counts from the end."""
    places = cast(places, DType.INT64)
    return take(table, where(places < least, places - least - table.shape[0], places), 0)
