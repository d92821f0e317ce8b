"""Sequences whose length is known only as the model runs. Each is really one or two tensors.

    SplitToSequence(x)                                  slices of x, cut when they are asked for
    a list that a loop appends to, of one shape         the loop's stacked rows
    the same, of shapes that depend on the iteration    all the elements in a row, and the shapes

TorchScript writes these for `unbind`, `repeat_interleave`, and `append` followed by `cat`.
"""

from __future__ import annotations

from collections.abc import Sequence

from tenfuse import expr
from tenfuse.base.errors import UnsupportedError
from tenfuse.expr import Index, Op
from tenfuse.frontends import known, views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites.indexing import select, take
from tenfuse.frontends.composites.resizing import along
from tenfuse.frontends.composites.shaping import from_front, move_axis, unsqueeze
from tenfuse.frontends.onnx.values import OpenList
from tenfuse.frontends.primitives import reduce, scan, scatter


def stacked(rows: Tensor) -> OpenList:
    """The items are `rows[i]`."""

    def joined(axis: int, new_axis: bool) -> Tensor:
        if new_axis:
            return move_axis(rows, 0, axis)
        axis = views.axis_of(rows, axis, rows.rank - 1)
        shape = views.with_dim(rows.shape[1:], axis, rows.shape[0] * rows.shape[axis + 1])
        return views.reshape(move_axis(rows, 0, axis), shape)

    return OpenList(rows.shape[0], lambda position: select(rows, 0, position), joined)


def cut_evenly(x: Tensor, axis: int, most: Index) -> OpenList:
    """Parts of `most` along `axis`, and a last one of what remains."""
    size = x.shape[axis]
    count = expr.ceil_divide(size, most)

    def item(position: Index) -> Tensor:
        start = _inside(x, position, count) * most
        return views.slice_axis(x, axis, start, expr.minimum(most, size - start))

    def joined(other: int, new_axis: bool) -> Tensor:
        if new_axis or views.axis_of(x, other) != axis:
            raise UnsupportedError("parts of a free length can be joined only where they were cut")
        return x

    if most.value == 1:
        return stacked(unsqueeze(move_axis(x, axis, 0), [axis + 1]))
    return OpenList(count, item, joined)


def ragged(flat: Tensor, shapes: Tensor, dims: Sequence[Index | None]) -> OpenList:
    """`flat` has the elements of each item in turn, and `shapes` a row for each item.

    `dims` are the sizes that all items are known to share, and None for the others.
    """
    builder, count = flat.builder, shapes.shape[0]

    def item(position: Index) -> Tensor:
        position = _inside(flat, position, count)
        before = reduce(Op.MUL, views.slice_axis(shapes, 0, 0, position), [1])
        start = known.count(reduce(Op.ADD, before, [0]), "an offset")
        own = known.sizes(select(shapes, 0, position), "a shape", natural=True)
        own = [size if dim is None else dim for size, dim in zip(own, dims, strict=True)]
        return views.reshape(views.slice_axis(flat, 0, start, expr.product(own)), own)

    def shared(axis: int) -> Index:
        if (dim := dims[axis]) is not None:
            return dim
        ends = (reduce(op, select(shapes, 1, axis), [0]) for op in (Op.MIN, Op.MAX))
        least, most = (known.count(end, "a size") for end in ends)
        builder.require(expr.equal(least, most), "cannot join sizes of {} and {}", least, most)
        return most

    def joined(axis: int, new_axis: bool) -> Tensor:
        if new_axis:
            shape = [count, *map(shared, range(len(dims)))]
            return move_axis(views.reshape(flat, shape), 0, axis)
        axis = views.axis_of(flat, axis, len(dims))
        outer, inner = ([*map(shared, part)] for part in (range(axis), range(axis + 1, len(dims))))
        whole = _interleaved(flat, select(shapes, 1, axis), *map(expr.product, (outer, inner)))
        return views.reshape(whole, [*outer, whole.shape[1], *inner])

    return OpenList(count, item, joined)


def _interleaved(flat: Tensor, lengths: Tensor, outer: Index, inner: Index) -> Tensor:
    """From items of [outer, length, inner], one after the other, to their join in the middle."""
    builder, ends = flat.builder, scan(Op.ADD, lengths, 0)
    total = known.count(reduce(Op.ADD, lengths, [0]), "a size")
    if outer.value == 1:
        return views.reshape(flat, [1, total, inner])
    # A place belongs to the item after all those that end at it or before.
    zeros = views.broadcast_to(builder.sizes(0), [total + 1])
    marks = scatter(zeros, [ends], views.broadcast_to(builder.sizes(1), ends.shape), Op.ADD)
    owner = views.slice_axis(scan(Op.ADD, marks, 0), 0, 0, total)
    start, length = take(ends - lengths, owner, 0), take(lengths, owner, 0)
    rows = start * (outer - 1) + along(builder.iota(outer), 0, 2) * length + builder.iota(total)
    return take(views.reshape(flat, [outer * total, inner]), rows, 0)


def _inside(x: Tensor, position: Index, count: Index) -> Index:
    inside = expr.less(position, count) * expr.less(-count - 1, position)
    x.builder.require(inside, "there is no position {} in a sequence of {}", position, count)
    return from_front(x.builder, position, count)
