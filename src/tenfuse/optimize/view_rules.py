"""Rules that drop views, and that move broadcasts toward the outputs."""

from __future__ import annotations

from tenfuse.expr import ONE, ZERO, Shape
from tenfuse.ir import graph as g
from tenfuse.optimize.rewriting import Rewriter


def drop_idle_view(_: Rewriter, node: g.Node) -> g.Node | None:
    """view(x) == x when the view keeps the shape and starts at the first element."""
    match node.primitive:
        case g.Reshape() | g.Broadcast():
            idle = True
        case g.Transpose(order):
            idle = order == tuple(range(len(order)))
        case g.Slice(_, start, step):
            idle = start is ZERO and step == 1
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


def _without_ones(shape: Shape) -> Shape:
    return tuple(dim for dim in shape if dim is not ONE)
