"""Views, joins, gathers and scatters. Torch has already worked out each result's shape."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.base.errors import UnsupportedError
from tenfuse.expr import Index, Op
from tenfuse.expr.operators import identity
from tenfuse.frontends import views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites import indexing, shaping, subscripts
from tenfuse.frontends.composites.scalar_math import floor_divide
from tenfuse.frontends.primitives import concat, gather, scatter, where
from tenfuse.frontends.torch.registry import Call, implements, numbers, vector

_COMBINERS = {"sum": Op.ADD, "add": Op.ADD, "mean": Op.ADD, "amax": Op.MAX, "amin": Op.MIN}

implements("view.default", "squeeze.dim", "squeeze.dims", "unsqueeze.default")(
    lambda call, x, _: views.reshape(x, call.shape)
)
implements("expand.default")(lambda call, x, *_: views.broadcast_to(x, call.shape))
implements("permute.default")(lambda call, x, order: views.transpose(x, order))
implements("flip.default")(lambda call, x, axes: reduce(shaping.flip, axes, vector(x)))
implements("select.int")(lambda call, x, axis, place: indexing.select(x, axis, place))
implements("split_with_sizes.default")(lambda call, x, sizes, axis: shaping.split(x, axis, sizes))


def _start(x: Tensor, axis: int, start: Any) -> Index:
    given = x.builder.resolve(0 if start is None else start)
    return expr.maximum(shaping.from_front(x.builder, given, x.shape[axis]), 0)


@implements("slice.Tensor")
def _slice(call: Call, x: Tensor, axis: int, start: Any, end: Any, step: Any) -> Tensor:
    length, (step,) = call.shape[axis], numbers([step])
    to_the_end = step == 1 and (end is None or (isinstance(end, int) and end >= 1 << 62))
    first = x.shape[axis] - length if to_the_end else _start(x, axis, start)
    return views.slice_axis(x, axis, first, length, step)


@implements("slice_scatter.default")
def _slice_scatter(
    call: Call, x: Tensor, values: Tensor, axis: int, start: Any, _: Any, step: Any
) -> Tensor:
    first = _start(x, axis, start)
    first = first if expr.at_most(1, values.shape[axis]) else expr.minimum(first, x.shape[axis])
    return subscripts.replace_slice(x, axis, first, numbers([step])[0], call.tensor(values))


@implements("select_scatter.default")
def _select_scatter(call: Call, x: Tensor, values: Tensor, axis: int, place: Any) -> Tensor:
    values = shaping.unsqueeze(call.tensor(values), [axis])
    return subscripts.replace_slice(x, axis, _start(x, axis, place), 1, values)


@implements("diagonal.default")
def _diagonal(call: Call, x: Tensor, offset: int, first: int, second: int) -> Tensor:
    axes, length = [views.axis_of(x, first), views.axis_of(x, second)], call.shape[-1]
    x = views.transpose(x, [*(axis for axis in range(x.rank) if axis not in axes), *axes])
    x = views.slice_axis(x, -2, max(-offset, 0), length)
    return subscripts.diagonal(views.slice_axis(x, -1, max(offset, 0), length), length)


@implements("as_strided.default")
def _as_strided(call: Call, x: Tensor, sizes: Any, strides: Any, offset: Any) -> Tensor:
    """Only where it moves nothing, as when a pool gives its axes of one element new strides."""

    def layout(tensor: Any) -> list[str]:
        axes = zip(tensor.shape, tensor.stride(), strict=True)
        return [str(axis) for axis in axes if str(axis[0]) != "1"]

    if offset is not None or layout(call.node.args[0].meta["val"]) != layout(call.results[0]):
        raise UnsupportedError("it reads memory in another order")
    return views.reshape(x, call.shape)


@implements("unfold.default")
def _unfold(call: Call, x: Tensor, axis: int, size: int, step: int) -> Tensor:
    return views.window(x, axis, size, step) if x.rank else views.broadcast_to(x, call.shape)


@implements("cat.default")
def _cat(call: Call, parts: Sequence[Tensor], axis: int) -> Tensor:
    # An empty vector may stand among tensors of any rank.
    parts = [call.tensor(x) for x in parts if x.rank != 1 or x.shape[0].value != 0]
    return concat(parts, axis) if parts else call.filled(0)


@implements("repeat.default")
def _repeat(call: Call, x: Tensor, times: Sequence[Any]) -> Tensor:
    return shaping.tile(shaping.unsqueeze(x, range(len(times) - x.rank)), times)


@implements("constant_pad_nd.default")
def _pad(call: Call, x: Tensor, amounts: Sequence[Any], value: Any) -> Tensor:
    for number in range(len(amounts) // 2):
        before, after = amounts[2 * number : 2 * number + 2]
        x = views.pad(x, -1 - number, before, after, call.tensor(value))
    return x


def _not_negative(index: Tensor) -> Tensor:
    """Where torch refuses a negative index, it must not count from the end."""
    return where(index < 0, index.dtype.highest, index)


@implements("index_select.default")
def _index_select(call: Call, x: Tensor, axis: int, index: Tensor) -> Tensor:
    return indexing.take(vector(x), _not_negative(index), axis)


implements("embedding.default")(lambda call, table, index, *_: _index_select(call, table, 0, index))


@implements("gather.default")
def _gather(call: Call, x: Tensor, axis: int, index: Tensor, _: bool) -> Tensor:
    if expr.product(index.shape).value == 0:
        return call.filled(0)
    return indexing.take_along_axis(vector(x), _not_negative(vector(index)), axis)


def _places(x: Tensor, key: Sequence[Tensor | None]) -> list[Tensor]:
    if any(part is not None and part.dtype in (DType.BOOL, DType.UINT8) for part in key):
        raise UnsupportedError("it indexes with a mask")
    return subscripts.coordinates(x, key)


implements("index.Tensor")(lambda call, x, key: gather(x, _places(x, key)))


@implements("index_put.default")
def _index_put(
    call: Call, x: Tensor, key: Sequence[Any], values: Tensor, accumulate: bool
) -> Tensor:
    values, mask = call.tensor(values), key[-1]
    alone = mask is not None and all(part is None for part in key[:-1])
    if alone and mask.dtype is DType.BOOL and expr.product(values.shape).value == 1:
        mask = views.reshape(mask, (*mask.shape, *[1] * (x.rank - len(key) + 1 - mask.rank)))
        values = views.reshape(values, ())
        return where(mask, x + values if accumulate else values, x)
    places = _places(x, key)
    values = shaping.squeeze(values, range(values.rank - places[0].rank))
    combiner = _combiner(x, "sum") if accumulate else None
    return scatter(x, places, views.broadcast_to(values, places[0].shape), combiner)


def _combiner(x: Tensor, name: str) -> Op:
    combiner = _COMBINERS.get(name, Op.MUL)
    on_bools = {Op.ADD: Op.MAX, Op.MUL: Op.MIN} if x.dtype is DType.BOOL else {}
    return on_bools.get(combiner, combiner)


@implements(
    "scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce", "scatter_reduce.two"
)
def _scatter(
    call: Call,
    x: Tensor,
    axis: int,
    index: Tensor,
    source: Any,
    how: str | None = None,
    include_self: bool = True,
) -> Tensor:
    if expr.product(index.shape).value == 0:
        return x
    x, index, updates = call.operand(vector(x)), vector(index), call.operand(source)
    places = indexing.along_axis(x, _not_negative(index), axis)
    for along in range(updates.rank):
        updates = views.slice_axis(updates, along, 0, index.shape[along])

    def spread(data: Tensor, values: Any, combiner: Op | None) -> Tensor:
        values = views.broadcast_to(call.tensor(values, data.dtype), index.shape)
        return scatter(data, places, values, combiner)

    if how is None:
        return spread(x, updates, None)
    combiner = _combiner(x, how)
    x = x if include_self else spread(x, identity(combiner, x.dtype), None)
    total = spread(x, updates, combiner)
    if how != "mean":
        return total
    counts = views.broadcast_to(call.operand(1), x.shape)
    counts = spread(counts if include_self else spread(counts, 0, None), 1, Op.ADD)
    return total / counts if total.dtype.is_float else floor_divide(total, counts)


implements("scatter_add.default")(partial(_scatter, how="sum"))
