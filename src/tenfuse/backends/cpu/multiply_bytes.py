"""Multiply quantized operands as the bytes that they are, not as the floats that they stand for.

    sum((x - z) * s * w * t) == (sum(x * w) - z * sum(w)) * (s * t)

The scales must not change along the sum, and all but x must be constants. The sum of integers is
exact, so the result differs from the plain one only by that one's rounding. Runs before constants
are folded, which would turn the weights into floats.
"""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from tenfuse.base.dtypes import Array, DType
from tenfuse.base.records import record
from tenfuse.expr import Op
from tenfuse.ir import graph as g
from tenfuse.ir.evaluate import compact, evaluate_node
from tenfuse.ir.rewriting import Rewriter, op_of

_BYTES = DType.INT8, DType.UINT8
# A shallower sum is no faster in bytes, and a deeper one could overflow.
_DEPTHS = range(16, 1 << 16, 4)
_TAME = 2.0**40


@record
class _Quantized:
    """A tensor that is `views`, in order, of (stored - zero) * scale."""

    stored: g.Node
    zero: Array
    scale: Array
    views: tuple[g.Node, ...]

    def viewed(self, array: Array) -> Array:
        for view in self.views:
            array = evaluate_node(view, [array], {})
        return array


def multiply_bytes(graph: g.Graph, activations: DType) -> g.Graph:
    """`activations` is the type that the target multiplies fastest by int8 weights."""
    if not any(node.dtype in _BYTES for node in graph.nodes):
        return graph
    return Rewriter([partial(_in_bytes, activations)]).run(graph)


def _in_bytes(dtype: DType, rewriter: Rewriter, node: g.Node) -> g.Node | None:
    product = node.primitive
    if not isinstance(product, g.Contract) or node.dtype is not DType.FLOAT32:
        return None
    x, w = map(_quantized, node.operands)
    if x is None or w is None:
        return None
    summed = tuple(n for n, label in enumerate(product.right) if label not in product.result)
    if not _is_uniform(x.zero) or not _is_uniform(x.scale) or not (found := _weights(w, summed)):
        return None
    weights, scales = found
    shift = int(dtype.lowest - x.stored.dtype.lowest)
    zero = int(x.zero.flat[0]) + shift
    if not dtype.lowest <= zero <= dtype.highest:
        return None

    def cast(operand: g.Node, to: DType) -> g.Node:
        return rewriter.make(g.Cast(), [operand], to, operand.shape)

    def by_channel(array: Array) -> g.Node:
        labels = [label for label in product.right if label in product.result]
        sizes = dict(zip(labels, array.shape, strict=True))
        order = [labels.index(label) for label in product.result if label in sizes]
        shape = [sizes.get(label, 1) for label in product.result]
        return rewriter.spread(array.transpose(order).reshape(shape), node.shape)

    patches = x.stored
    if shift:
        patches = cast(patches, DType.INT32)
        patches = cast(rewriter.elementwise(Op.ADD, patches, rewriter.full(patches, shift)), dtype)
    for view in x.views:
        fill = [rewriter.spread(np.array(zero, dtype.numpy), ()) for _ in view.operands[1:]]
        patches = rewriter.make(view.primitive, [patches, *fill], dtype, view.shape)
    factors = patches, rewriter.spread(weights, node.operands[1].shape)
    total = rewriter.make(product, [cast(x, DType.INT32) for x in factors], DType.INT32, node.shape)
    if zero:
        sums = weights.sum(summed, np.int32) * np.int32(zero)
        total = rewriter.elementwise(Op.SUB, total, by_channel(sums))
    scales = (scales * x.scale.flat[0]).astype(np.float32)
    return rewriter.elementwise(Op.MUL, cast(total, DType.FLOAT32), by_channel(scales))


def _weights(w: _Quantized, summed: tuple[int, ...]) -> tuple[Array, Array] | None:
    """As int8 with no zero point, and the scale of each result."""
    stored = _constant(w.stored)
    if stored is None or not all(len(x.operands) == 1 and _is_fixed(x) for x in w.views):
        return None
    weights, scales = w.viewed(stored.astype(np.int16) - w.zero), w.viewed(w.scale)
    first = scales[tuple(slice(1 if n in summed else None) for n in range(scales.ndim))]
    depth = math.prod(weights.shape[n] for n in summed)
    if depth not in _DEPTHS or not weights.size or np.any(scales != first):
        return None
    narrow = weights.astype(np.int8)
    return (narrow, first.squeeze(summed)) if np.array_equal(narrow, weights) else None


def _quantized(node: g.Node) -> _Quantized | None:
    views: list[g.Node] = []
    while isinstance(node.primitive, g.View):
        fills = map(_constant, node.operands[1:])
        if any(fill is None or fill.any() for fill in fills):
            return None
        views.insert(0, node)
        node = node.operands[0]
    if op_of(node) is not Op.MUL or not isinstance(node.operands[0].primitive, g.Cast):
        return None
    cast, scale = node.operands[0], _constant(node.operands[1])
    stored, zero = cast.operands[0], np.zeros((), np.int32)
    if op_of(stored) is Op.SUB and stored.dtype is DType.INT32:
        widened, known = stored.operands[0], _constant(stored.operands[1])
        if known is None or widened.primitive != g.Cast():
            return None
        stored, zero = widened.operands[0], known
    if scale is None or not scale.size or cast.primitive != g.Cast() or stored.dtype not in _BYTES:
        return None
    tame = np.all((abs(compact(scale)) > 1 / _TAME) & (abs(compact(scale)) < _TAME))
    return _Quantized(stored, zero, scale, tuple(views)) if tame else None


def _constant(node: g.Node, steps: int = 8) -> Array | None:
    """Its value, if it is a few steps from constants. A free dim that only repeats counts as 1."""
    if not steps:
        return None
    match node.primitive:
        case g.Constant(array):
            return array
        case g.Broadcast() if not _is_fixed(node):
            return _constant(node.operands[0], steps - 1)
        case g.Reshape() | g.Transpose() | g.Broadcast() | g.Cast() | g.Elementwise():
            operands = []
            for operand in node.operands:
                if not _is_fixed(operand) or (value := _constant(operand, steps - 1)) is None:
                    return None
                operands.append(value)
            return evaluate_node(node, operands, {}) if _is_fixed(node) else None
    return None


def _is_fixed(node: g.Node) -> bool:
    start = [node.primitive.start] if isinstance(node.primitive, g.Slice) else []
    return all(size.value is not None for size in (*node.shape, *start))


def _is_uniform(array: Array) -> bool:
    return compact(array).size == 1
