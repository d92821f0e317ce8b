"""Sequences and optionals. But for `open_lists`, lengths and positions are known when compiling."""

from __future__ import annotations

from collections.abc import Callable

import onnx

from tenfuse import expr
from tenfuse.base.errors import UnsupportedError
from tenfuse.expr import Index
from tenfuse.frontends import known, views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites import shaping
from tenfuse.frontends.limits import MAX_PARTS
from tenfuse.frontends.onnx import open_lists
from tenfuse.frontends.onnx.registry import Call, operator
from tenfuse.frontends.onnx.values import (
    NEEDS_LENGTH,
    Appended,
    Nothing,
    OpenList,
    Subgraph,
    TensorList,
    Value,
)
from tenfuse.frontends.primitives import concat


@operator("SequenceEmpty", since=11)
def empty(*, dtype: int = 1) -> TensorList:
    return TensorList(())


@operator("SequenceConstruct", since=11)
def construct(*items: Tensor) -> TensorList:
    return TensorList(items)


@operator("SequenceLength", since=11)
def length(sequence: TensorList | OpenList, *, call: Call) -> Tensor:
    if isinstance(sequence, OpenList):
        return call.builder.sizes(sequence.length)
    return call.builder.sizes(len(sequence.items))


@operator("SequenceAt", since=11)
def at(sequence: TensorList | OpenList, position: Tensor) -> Tensor:
    if isinstance(sequence, OpenList):
        return sequence.item(known.size(position, "the position"))
    if known.value(position) is None and (item := sequence.item or _from_stack(sequence)):
        return item(known.size(position, "the position"))
    return sequence.items[_position(sequence, position)]


@operator("SequenceInsert", since=11)
def insert(sequence: TensorList | Appended, item: Tensor, position: Tensor | None = None) -> Value:
    items = sequence.items
    if isinstance(sequence, Appended):
        if position is not None:
            raise UnsupportedError(NEEDS_LENGTH)
        return Appended((*items, item))
    place = len(items) if position is None else _position(sequence, position, past_end=True)
    return TensorList((*items[:place], item, *items[place:]))


@operator("SequenceErase", since=11)
def erase(sequence: TensorList, position: Tensor | None = None, *, call: Call) -> TensorList:
    place = _position(sequence, call.builder.sizes(-1) if position is None else position)
    return TensorList(sequence.items[:place] + sequence.items[place + 1 :])


@operator("ConcatFromSequence", since=11)
def join(sequence: TensorList | OpenList, *, call: Call, axis: int, new_axis: int = 0) -> Tensor:
    if isinstance(sequence, OpenList):
        return sequence.joined(axis, bool(new_axis))
    if not sequence.items:
        raise call.builder.error("cannot join an empty sequence")
    return concat([shaping.unsqueeze(x, [axis]) if new_axis else x for x in sequence.items], axis)


@operator("SplitToSequence", since=11)
def split(x: Tensor, lengths: Tensor | None = None, *, axis: int = 0, keepdims: int = 1) -> Value:
    """A length of 1 heeds `keepdims` too: torch writes `unbind` so, and ONNX Runtime agrees."""
    axis = views.axis_of(x, axis)
    drops = not keepdims and (lengths is None or (not lengths.rank and known.value(lengths) == 1))
    if lengths is not None and lengths.rank:
        if not (each := known.uniform(lengths)):
            return TensorList(tuple(shaping.split(x, axis, known.sizes(lengths, "the lengths"))))
        total, lengths = lengths.shape[0] * int(each), x.builder.constant(each)
        x = views.conform(x, axis, total, "the parts add up to {}, not to {}")
    most = expr.ONE if lengths is None else known.size(lengths, "the length of a part")
    x.builder.require(expr.less(0, most), "a part cannot have a length of {}", most)
    if drops:
        parts = open_lists.stacked(shaping.move_axis(x, axis, 0))
    else:
        parts = open_lists.cut_evenly(x, axis, most)
    if known.stays_open(x.builder, parts.length):
        return parts
    count = known.fixed(x.builder, parts.length, "the length of a sequence")
    if count > MAX_PARTS:
        raise UnsupportedError(f"a sequence of more than {MAX_PARTS} tensors is not supported")
    return TensorList(tuple(parts.item(expr.constant(n)) for n in range(count)), parts.item)


@operator("SequenceMap", since=17)
def map_over(first: TensorList, *rest: Value, call: Call, body: Subgraph) -> list[TensorList]:
    if any(isinstance(x, OpenList | Appended) for x in rest):
        raise UnsupportedError(NEEDS_LENGTH)
    if any(isinstance(x, TensorList) and len(x.items) != len(first.items) for x in rest):
        raise call.builder.error("the sequences must have one length")
    columns: list[list[Tensor]] = [[] for _ in body.proto.output]
    for place, item in enumerate(first.items):
        others = (x.items[place] if isinstance(x, TensorList) else x for x in rest)
        for column, result in zip(columns, body(item, *others), strict=True):
            if not isinstance(result, Tensor):
                raise call.builder.error("the body must give tensors")
            column.append(result)
    return [TensorList(tuple(column)) for column in columns]


@operator("Optional", since=15)
def optional(value: Value | None = None, *, type: onnx.TypeProto | None = None) -> Value:
    return Nothing() if value is None else value


@operator("OptionalHasElement", since=15)
def has_element(value: Value | None = None, *, call: Call) -> Tensor:
    return call.builder.constant(not isinstance(value, Nothing | None))


@operator("OptionalGetElement", since=15)
def get_element(value: Value, *, call: Call) -> Value:
    if isinstance(value, Nothing):
        raise call.builder.error("the optional is empty")
    return value


def _from_stack(sequence: TensorList) -> Callable[[Index], Tensor] | None:
    if len({x.shape for x in sequence.items}) != 1:
        return None
    return open_lists.stacked(concat([shaping.unsqueeze(x, [0]) for x in sequence.items], 0)).item


def _position(sequence: TensorList, position: Tensor, *, past_end: bool = False) -> int:
    place, count = known.integer(position, "the position"), len(sequence.items)
    if not -count <= place < count + past_end:
        raise position.builder.error(f"there is no position {place} in a sequence of {count}")
    return place + count if place < 0 else place
