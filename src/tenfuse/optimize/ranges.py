"""Decide comparisons of positions and sizes from their ranges.

    iota(n) >= 0   ->   true        iota(n) + m < m + n   ->   true

Exporters build attention masks from such tests. Only int64 is followed, and only while its
bounds stay far from where it would wrap.
"""

from __future__ import annotations

import numpy as np

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.expr import ONE, ZERO, Index, Op, as_index
from tenfuse.expr.operators import COMPARISONS
from tenfuse.ir import graph as g
from tenfuse.ir.rewriting import Rewriter, op_of

Bounds = tuple[Index, Index]

_LARGEST_COEFFICIENT = 1 << 12
_LARGEST_NUMBER = 1 << 48
_DEEPEST = 24


def decide_comparison(rewriter: Rewriter, node: g.Node) -> g.Node | None:
    """a < b is true when a's largest is below b's smallest, and so on for each comparison."""
    if (op := op_of(node)) not in COMPARISONS:
        return None
    a, b = (_bounds(rewriter, x, _DEEPEST) for x in node.operands)
    if a is None or b is None:
        return None
    below, above = expr.at_most(a[1] + 1, b[0]), expr.at_most(b[1] + 1, a[0])
    at_most, at_least = expr.at_most(a[1], b[0]), expr.at_most(b[1], a[0])
    true, false = {
        Op.LT: (below, at_least),
        Op.LE: (at_most, above),
        Op.EQ: (at_most and at_least, below or above),
        Op.NE: (below or above, at_most and at_least),
    }[op]
    return rewriter.full(node, true) if true or false else None


def is_within(rewriter: Rewriter, index: g.Node, size: Index) -> bool:
    """Whether every element is provably at least 0 and below `size`."""
    bounds = _bounds(rewriter, index, _DEEPEST)
    return bounds is not None and expr.at_most(0, bounds[0]) and expr.at_most(bounds[1] + 1, size)


def ramp(node: g.Node) -> tuple[int | None, Index] | None:
    """(axis, start) if each element is `start` plus its position along that one axis."""
    match node.primitive:
        case g.Iota():
            return None if node.shape[0] is ONE else 0, ZERO
        case g.Constant(array) if array.size and array.squeeze().ndim <= 1:
            if np.all(np.diff(array.reshape(-1)) == 1):
                long = (axis for axis, size in enumerate(array.shape) if size > 1)
                return next(long, None), as_index(array.flat[0])
        case g.Broadcast() | g.Reshape() | g.Slice() if inner := ramp(node.operands[0]):
            return _viewed_ramp(node, *inner)
    return None


def _viewed_ramp(node: g.Node, axis: int | None, start: Index) -> tuple[int | None, Index] | None:
    if axis is None:
        return None, start
    source = node.operands[0].shape
    match node.primitive:
        case g.Slice(along, offset, step) if along == axis:
            return (axis, start + offset) if step == 1 else None
        case g.Reshape():
            old, new = ([a for a, d in enumerate(s) if d is not ONE] for s in (source, node.shape))
            same = [source[a] for a in old] == [node.shape[a] for a in new] and axis in old
            return (new[old.index(axis)], start) if same else None
    return (axis, start) if source[axis] is node.shape[axis] else None


def _bounds(rewriter: Rewriter, node: g.Node, depth: int) -> Bounds | None:
    if node.dtype is not DType.INT64 or not depth:
        return None
    if node not in rewriter.bounds:
        bounds = _work_out(rewriter, node, depth - 1)
        rewriter.bounds[node] = bounds if bounds and all(map(_cannot_wrap, bounds)) else None
    return rewriter.bounds[node]


def _work_out(rewriter: Rewriter, node: g.Node, depth: int) -> Bounds | None:
    match node.primitive:
        case g.Iota():
            return ZERO, node.shape[0] - 1
        case g.Constant(array) if array.size:
            return as_index(array.min()), as_index(array.max())
        case g.Sizes(values) if len(set(values)) == 1:
            return values[0], values[0]
        case g.Reshape() | g.Transpose() | g.Broadcast() | g.Slice() | g.Window():
            return _bounds(rewriter, node.operands[0], depth)
        case g.Elementwise(op) if op in (Op.ADD, Op.SUB):
            a, b = (_bounds(rewriter, x, depth) for x in node.operands)
            if a and b:
                return (a[0] + b[0], a[1] + b[1]) if op is Op.ADD else (a[0] - b[1], a[1] - b[0])
    return None


def _cannot_wrap(bound: Index) -> bool:
    return all(
        abs(coefficient) <= (_LARGEST_COEFFICIENT if monomial else _LARGEST_NUMBER)
        for monomial, coefficient in bound.terms
    )
