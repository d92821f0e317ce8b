"""Attention and RotaryEmbedding."""

from __future__ import annotations

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.frontends import views
from tenfuse.frontends.builder import Operand, Tensor
from tenfuse.frontends.composites import attention as heads
from tenfuse.frontends.composites.indexing import take
from tenfuse.frontends.composites.resizing import along
from tenfuse.frontends.onnx.registry import element_type, operator
from tenfuse.frontends.primitives import cast, concat


@operator("Attention", since=23)
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    key_counts: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
) -> list[Tensor]:
    builder, flat, dtype = query.builder, query.rank == 3, query.dtype
    if not 0 <= qk_matmul_output_mode <= 3:
        raise builder.error(f"qk_matmul_output_mode cannot be {qk_matmul_output_mode}")
    if flat:
        query = heads.split_heads(query, q_num_heads)
        key, value = (heads.split_heads(x, kv_num_heads) for x in (key, value))
    if not query.rank == key.rank == value.rank == 4:
        raise builder.error("queries, keys and values must all have rank 3, or all rank 4")
    offset: Operand = 0
    masks = []
    if past_key is not None and past_value is not None and key_counts is None:
        key, value = concat([past_key, key], 2), concat([past_value, value], 2)
        offset = past_key.shape[2]
    elif past_key is not None or past_value is not None:
        raise builder.error("past keys and values go together, and without nonpad_kv_seqlen")
    elif key_counts is not None:
        key_counts = along(key_counts, 0, 4)
        offset = key_counts - query.shape[2]
        masks.append(builder.iota(key.shape[2]) < key_counts)
    if mask is not None:
        masks.append(_lengthened(mask, key.shape[2]))
    before = left_window_size if left_window_size >= 0 else None
    after = 0 if is_causal else right_window_size if right_window_size >= 0 else None
    masks += heads.band(query, key, offset, before, after)
    if element_type(softmax_precision) is DType.FLOAT64:
        query = cast(query, DType.FLOAT64)
    output, *scores = heads.attend(query, key, value, masks, scale=scale, cap=softcap)
    output = cast(heads.join_heads(output) if flat else output, dtype)
    return [output, key, value, cast(scores[qk_matmul_output_mode], dtype)]


@operator("RotaryEmbedding", since=23)
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    split = heads.split_heads(x, num_heads) if x.rank == 3 else x
    if positions is not None:
        cos, sin = take(cos, positions, 0), take(sin, positions, 0)
    turned = heads.rotate(split, cos, sin, interleaved=bool(interleaved))
    message = "{} features are to be rotated, but the cosines are for {}"
    x.builder.same(rotary_embedding_dim or split.shape[3], 2 * cos.shape[2], message)
    return heads.join_heads(turned) if x.rank == 3 else turned


def _lengthened(mask: Tensor, keys: expr.Index) -> Tensor:
    """A mask that is too short hides the last keys."""
    if not mask.rank:
        return mask
    hidden = False if mask.dtype is DType.BOOL else mask.dtype.lowest
    return views.pad(mask, -1, 0, views.natural(mask.builder, keys - mask.shape[-1]), hidden)
