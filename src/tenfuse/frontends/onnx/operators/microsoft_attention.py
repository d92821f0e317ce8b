"""ONNX Runtime's attention operators. Their masks add `mask_filter_value` to what they hide."""

from __future__ import annotations

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.base.errors import UnsupportedError
from tenfuse.expr import Index, Size, product
from tenfuse.frontends import known, views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites import attention as heads
from tenfuse.frontends.composites import quantization
from tenfuse.frontends.composites.indexing import select
from tenfuse.frontends.composites.matmul import matmul
from tenfuse.frontends.composites.resizing import along
from tenfuse.frontends.composites.shaping import split, unsqueeze
from tenfuse.frontends.onnx.operators.attention import rotary_embedding
from tenfuse.frontends.onnx.operators.microsoft import MICROSOFT, plus, rows
from tenfuse.frontends.onnx.registry import operator
from tenfuse.frontends.primitives import cast, concat, where
from tenfuse.frontends.sizes import either

_FILTER = -10000.0


@operator("Attention", domain=MICROSOFT)
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_length: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = _FILTER,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: tuple[int, ...] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tensor | None]:
    refuse(x, do_rotary=do_rotary)
    if past_present_share_buffer and past_length is None:
        raise x.builder.error("past_present_share_buffer needs the past sequence length")
    past_length = past_length if past_present_share_buffer else None
    packed = cast(plus(matmul(x, weights), bias), x.dtype)
    settings = num_heads, mask_filter_value, scale, unidirectional
    return _self_attention(packed, qkv_hidden_sizes, mask, past, score_bias, *settings, past_length)


@operator("QAttention", domain=MICROSOFT)
def quantized_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = _FILTER,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tensor | None]:
    refuse(x, do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    total = quantization.integer_matmul(x, weights, x_zero, weight_zero)
    packed = plus(quantization.dequantize(total, x_scale * weight_scale, None), bias)
    settings = num_heads, mask_filter_value, scale, unidirectional
    return _self_attention(cast(packed, bias.dtype), (), mask, past, None, *settings)


@operator("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_length: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = _FILTER,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tensor]:
    """Keys and values of rank 4 are already in heads, with their biases added.

    With `past_length`, the past is a buffer with that many rows in use, and keeps its length.
    """
    if key is None or value is None:
        packed = query if key is None else key
        unpacked = [select(packed, 3, part) for part in range(3 if key is None else 2)]
        flat = [views.reshape(x, (*x.shape[:2], product(x.shape[2:]))) for x in unpacked]
        query, key, value = [query, *flat][-3:]
    parts, start = [], expr.ZERO
    for x in (query, key, value):
        if x.rank == 3:
            own = None if bias is None else views.slice_axis(bias, 0, start, x.shape[2])
            x, start = heads.split_heads(cast(plus(x, own), x.dtype), num_heads), start + x.shape[2]
        parts.append(x)
    query, key, value = parts
    presents, held = [key, value], expr.ZERO
    if past_key is not None and past_value is not None:
        used = None
        if past_length is not None:
            used = known.size(past_length, "the past sequence length", natural=True)
        held = past_key.shape[2] if used is None else used
        key, presents[0] = _extended(past_key, key, used)
        value, presents[1] = _extended(past_value, value, used)
    masks = [] if score_bias is None else [score_bias]
    if mask is not None:
        masks.append(_penalty(mask, key, mask_filter_value))
    if unidirectional:
        masks.append(_causal(query, key, held))
    attended = heads.attend(query, key, value, masks, scale=scale or None)
    return [heads.join_heads(attended.output), *presents]


@operator("RotaryEmbedding", domain=MICROSOFT)
def rotary(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """A vector of one position is that of the first token."""
    refuse(x, scale=scale != 1, is_packed_batching=is_packed_batching)
    if positions.rank < 2:
        positions = views.reshape(positions, (1, 1)) + x.builder.iota(x.shape[-2])
    if x.rank == 3 and not num_heads:
        num_heads = known.fixed(x.builder, x.shape[2] // (2 * cos.shape[1]), "the number of heads")
    if rotary_embedding_dim:
        cos, sin = (_narrowed(table, rotary_embedding_dim // 2) for table in (cos, sin))
    return rotary_embedding(
        x,
        rows(cos, positions),
        rows(sin, positions),
        interleaved=interleaved,
        num_heads=num_heads,
        rotary_embedding_dim=rotary_embedding_dim,
    )


def _self_attention(
    packed: Tensor,
    widths: tuple[Size, ...],
    mask: Tensor | None,
    past: Tensor | None,
    score_bias: Tensor | None,
    count: int,
    penalty: float,
    scale: float,
    causal: int,
    past_length: Tensor | None = None,
) -> list[Tensor | None]:
    query, key, value = split(packed, 2, widths or [packed.shape[2] // 3] * 3)
    pasts = [None, None] if past is None else [select(past, 0, part) for part in (0, 1)]
    output, *present = multi_head_attention(
        query,
        *(key, value, None, mask, score_bias, *pasts, past_length),
        num_heads=count,
        mask_filter_value=penalty,
        scale=scale,
        unidirectional=causal,
    )
    alike = key.shape == value.shape
    return [output, concat([unsqueeze(x, [0]) for x in present], 0) if alike else None]


def _extended(past: Tensor, fresh: Tensor, held: Index | None) -> tuple[Tensor, Tensor]:
    """The entries to attend to, and the present. If only `held` rows are past, it is the buffer."""
    if held is None:
        return (joined := concat([past, fresh], 2)), joined
    stop, room = held + fresh.shape[2], past.shape[2]
    message = "there are {} keys, but the buffer has room for {}"
    past.builder.require(expr.less(stop, room + 1), message, stop, room)
    rest = views.slice_axis(past, 2, stop, room - stop)
    present = concat([views.slice_axis(past, 2, 0, held), fresh, rest], 2)
    return views.slice_axis(present, 2, 0, stop), present


def _causal(query: Tensor, key: Tensor, past: Size) -> Tensor:
    """The last query sees every key, even where there are more new keys than queries."""
    (seen,), count = heads.band(query, key, past, None, 0), query.shape[2]
    if key.shape[2] is count + past:
        return seen
    return seen | (along(query.builder.iota(count), 0, 2) >= count - 1)


def _penalty(mask: Tensor, key: Tensor, penalty: float) -> Tensor:
    """From ones and zeros, or from lengths. After those come as many starts, or offsets."""
    builder, batch, places = mask.builder, key.shape[0], mask.builder.iota(key.shape[2])
    if mask.rank == 1:
        bounds, count = along(cast(mask, DType.INT64), 0, 4), mask.shape[0]
        has_starts = expr.equal(count, 2 * batch)
        fits = expr.maximum(has_starts, either(count, batch, 3 * batch + 2))
        builder.require(fits, "a batch of {} has a mask of {} lengths", batch, count)
        seen = places < views.slice_axis(bounds, 0, 0, batch)
        if count is not batch:
            starts = views.slice_axis(bounds, 0, batch * has_starts, batch) * has_starts
            seen = seen & (places >= starts)
    else:
        refuse(mask, **{"a mask of rank 4": mask.rank > 3})
        seen = unsqueeze(mask > 0, [1, 2] if mask.rank == 2 else [1])
    return where(seen, builder.constant(0, key.dtype.arithmetic), penalty)


def _narrowed(table: Tensor, width: int) -> Tensor:
    """ONNX Runtime reads a wider table from its start, as if its rows had this width."""
    if table.shape[1].value == width:
        return table
    flat = views.reshape(table, [product(table.shape)])
    count = table.shape[0]
    return views.reshape(views.slice_axis(flat, 0, 0, count * width), (count, width))


def refuse(x: Tensor, **features: int) -> None:
    if used := [name for name, present in features.items() if present]:
        raise UnsupportedError(x.builder.blame(f"{used[0]} is not supported"))
