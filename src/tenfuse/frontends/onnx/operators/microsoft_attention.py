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
from tenfuse.frontends.composites.activations import clip
from tenfuse.frontends.composites.indexing import select, take
from tenfuse.frontends.composites.matmul import matmul
from tenfuse.frontends.composites.resizing import along
from tenfuse.frontends.composites.shaping import split, unsqueeze
from tenfuse.frontends.onnx.operators.attention import rotary_embedding
from tenfuse.frontends.onnx.operators.microsoft import MICROSOFT, plus, rows
from tenfuse.frontends.onnx.registry import operator
from tenfuse.frontends.primitives import cast, concat, gather, where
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
    _refuse(x, do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    packed = cast(plus(matmul(x, weights), bias), x.dtype)
    settings = num_heads, mask_filter_value, scale, unidirectional
    return _self_attention(packed, qkv_hidden_sizes, mask, past, score_bias, *settings)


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
    _refuse(x, do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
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
    """Keys and values of rank 4 are already in heads, with their biases added."""
    _refuse(query, past_sequence_length=past_length is not None)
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
    if past_key is not None and past_value is not None:
        key, value = concat([past_key, key], 2), concat([past_value, value], 2)
    masks = [] if score_bias is None else [score_bias]
    if mask is not None:
        masks.append(_penalty(mask, key, mask_filter_value))
    if unidirectional:
        masks.append(_causal(query, key, 0 if past_key is None else past_key.shape[2]))
    attended = heads.attend(query, key, value, masks, scale=scale or None)
    return [heads.join_heads(attended.output), key, value]


@operator("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_places: Tensor,
    total_length: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    positions: Tensor | None = None,
    score_bias: Tensor | None = None,
    sinks: Tensor | None = None,
    *,
    kv_num_heads: int,
    num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float = 0.0,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float = 0.0,
    qk_norm_epsilon: float = 0.0,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> list[Tensor]:
    """Each row has its own length, one more than `last_places`. The cache is padded at its end.

    Keys and values may be empty, and the past then holds those of these queries already.
    The epsilons are for norms whose weights are later inputs, which are refused.
    """
    _refuse(
        query,
        smooth_softmax=smooth_softmax == 1,
        head_sink=sinks is not None,
        qk_output=qk_output,
        sliding_window_cache=sliding_window_cache,
        k_quant_type=k_quant_type != "NONE",
        v_quant_type=v_quant_type != "NONE",
        kv_cache_bit_width=kv_cache_bit_width,
    )
    builder, counts = query.builder, (num_heads, kv_num_heads, kv_num_heads)
    if not causal and local_window_size >= 0:
        raise builder.error("local_window_size needs causal attention")
    if key is None or value is None:
        query, key, value = split(heads.split_heads(query, sum(counts)), 1, counts)
    else:
        query, key, value = map(heads.split_heads, (query, key, value), counts)
    value = views.conform(value, 2, key.shape[2], "there are {} keys, but {} values")
    total = known.size(total_length, "the total sequence length")
    fresh, added = query.shape[2], key.shape[2]
    held = expr.ZERO if past_key is None else past_key.shape[2]
    builder.require(
        either(added, fresh, expr.ZERO), "there are {} keys for {} queries", added, fresh
    )
    message = "the total sequence length is {}, but there are only {} keys"
    builder.require(expr.less(total, held + added + 1), message, total, held + added)
    length, is_prompt = expr.maximum(total, held), expr.equal(total, fresh)
    lasts = views.reshape(cast(last_places, DType.INT64), (query.shape[0], 1))
    ends = rows(builder.iota(length), lasts, least=(fresh - 1) * (1 - is_prompt)) + 1
    starts = (ends - fresh) * (1 - is_prompt)
    if do_rotary:
        if cos is None or sin is None:
            raise builder.error("do_rotary needs the cosines and the sines")
        places = builder.iota(fresh)
        places = starts + places if positions is None else _given(positions, query, is_prompt)

        def turned(x: Tensor) -> Tensor:
            own = views.slice_axis(places, 1, 0, x.shape[2])
            angles = rows(cos, own), rows(sin, own)
            return heads.rotate(x, *angles, interleaved=bool(rotary_interleaved))

        query, key = turned(query), turned(key)
    starts, ends = along(starts, 0, 4), along(ends, 0, 4)
    begins = starts
    if added is not fresh:
        # A row of zeros is there to be read where there is no other.
        key, value = (views.pad(x, 2, 0, 1) for x in (key, value))
        begins = starts + (ends - starts) * expr.equal(added, 0)
    key, value = (
        _cached(*x, begins, added, length) for x in ((past_key, key), (past_value, value))
    )
    before = local_window_size - 1 if local_window_size >= 0 else None
    masks = heads.band(query, key, starts, before, 0 if causal else None)
    masks.append(builder.iota(length) < ends)
    if score_bias is not None:
        score_bias = views.conform(score_bias, 3, total, "there are {} keys, but biases for {}")
        masks.append(views.pad(score_bias, 3, 0, length - total))
    attended = heads.attend(query, key, value, masks, scale=scale or None, cap=softcap)
    return [heads.join_heads(attended.output), key, value]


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
    _refuse(x, scale=scale != 1, is_packed_batching=is_packed_batching)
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
) -> list[Tensor | None]:
    query, key, value = split(packed, 2, widths or [packed.shape[2] // 3] * 3)
    pasts = [None, None] if past is None else [select(past, 0, part) for part in (0, 1)]
    output, *present = multi_head_attention(
        query,
        *(key, value, None, mask, score_bias, *pasts),
        num_heads=count,
        mask_filter_value=penalty,
        scale=scale,
        unidirectional=causal,
    )
    alike = key.shape == value.shape
    return [output, concat([unsqueeze(x, [0]) for x in present], 0) if alike else None]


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
        _refuse(mask, **{"a mask of rank 4": mask.rank > 3})
        seen = unsqueeze(mask > 0, [1, 2] if mask.rank == 2 else [1])
    return where(seen, builder.constant(0, key.dtype.arithmetic), penalty)


def _given(positions: Tensor, query: Tensor, is_prompt: Index) -> Tensor:
    """Each query's position. A first prompt counts on from the very first, in every row."""
    builder, (batch, _, count, _) = query.builder, query.shape
    steps = builder.iota(count)
    order = along(builder.iota(batch), 0, 2) * count + steps
    flat = views.reshape(positions, [product(positions.shape)])
    return take(flat, order * (1 - is_prompt), 0) + steps * is_prompt


def _narrowed(table: Tensor, width: int) -> Tensor:
    """ONNX Runtime reads a wider table from its start, as if its rows had this width."""
    if table.shape[1].value == width:
        return table
    flat = views.reshape(table, [product(table.shape)])
    count = table.shape[0]
    return views.reshape(views.slice_axis(flat, 0, 0, count * width), (count, width))


def _cached(
    past: Tensor | None, fresh: Tensor, starts: Tensor, count: Index, length: Index
) -> Tensor:
    """Each row's past up to its start, then `count` fresh entries, then zeros."""
    builder = fresh.builder
    shape = views.with_dim(fresh.shape, 2, length)
    places = [views.positions(builder, shape, axis) for axis in range(4)]
    own = along(builder.iota(length), 2, 4) - starts
    places[2] = clip(own, 0, fresh.shape[2] - 1)
    cache = where((own >= 0) & (own < count), gather(fresh, places), 0)
    if past is None:
        return cache
    return where(own < 0, views.pad(past, 2, 0, length - past.shape[2]), cache)


def _refuse(x: Tensor, **features: int) -> None:
    if used := [name for name, present in features.items() if present]:
        raise UnsupportedError(x.builder.blame(f"{used[0]} is not supported"))
