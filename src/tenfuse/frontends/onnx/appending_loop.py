"""A compiled loop that carries tensors, and sequences to which each iteration appends one item.

The items become rows that the loop gives. Where their shape depends on the iteration or on values,
the rows are their shapes, and their elements go to the end of one more carried vector.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.base.errors import UnsupportedError
from tenfuse.expr import Index
from tenfuse.frontends import control, views
from tenfuse.frontends.builder import Builder, Tensor
from tenfuse.frontends.control import Tensors
from tenfuse.frontends.onnx import open_lists
from tenfuse.frontends.onnx.values import Appended, Value
from tenfuse.frontends.primitives import concat

# (iteration, carried values) -> (next carried values, rows given)
Body = Callable[[Index, Sequence[Value]], tuple[Sequence[Value], Tensors]]


@dataclass
class _Ragged(Exception):
    """The items of the sequence at `position` differ in shape, so the loop must be built again."""

    position: int
    dtype: DType


def appending_loop(
    builder: Builder, count: Index, body: Body, initial: Sequence[Value], *, conditional: bool
) -> tuple[list[Value], Tensors]:
    """As `control.loop`. Each initial value that is no tensor stands for an empty sequence."""
    lists = [n for n, x in enumerate(initial) if not isinstance(x, Tensor)]
    starts = {n: x for n, x in enumerate(initial) if isinstance(x, Tensor)}
    shared_dims: dict[int, list[Index | None]] = {}

    def step(iteration: Index, carried: Tensors, _: Tensors) -> tuple[Tensors, Tensors]:
        own = dict(zip(starts, carried, strict=True))
        given = [Appended(()) if n in lists else own[n] for n in range(len(initial))]
        results, rows = body(iteration, given)
        items = []
        for n, result in enumerate(results):
            item = _only_tensor(result, appended=n in lists)
            if n not in lists:
                own[n] = item
                continue
            shared_dims[n] = [None if builder.is_newer(d, iteration) else d for d in item.shape]
            if n in starts:
                own[n] = concat([own[n], views.reshape(item, [expr.product(item.shape)])], 0)
            elif None in shared_dims[n]:
                raise _Ragged(n, item.dtype)
            items.append(builder.sizes(item.shape) if n in starts else item)
        return list(own.values()), [*items, *rows]

    while True:
        try:
            ends, rows = control.loop(
                builder, count, step, list(starts.values()), conditional=conditional
            )
            break
        except _Ragged as ragged:
            starts[ragged.position] = views.broadcast_to(builder.constant(0, ragged.dtype), [0])
    last = dict(zip(starts, ends, strict=True))
    joined = {
        n: open_lists.ragged(last[n], x, shared_dims[n]) if n in last else open_lists.stacked(x)
        for n, x in zip(lists, rows, strict=False)
    }
    return [joined[n] if n in lists else last[n] for n in range(len(initial))], rows[len(lists) :]


def _only_tensor(value: Value, *, appended: bool) -> Tensor:
    if appended and isinstance(value, Appended) and len(value.items) == 1:
        return value.items[0]
    if not appended and isinstance(value, Tensor):
        return value
    raise UnsupportedError(
        "without a known trip count, a loop carries only tensors, and sequences to which each"
        " iteration appends one"
    )
