"""Selections whose size depends on values. Each counts first, and then fills that many places."""

from __future__ import annotations

from collections.abc import Sequence

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.expr import Index, Op
from tenfuse.frontends import control, known, views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites.indexing import along_axis, select, take, take_along_axis
from tenfuse.frontends.composites.shaping import move_axis, unsqueeze
from tenfuse.frontends.computed_sizes import read_sizes
from tenfuse.frontends.primitives import (
    argsort,
    cast,
    concat,
    elementwise,
    gather,
    reduce,
    scan,
    scatter,
    where,
)

_BLOCK = 64


def true_positions(mask: Tensor) -> Tensor:
    """In the flattened mask, in order."""
    builder, mask = mask.builder, views.reshape(mask, [expr.product(mask.shape)])
    if (array := known.value(mask)) is not None:
        return builder.constant(array.nonzero()[0], DType.INT64)
    (count,) = read_sizes(reduce(Op.ADD, cast(mask, DType.INT64), [0]))
    return views.slice_axis(argsort(mask, descending=True), 0, 0, count)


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
    `scores` and `candidates` are [image, class, box], and a candidate outscores any other box.
    Each step takes the next best `_BLOCK` candidates of every class, until no class wants more.
    """
    builder, classes, boxes = scores.builder, scores.shape[:2], scores.shape[2]
    available = reduce(Op.ADD, cast(candidates, DType.INT64), [2], keepdims=True)
    (longest,) = read_sizes(reduce(Op.MAX, available, [0, 1, 2]))
    longest = expr.minimum(longest, boxes)
    room = expr.minimum(most, longest)
    order = argsort(where(candidates, scores, scores.dtype.lowest), descending=True)
    # Nothing else reads the sort, so it stops there.
    builder.require(expr.less(boxes, int(DType.INT32.highest)), "{} boxes are too many", boxes)
    order = cast(views.slice_axis(order, 2, 0, longest), DType.INT32)
    corners = [views.broadcast_to(x, scores.shape) for x in corners]
    slot = builder.iota(_BLOCK)

    def hidden(earlier: Sequence[Tensor], later: Sequence[Tensor]) -> Tensor:
        """[image, class, earlier box, later box]"""
        a, b = [unsqueeze(x, [3]) for x in earlier], [unsqueeze(x, [2]) for x in later]
        sides = [
            elementwise(Op.MIN, a[n + 1], b[n + 1]) - elementwise(Op.MAX, a[n], b[n])
            for n in (0, 2)
        ]
        common = sides[0] * sides[1]
        union = (a[1] - a[0]) * (a[3] - a[2]) + (b[1] - b[0]) * (b[3] - b[2]) - common
        return (sides[0] > 0.0) & (sides[1] > 0.0) & (common / union > overlap)

    def step(
        number: Index, carried: Sequence[Tensor], _: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        counts, chosen = carried[1:]
        (filled,) = read_sizes(reduce(Op.MAX, counts, [0, 1, 2]))
        earlier = views.slice_axis(chosen, 2, 0, expr.minimum(filled, room))
        rank = views.broadcast_to(slot + number * _BLOCK, (*classes, _BLOCK))
        own = take_along_axis(order, elementwise(Op.MIN, rank, longest - 1), 2)
        old, new = ([take_along_axis(x, at, 2) for x in corners] for at in (earlier, own))
        is_old = unsqueeze(builder.iota(earlier.shape[2]) < counts, [3])
        left = (rank < available) & ~_any(hidden(old, new) & is_old, [2])
        kept = _unhidden(left, hidden(new, new) & (unsqueeze(slot, [1]) < slot))
        totals = counts + scan(Op.ADD, cast(kept, DType.INT64), 2)
        # What is not kept goes to one more place.
        places = where(kept, elementwise(Op.MIN, totals - 1, room), room)
        chosen = scatter(chosen, along_axis(chosen, places, 2), cast(own, chosen.dtype))
        counts = elementwise(Op.MIN, views.slice_axis(totals, 2, _BLOCK - 1, 1), room)
        wants = (counts < room) & (available > (number + 1) * _BLOCK)
        return [_any(wants, [0, 1, 2]), counts, chosen], []

    nothing = [views.broadcast_to(builder.sizes(0), (*classes, n)) for n in (1, room + 1)]
    steps, start = expr.ceil_divide(longest, _BLOCK), [builder.constant(True), *nothing]
    counts, chosen = control.loop(builder, steps, step, start, conditional=True)[0][1:]
    found = nonzero(builder.iota(room) < counts)
    places = [select(found, 0, axis) for axis in range(3)]
    return concat([unsqueeze(x, [1]) for x in (*places[:2], gather(chosen, places))], 1)


def _unhidden(left: Tensor, hides: Tensor) -> Tensor:
    """Those `left` that no kept one hides. Each step settles one more at least, and mostly all."""

    def step(
        _: Index, carried: Sequence[Tensor], __: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        kept = left & ~_any(hides & unsqueeze(carried[1], [3]), [2])
        return [_any(kept ^ carried[1], [0, 1, 2]), kept], []

    start = [left.builder.constant(True), left]
    return control.loop(left.builder, left.shape[2], step, start, conditional=True)[0][1]


def _any(mask: Tensor, axes: Sequence[int]) -> Tensor:
    return reduce(Op.MAX, mask, axes)
