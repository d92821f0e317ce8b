"""Attention and rotary embedding, on tensors of [batch, heads, sequence, features].

    softmax(mask(cap(q @ k.T * scale) + bias)) @ v

Nothing here is special to a back end: fusion finds the one kernel from the indices. Where several
query heads share a key head, they are one more axis of the contraction, and no key is repeated.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.expr import Op, Size
from tenfuse.frontends import views
from tenfuse.frontends.builder import Operand, Tensor
from tenfuse.frontends.composites.normalization import softmax, split_axis, widen
from tenfuse.frontends.composites.resizing import along
from tenfuse.frontends.primitives import (
    cast,
    concat,
    contract,
    elementwise,
    reduce,
    where,
)

_HIDDEN = -float("inf")


class Attended(NamedTuple):
    """The result, and the scores after each step. What is not used costs nothing."""

    output: Tensor
    scaled: Tensor
    capped: Tensor
    masked: Tensor
    probabilities: Tensor


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    masks: Sequence[Tensor] = (),
    *,
    scale: float | None = None,
    cap: float = 0.0,
    sinks: Tensor | None = None,
) -> Attended:
    """Masks broadcast to [batch, heads, queries, keys]: bools say what is seen, and floats add.

    A query that sees no key yields zeros. `sinks` are the score, for each head, of one more key
    whose value is zero. They change only the output.
    """
    if not query.rank == key.rank == value.rank == 4:
        raise query.builder.error("queries, keys and values must have rank 4")
    shape = (*query.shape[:3], key.shape[2])
    grouped = split_axis(widen(query), 1, key.shape[1])
    scaled = contract(grouped, "bhgqf", cast(key, grouped.dtype), "bhkf", "bhgqk")
    if scale is None:
        features = cast(query.builder.sizes(query.shape[3]), scaled.dtype)
        scaled = scaled * (1.0 / elementwise(Op.SQRT, features))
    else:
        scaled = scaled * scale
    masked = capped = elementwise(Op.TANH, scaled / cap) * cap if cap > 0 else scaled
    for mask in sorted(masks, key=lambda mask: mask.dtype is DType.BOOL):
        mask = views.reshape(views.broadcast_to(mask, shape), scaled.shape)
        is_test = mask.dtype is DType.BOOL
        masked = where(mask, masked, _HIDDEN) if is_test else masked + cast(mask, masked.dtype)
    weights = softmax(masked, [-1])
    output = contract(weights, "bhgqk", cast(value, weights.dtype), "bhkf", "bhgqf")
    if sinks is not None:
        # These are the softmax's own maximum and sum, since the builder makes a node only once.
        peak = reduce(Op.MAX, masked, [-1], keepdims=True)
        mass = reduce(Op.ADD, elementwise(Op.EXP, masked - peak), [-1], keepdims=True)
        sinks = views.broadcast_to(cast(sinks, mass.dtype), query.shape[1:2])
        sinks = views.reshape(sinks, (*mass.shape[1:3], 1, 1))
        output = output * (mass / (mass + elementwise(Op.EXP, sinks - peak)))
    if masks:
        # After the product, which leaves the softmax itself in its ordinary form.
        blind = elementwise(Op.EQ, reduce(Op.MAX, masked, [-1], keepdims=True), _HIDDEN)
        output, weights = where(blind, 0.0, output), where(blind, 0.0, weights)
    steps = output, scaled, capped, masked, weights
    return Attended(
        *(cast(views.reshape(x, (*shape[:3], x.shape[-1])), query.dtype) for x in steps)
    )


def band(
    query: Tensor, key: Tensor, offset: Operand, before: int | None, after: int | None
) -> list[Tensor]:
    """The masks by which query i sees the keys from i + offset - before to i + offset + after."""
    builder = query.builder
    own, other = along(builder.iota(query.shape[2]), 0, 2) + offset, builder.iota(key.shape[2])
    first = [] if before is None else [other >= own - before]
    return first + ([] if after is None else [other <= own + after])


def split_heads(x: Tensor, heads: Size) -> Tensor:
    """From [batch, sequence, heads * features]."""
    if x.rank != 3:
        raise x.builder.error(f"expected [batch, sequence, features], but got rank {x.rank}")
    return views.transpose(split_axis(x, 2, heads), (0, 2, 1, 3))


def join_heads(x: Tensor) -> Tensor:
    batch, heads, sequence, features = x.shape
    return views.reshape(views.transpose(x, (0, 2, 1, 3)), (batch, sequence, heads * features))


def rotate(x: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool = False) -> Tensor:
    """Turn the first features in pairs, by angles of [batch, sequence, pairs].

    A pair is two neighbors if `interleaved`, and otherwise one feature from each half.
    """
    if (x.rank, cos.rank, sin.rank) != (4, 3, 3):
        raise x.builder.error("rotation needs heads of rank 4, and cosines and sines of rank 3")
    pairs, wide = cos.shape[2], widen(x)
    shape = (*x.shape[:3], pairs)
    cos, sin = (
        views.broadcast_to(views.reshape(cast(t, wide.dtype), (t.shape[0], 1, *t.shape[1:])), shape)
        for t in (cos, sin)
    )
    step, gap = (2, expr.ONE) if interleaved else (1, pairs)
    first, second = (views.slice_axis(wide, 3, start, pairs, step) for start in (0, gap))
    parts = [first * cos - second * sin, first * sin + second * cos]
    if interleaved:
        parts = [views.reshape(concat([along(p, 0, 5) for p in parts], 4), (*shape[:3], 2 * pairs))]
    rest = views.slice_axis(wide, 3, 2 * pairs, x.shape[3] - 2 * pairs)
    return cast(concat([*parts, rest], 3), x.dtype)
