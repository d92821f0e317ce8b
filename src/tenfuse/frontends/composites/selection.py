"""Selections whose size depends on values. Each counts first, and then fills that many places."""

from __future__ import annotations

from collections.abc import Sequence

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.expr import Index, Op
from tenfuse.frontends import control, known, views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites.indexing import select, take, take_along_axis
from tenfuse.frontends.composites.shaping import move_axis, unsqueeze
from tenfuse.frontends.computed_sizes import read_sizes
from tenfuse.frontends.primitives import (
    argsort,
    cast,
    concat,
    elementwise,
    reduce,
    scan,
    scatter,
    where,
)


def true_positions(mask: Tensor) -> Tensor:
    """In the flattened mask, in order."""
    builder, mask = mask.builder, views.reshape(mask, [expr.product(mask.shape)])
    if (array := known.value(mask)) is not None:
        return builder.constant(array.nonzero()[0], DType.INT64)
    ones = cast(mask, DType.INT64)
    (count,) = read_sizes(reduce(Op.ADD, ones, [0]))
    # What is false goes to one more place, which is then cut off.
    places = where(mask, scan(Op.ADD, ones, 0) - 1, count)
    room = views.broadcast_to(builder.sizes(0), [count + 1])
    return views.slice_axis(scatter(room, [places], builder.iota(mask.shape[0])), 0, 0, count)


def nonzero(x: Tensor) -> Tensor:
    """The coordinates of the elements that are not 0, as [rank, count]."""
    flat = unsqueeze(true_positions(x if x.dtype is DType.BOOL else elementwise(Op.NE, x, 0)), [0])
    rows = []
    for dim in reversed(x.shape[1:]):
        rows.append(elementwise(Op.REM, flat, dim))
        flat = flat / dim
    return concat([flat, *reversed(rows)], 0) if x.rank else views.slice_axis(flat, 0, 0, 0)


def unique(x: Tensor, axis: int, *, in_order: bool) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The distinct slices, where each first is, which each slice is, and how often each comes.

    They are sorted, or else `in_order` of their first appearance.
    """
    builder, rows = x.builder, move_axis(x, axis, 0)
    length = rows.shape[0]
    rows = views.reshape(rows, [length, expr.product(rows.shape[1:])])
    order = _sort_rows(rows)
    ordered, position = take(rows, order, 0), builder.iota(length)
    differs = cast(elementwise(Op.NE, ordered, views.pad(ordered, 0, 1, -1)), DType.INT64)
    opens = (reduce(Op.ADD, differs, [1]) > 0) | (position < 1)
    starts = true_positions(opens)
    count = starts.shape[0]
    firsts = take(order, starts, 0)
    counts = views.pad(starts, 0, -1, 1, builder.sizes(length)) - starts
    groups = scan(Op.ADD, cast(opens, DType.INT64), 0) - 1
    if in_order:
        again = argsort(firsts)
        firsts, counts = take(firsts, again, 0), take(counts, again, 0)
        groups = take(scatter(again, [again], builder.iota(count)), groups, 0)
    return take(x, firsts, axis), firsts, scatter(order, [order], groups), counts


def _sort_rows(rows: Tensor) -> Tensor:
    """By a stable sort on each column, from the last to the first."""
    builder, (length, width) = rows.builder, rows.shape
    if width.value == 1:
        return argsort(views.reshape(rows, [length]))

    def step(
        _: Index, order: Sequence[Tensor], column: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        return [take(order[0], argsort(take(column[0], order[0], 0)), 0)], []

    columns, start = [views.transpose(rows, [1, 0])], [builder.iota(length)]
    return control.loop(builder, width, step, start, columns, taken_backwards=[True])[0][0]


def suppress_overlaps(
    corners: Sequence[Tensor], scores: Tensor, candidates: Tensor, most: Index, overlap: Tensor
) -> Tensor:
    """Greedy non-maximum suppression, as rows of (image, class, box), the best of each class first.

    `corners` are the low and high of one coordinate, then of the other, each [image, 1, box].
    `scores` and `candidates` are [image, class, box]. Each step takes one box for every class.
    """
    builder, shape = scores.builder, scores.shape
    order = argsort(scores, descending=True)
    corners = [take_along_axis(views.broadcast_to(x, shape), order, 2) for x in corners]
    position = views.positions(builder, shape, 2)

    def area(x: Sequence[Tensor]) -> Tensor:
        return (x[1] - x[0]) * (x[3] - x[2])

    def any_of(mask: Tensor) -> Tensor:
        return reduce(Op.MAX, cast(mask, DType.INT32), [0, 1, 2]) > 0

    def step(
        _: Index, carried: Sequence[Tensor], __: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        left, kept = carried[1:]
        best = reduce(Op.MIN, where(left, position, shape[2] - 1), [2], keepdims=True)
        box, taken = (
            [take_along_axis(x, best, 2) for x in corners],
            elementwise(Op.EQ, position, best),
        )
        sides = [
            elementwise(Op.MIN, box[n + 1], corners[n + 1])
            - elementwise(Op.MAX, box[n], corners[n])
            for n in (0, 2)
        ]
        common = sides[0] * sides[1]
        union = area(box) + area(corners) - common
        close = (sides[0] > 0.0) & (sides[1] > 0.0) & (common / union > overlap)
        remaining = left & ~taken & ~close
        return [any_of(remaining), remaining, kept | (left & taken)], []

    left, nothing = take_along_axis(candidates, order, 2), builder.constant(False)
    start = [any_of(left), left, views.broadcast_to(nothing, shape)]
    kept = control.loop(builder, most, step, start, conditional=True)[0][2]
    places, flat = nonzero(kept), views.reshape(order, [expr.product(shape)])
    columns = select(places, 0, 0), select(places, 0, 1), take(flat, true_positions(kept), 0)
    return concat([unsqueeze(x, [1]) for x in columns], 1)
