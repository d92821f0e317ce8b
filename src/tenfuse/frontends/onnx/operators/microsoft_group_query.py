"""ONNX Runtime's GroupQueryAttention, which writes each batch row's keys from a start of its own.

In a model with state the cache is spelled so that a stream can update it in place:

    concat(past[:first], rows), and then zeros

The first variant assumes that no batch row is padded. All start at `first` then, `rows` are just
the new keys, and masks and rotations are formulas of positions.
"""

from __future__ import annotations

from typing import NamedTuple

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.expr import ZERO, Index, Op, product
from tenfuse.frontends import known, views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites import attention as heads
from tenfuse.frontends.composites.activations import clip
from tenfuse.frontends.composites.indexing import take
from tenfuse.frontends.composites.resizing import along
from tenfuse.frontends.composites.shaping import split, unsqueeze
from tenfuse.frontends.computed_sizes import read_sizes
from tenfuse.frontends.onnx.operators.microsoft import MICROSOFT, rows
from tenfuse.frontends.onnx.operators.microsoft_attention import refuse
from tenfuse.frontends.onnx.registry import operator
from tenfuse.frontends.primitives import cast, concat, gather, reduce, where
from tenfuse.frontends.sizes import either

_UNEVEN = "there are {} keys for {} queries"


class _Span(NamedTuple):
    """No batch row starts before `first` or ends after `stop`.

    Each one's own start and end are columns, or None if they are those very two.
    """

    first: Index
    stop: Index
    starts: Tensor | None
    ends: Tensor | None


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
    refuse(
        query,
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
    held = ZERO if past_key is None else past_key.shape[2]
    builder.require(either(added, fresh, ZERO), _UNEVEN, added, fresh)
    message = "the total sequence length is {}, but there are only {} keys"
    builder.require(expr.less(total, held + added + 1), message, total, held + added)
    length, is_prompt = expr.maximum(total, held), expr.equal(total, fresh)
    lasts = views.reshape(cast(last_places, DType.INT64), (query.shape[0], 1))
    if not builder.has_state or past_key is None:
        ends = rows(builder.iota(length), lasts, least=(fresh - 1) * (1 - is_prompt)) + 1
        span = _Span(ZERO, length, (ends - fresh) * (1 - is_prompt), ends)
    elif builder.general or added is ZERO:
        span = _padded(lasts, total, fresh, length)
    else:
        span = _unpadded(lasts, total, fresh)
        key, value = (views.conform(x, 2, fresh, _UNEVEN, assumption=True) for x in (key, value))
    if do_rotary:
        if cos is None or sin is None:
            raise builder.error("do_rotary needs the cosines and the sines")
        given = None if positions is None else _given(positions, query, is_prompt)

        def turned(x: Tensor) -> Tensor:
            angles = (_angles(table, span, given, x.shape[2]) for table in (cos, sin))
            return heads.rotate(x, *angles, interleaved=bool(rotary_interleaved))

        query, key = turned(query), turned(key)
    key, value = _cached(past_key, key, span, fresh), _cached(past_value, value, span, fresh)
    before = local_window_size - 1 if local_window_size >= 0 else None
    offset = span.first if span.starts is None else along(span.starts, 0, 4)
    masks = heads.band(query, key, offset, before, 0 if causal else None)
    if span.ends is not None:
        masks.append(builder.iota(span.stop) < along(span.ends, 0, 4))
    if score_bias is not None:
        score_bias = views.conform(score_bias, 3, total, "there are {} keys, but biases for {}")
        masks.append(views.pad(score_bias, 3, 0, span.stop - total))
    if sinks is None and smooth_softmax == 1:
        sinks = builder.constant(0, query.dtype)
    attended = heads.attend(query, key, value, masks, scale=scale or None, cap=softcap, sinks=sinks)
    presents = (views.pad(x, 2, 0, length - span.stop) for x in (key, value))
    return [heads.join_heads(attended.output), *presents]


def _extremes(ends: Tensor) -> list[Index]:
    """The least and the largest. All layers ask the same, so the model reads them once."""
    both = [reduce(op, ends, [0, 1], keepdims=True) for op in (Op.MIN, Op.MAX)]
    return read_sizes(concat(both, 0))


def _unpadded(lasts: Tensor, total: Index, fresh: Index) -> _Span:
    builder = lasts.builder
    least, most = _extremes(lasts + 1)
    even = expr.equal(least, total) * expr.equal(most, total)
    for test in (expr.less(fresh, total + 1), expr.less(0, total), even):
        builder.require(test, "the rows of the batch have lengths of their own", assumption=True)
    return _Span(total - fresh, total, None, None)


def _padded(lasts: Tensor, total: Index, fresh: Index, length: Index) -> _Span:
    builder, ends, continues = lasts.builder, lasts + 1, 1 - expr.equal(total, fresh)
    least, most = _extremes(ends)
    needed = expr.maximum(fresh * continues, 1)
    message = "a row's length is out of range: {} where at least {} is needed"
    builder.require(expr.less(needed, least + 1), message, least, needed)
    message = "a row's length is out of range: {} where there are {} keys"
    builder.require(expr.less(stop := expr.maximum(most, fresh), length + 1), message, most, length)
    first = expr.maximum(expr.minimum(least, most) - fresh, 0) * continues
    return _Span(first, stop, (ends - fresh) * continues, ends)


def _angles(table: Tensor, span: _Span, places: Tensor | None, count: Index) -> Tensor:
    builder = table.builder
    if places is not None:
        return rows(table, views.slice_axis(places, 1, 0, count))
    if span.starts is not None:
        return rows(table, span.starts + builder.iota(count))
    message = "the index {} is out of range for an axis of size {}"
    builder.require(
        expr.less(span.stop, table.shape[0] + 1), message, span.stop - 1, table.shape[0]
    )
    return unsqueeze(views.slice_axis(table, 0, span.first, count), [0])


def _given(positions: Tensor, query: Tensor, is_prompt: Index) -> Tensor:
    """Each query's position. A first prompt counts on from the very first, in every row."""
    builder, (batch, _, count, _) = query.builder, query.shape
    steps = builder.iota(count)
    order = along(builder.iota(batch), 0, 2) * count + steps
    flat = views.reshape(positions, [product(positions.shape)])
    return take(flat, order * (1 - is_prompt), 0) + steps * is_prompt


def _cached(past: Tensor | None, fresh: Tensor, span: _Span, queries: Index) -> Tensor:
    """Up to the span's stop: each row's past up to its start, its fresh entries, then zeros."""
    builder, count, first = fresh.builder, fresh.shape[2], span.first
    if past is not None and builder.has_state:
        for axis in (0, 1, 3):
            past = views.conform(past, axis, fresh.shape[axis], "a size is {}, but {} in the past")
    if span.starts is not None and span.ends is not None:
        starts = along(span.starts, 0, 4)
        if count is not queries:
            # A row of zeros is there to be read where there is no other.
            fresh = views.pad(fresh, 2, 0, 1)
            starts += (along(span.ends, 0, 4) - starts) * expr.equal(count, 0)
        shape = views.with_dim(fresh.shape, 2, span.stop - first)
        places = [views.positions(builder, shape, axis) for axis in range(4)]
        own = along(builder.iota(shape[2]), 2, 4) + first - starts
        places[2] = clip(own, 0, fresh.shape[2] - 1)
        fresh = where((own >= 0) & (own < count), gather(fresh, places), 0)
        if past is not None:
            fresh = where(own < 0, views.pad(past, 2, -first, span.stop - past.shape[2]), fresh)
    if past is None or first is ZERO:
        return fresh
    return concat([views.slice_axis(past, 2, 0, first), fresh], 2)
