"""Fold a constant scale and shift for each channel into the contraction before them.

    (conv(x, w) + b) * s + t   ->   conv(x, w * s) + (b * s + t)

This is how a batch norm vanishes. The results differ only in rounding, as they do between two
orders of a sum. Nothing else may read the contraction or its weights, or work would be doubled.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from tenfuse.base.dtypes import Array
from tenfuse.expr import Op, product
from tenfuse.ir import graph as g
from tenfuse.ir.evaluate import compact
from tenfuse.ir.rewriting import Rewriter, op_of

# Within this factor of 1, a scale cannot take a usual weight or sum out of float32's range.
_TAME = 2.0**24


def scale_weights(rewriter: Rewriter, node: g.Node) -> g.Node | None:
    """contract(x, w) * s == contract(x, w * s) when s varies only along axes of w that remain."""
    for y, scale in _with_vector(node, Op.MUL):
        tame = np.all((abs(scale) > 1 / _TAME) & (abs(scale) < _TAME))
        if tame and (scaled := _scaled(rewriter, y, scale)) is not None:
            return scaled
    return None


def join_shifts(rewriter: Rewriter, node: g.Node) -> g.Node | None:
    """(y + b) + t == y + (b + t) for a contraction y, and b and t along the same axis."""
    for inner, shift in _with_vector(node, Op.ADD):
        for y, bias in _with_vector(inner, Op.ADD) if rewriter.readers[inner] <= 1 else ():
            tame = max(abs(bias).max(), abs(shift).max()) < _TAME
            if tame and bias.shape == shift.shape and _is_contraction(y):
                return rewriter.elementwise(Op.ADD, y, rewriter.spread(bias + shift, y.shape))
    return None


def _scaled(rewriter: Rewriter, y: g.Node, scale: Array) -> g.Node | None:
    """y * scale, if the product can be moved into constants. `scale` has the rank of `y`."""
    if rewriter.readers[y] > 1:
        return None
    moved: Array | None = None
    match y.primitive:
        case g.Contract() as contraction:
            return _scaled_contraction(rewriter, y, contraction, scale)
        case g.Transpose(order):
            moved = scale.transpose(np.argsort(order))
        case g.Reshape():
            moved = _before_reshape(y, scale)
        case _:
            for x, bias in _with_vector(y, Op.ADD):
                fits = bias.shape == scale.shape and abs(bias).max() < _TAME
                if fits and (scaled := _scaled(rewriter, x, scale)) is not None:
                    return rewriter.like(y, scaled, rewriter.spread(bias * scale, y.shape))
    inner = None if moved is None else _scaled(rewriter, y.operands[0], moved)
    return None if inner is None else rewriter.like(y, inner)


def _scaled_contraction(
    rewriter: Rewriter, y: g.Node, contraction: g.Contract, scale: Array
) -> g.Node | None:
    sizes = {label: n for label, n in zip(contraction.result, scale.shape, strict=True) if n > 1}
    for side, labels in enumerate((contraction.left, contraction.right)):
        weights = _own_weights(rewriter, y.operands[side])
        if weights is not None and sizes.keys() <= set(labels) and abs(weights).max() < _TAME:
            order = [list(sizes).index(label) for label in labels if label in sizes]
            along = scale.squeeze().transpose(order).reshape([sizes.get(x, 1) for x in labels])
            operands = list(y.operands)
            operands[side] = rewriter.spread(weights * along, operands[side].shape)
            return rewriter.like(y, *operands)
    return None


def _before_reshape(y: g.Node, scale: Array) -> Array | None:
    """The scale on the reshape's operand, if whole axes of that make up its one axis."""
    varying = [axis for axis, size in enumerate(scale.shape) if size > 1]
    source, (first, last) = y.operands[0].shape, (varying[0], varying[-1] + 1)
    if any(a + 1 != b for a, b in pairwise(varying)):
        return None
    before = [product(source[:axis]) for axis in range(len(source) + 1)]
    if any(product(y.shape[:edge]) not in before for edge in (first, last)):
        return None
    start, stop = (before.index(product(y.shape[:edge])) for edge in (first, last))
    sizes = [dim.value or 0 for dim in source[start:stop]]
    if np.prod(sizes) != scale.size:
        return None
    return scale.reshape([1] * start + sizes + [1] * (len(source) - stop))


def _with_vector(node: g.Node, op: Op) -> Iterator[tuple[g.Node, Array]]:
    """Each way to read `node` as `y op v`, with v a constant that varies along one axis."""
    if op_of(node) is op and node.dtype.is_float and node.dtype.arithmetic is node.dtype:
        for y, other in (node.operands, node.operands[::-1]):
            spread = isinstance(other.primitive, g.Broadcast)
            array = _constant(other.operands[0] if spread else other)
            if array is not None and array.size > 1 and compact(array).squeeze().ndim == 1:
                yield y, compact(array)


def _constant(node: g.Node) -> Array | None:
    match node.primitive:
        case g.Constant(array):
            return array
        case g.Reshape() if (inner := _constant(node.operands[0])) is not None:
            sizes = [dim.value for dim in node.shape if dim.value is not None]
            return inner.reshape(sizes) if len(sizes) == len(node.shape) else None
        case g.Transpose(order) if (inner := _constant(node.operands[0])) is not None:
            return inner.transpose(order)
    return None


def _own_weights(rewriter: Rewriter, node: g.Node) -> Array | None:
    inner = node
    while rewriter.readers[inner] <= 1 and isinstance(inner.primitive, g.Reshape | g.Transpose):
        inner = inner.operands[0]
    weights = _constant(node) if rewriter.readers[inner] <= 1 else None
    return weights if weights is not None and weights.size else None


def _is_contraction(node: g.Node) -> bool:
    while isinstance(node.primitive, g.Reshape | g.Transpose):
        node = node.operands[0]
    weighted = (_constant(x) is not None for x in node.operands)
    return isinstance(node.primitive, g.Contract) and any(weighted)
