"""Rules that drop views, and that move broadcasts toward the outputs."""

from __future__ import annotations

from tenfuse.expr import ONE, ZERO, Shape, at_most, product
from tenfuse.ir import graph as g
from tenfuse.ir.rewriting import Rewriter
from tenfuse.optimize import ranges


def drop_idle_view(_: Rewriter, node: g.Node) -> g.Node | None:
    """view(x) == x when the view keeps the shape and starts at the first element."""
    match node.primitive:
        case g.Reshape() | g.Broadcast():
            idle = True
        case g.Transpose(order):
            idle = order == tuple(range(len(order)))
        case g.Slice(_, start, step):
            # A state's buffer must stay the one result that it is.
            is_state = isinstance(node.operands[0].primitive, g.Overwrite)
            idle = start is ZERO and step == 1 and not is_state
        case g.Pad(_, before):
            idle = before is ZERO
        case _:
            return None
    return node.operands[0] if idle and node.operands[0].shape == node.shape else None


def join_views(rewriter: Rewriter, node: g.Node) -> g.Node | None:
    """Two reshapes, two broadcasts or two transposes in a row are one."""
    if len(node.operands) != 1:
        return None
    inner = node.operands[0]
    match node.primitive, inner.primitive:
        case (g.Reshape(), g.Reshape()) | (g.Broadcast(), g.Broadcast()):
            return rewriter.like(node, *inner.operands)
        case g.Transpose(second), g.Transpose(first):
            both = g.Transpose(tuple(first[axis] for axis in second))
            return rewriter.make(both, inner.operands, node.dtype, node.shape)
    return None


def split_before_transpose(rewriter: Rewriter, node: g.Node) -> g.Node | None:
    """reshape(transpose(y)) == transpose(reshape(y)) when the reshape only splits axes.

    Applied when y is a reshape too, so that the two join: exporters merge the batch and the heads
    just to transpose the keys.
    """
    if not isinstance(node.primitive, g.Reshape):
        return None
    turned = node.operands[0]
    if not isinstance(turned.primitive, g.Transpose):
        return None
    y, order = turned.operands[0], turned.primitive.order
    if not isinstance(y.primitive, g.Reshape) or not (runs := _splits(turned.shape, node.shape)):
        return None
    axes = [axis for source in range(len(order)) for axis in runs[order.index(source)]]
    split = rewriter.reshape(y, tuple(node.shape[axis] for axis in axes))
    back = g.Transpose(tuple(map(axes.index, range(len(axes)))))
    return rewriter.make(back, [split], node.dtype, node.shape)


def slice_one_part(rewriter: Rewriter, node: g.Node) -> g.Node | None:
    """slice(concat(parts)) == slice(part) when the slice lies within that part."""
    if not isinstance(cut := node.primitive, g.Slice) or cut.step < 0:
        return None
    if node.operands[0].primitive != g.Concat(cut.axis):
        return None
    start, reach = cut.start, (node.shape[cut.axis] - 1) * cut.step + 1
    for part in node.operands[0].operands:
        if at_most(0, start) and at_most(start + reach, part.shape[cut.axis]):
            return rewriter.make(g.Slice(cut.axis, start, cut.step), [part], node.dtype, node.shape)
        start -= part.shape[cut.axis]
    return None


def gather_as_view(rewriter: Rewriter, node: g.Node) -> g.Node | None:
    """x[i, j] is a view of x when each index counts along its own axis, in order and in range."""
    if not isinstance(node.primitive, g.Gather):
        return None
    x, indices = node.operands[0], node.operands[1:]
    ramps = [ramp for index in indices if (ramp := ranges.ramp(index)) is not None]
    axes = [axis for axis, _ in ramps if axis is not None]
    if len(ramps) < len(indices) or axes != sorted(set(axes)):
        return None
    if not all(ranges.is_within(rewriter, *pair) for pair in zip(indices, x.shape, strict=True)):
        return None
    # With no element to read, the starts could be anything.
    if any(start.value is None for _, start in ramps) or any(d is ZERO for d in node.shape):
        return None
    for own, (axis, start) in enumerate(ramps):
        shape = (*x.shape[:own], ONE if axis is None else node.shape[axis], *x.shape[own + 1 :])
        x = rewriter.make(g.Slice(own, start, 1), [x], x.dtype, shape)
    kept = tuple(dim if axis in axes else ONE for axis, dim in enumerate(node.shape))
    return rewriter.broadcast(rewriter.reshape(x, kept), node.shape)


def view_before_broadcast(rewriter: Rewriter, node: g.Node) -> g.Node | None:
    """view(broadcast(x)) == broadcast(view(x)), for a view that splits and merges no axis."""
    if len(node.operands) != 1 or not isinstance((wide := node.operands[0]).primitive, g.Broadcast):
        return None
    x = wide.operands[0]
    match node.primitive:
        case g.Transpose(order):
            shape = tuple(x.shape[axis] for axis in order)
            small = rewriter.make(node.primitive, [x], x.dtype, shape)
        case g.Slice(axis) if x.shape[axis] is ONE:
            small = x
        case g.Slice(axis) if x.shape[axis] is wide.shape[axis]:
            shape = (*x.shape[:axis], node.shape[axis], *x.shape[axis + 1 :])
            small = rewriter.make(node.primitive, [x], x.dtype, shape)
        case g.Reshape() if not _without_ones(x.shape):
            small = rewriter.reshape(x, (ONE,) * len(node.shape))
        case g.Reshape() if _without_ones(wide.shape) == _without_ones(node.shape):
            own = (dim for dim, full in zip(x.shape, wide.shape, strict=True) if full is not ONE)
            small = rewriter.reshape(x, tuple(d if d is ONE else next(own) for d in node.shape))
        case _:
            return None
    return rewriter.broadcast(small, node.shape)


def compute_before_broadcast(rewriter: Rewriter, node: g.Node) -> g.Node | None:
    """f(broadcast(a), broadcast(b)) == broadcast(f(a, b)) along the axes where all only repeat."""
    if not isinstance(node.primitive, g.Elementwise | g.Cast):
        return None
    if not all(isinstance(x.primitive, g.Broadcast) for x in node.operands):
        return None
    inner = [x.operands[0] for x in node.operands]
    shape = tuple(
        ONE if all(x.shape[axis] is ONE for x in inner) else dim
        for axis, dim in enumerate(node.shape)
    )
    if shape == node.shape:
        return None
    operands = [rewriter.broadcast(x, shape) for x in inner]
    return rewriter.broadcast(
        rewriter.make(node.primitive, operands, node.dtype, shape), node.shape
    )


def compute_before_repeats(rewriter: Rewriter, node: g.Node) -> g.Node | None:
    """f(view(x), c) == view(f(x, c)) for uniform constants c, when the view hides a broadcast.

    Grouped-query attention repeats its keys so, and then scales them.
    """
    if not isinstance(node.primitive, g.Elementwise | g.Cast):
        return None
    varying = {x for x in node.operands if rewriter.uniform(x) is None}
    if len(varying) != 1:
        return None
    view = below = varying.pop()
    while isinstance(below.primitive, g.Reshape | g.Transpose):
        below = below.operands[0]
    if below is view or not isinstance(below.primitive, g.Broadcast):
        return None
    x = view.operands[0]
    operands = [
        x if (value := rewriter.uniform(operand)) is None else rewriter.spread(value, x.shape)
        for operand in node.operands
    ]
    inner = rewriter.make(node.primitive, operands, node.dtype, x.shape)
    return rewriter.make(view.primitive, [inner], node.dtype, node.shape)


def _without_ones(shape: Shape) -> Shape:
    return tuple(dim for dim in shape if dim is not ONE)


def _splits(whole: Shape, parts: Shape) -> list[range] | None:
    """For each axis of `whole`, the axes of `parts` that it is cut into."""
    runs, start = [], 0
    for dim in whole:
        stops = range(start, len(parts) + 1)
        stop = next((stop for stop in stops if product(parts[start:stop]) is dim), None)
        if stop is None or dim is ZERO:
            return None
        runs.append(range(start, stop))
        start = stop
    return runs if start == len(parts) else None
