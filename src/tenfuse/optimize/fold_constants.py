"""Compute now what depends on no input and no free size.

    x * Sqrt(Constant(64))   ->   x * Constant(8)

Some constant nodes stay, because lowering makes them free where a table would cost memory:
broadcasts, views and widening casts of large constants, and cheap arithmetic on iota. They are
still computed for a node that does fold. A result that only repeats along an axis is stored once.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import replace

import numpy as np

from tenfuse.base.dtypes import Array
from tenfuse.base.errors import InputError, ModelError
from tenfuse.base.records import record
from tenfuse.expr import Index, Op, as_index
from tenfuse.expr.operators import COMPARISONS
from tenfuse.ir import graph as g
from tenfuse.ir.evaluate import compact, evaluate_node

# A view or a cast of up to this many elements folds.
SMALL = 1 << 10
# A result may have as many elements as the constants that it is made of, or else this many.
MAX_GROWTH = 1 << 22
# For a whole graph: the elements of results that outgrow their constants, and multiplications.
MAX_TOTAL_GROWTH = 1 << 26
MAX_MULTIPLICATIONS = 1 << 32

_CHEAP = COMPARISONS | {Op.NEG, Op.ABS, Op.ADD, Op.SUB, Op.MUL, Op.MAX, Op.MIN, Op.SELECT}


@record
class _Computable:
    """`held` is the shape without its repeats, and `stored` the size of the largest constant."""

    held: tuple[int, ...]
    stored: int
    counts: bool
    folds: bool


def fold_constants(graph: g.Graph) -> g.Graph:
    computable = _survey(graph)
    live, folded = set(graph.results), set()
    live.update(x for x in graph.nodes if isinstance(x.primitive, g.Control))
    for node in reversed(graph.nodes):
        if node in live and node in computable and computable[node].folds:
            folded.add(node)
        elif node in live:
            live.update(node.operands)
    values = _compute(graph, folded)
    new: dict[g.Node, g.Node] = {}
    nodes: list[g.Node] = []
    for node in graph.nodes:
        if node in folded:
            nodes += _as_constant(node, values[node])
        elif node in live:
            nodes.append(replace(node, operands=tuple(new[x] for x in node.operands)))
        else:
            continue
        new[node] = nodes[-1]
    return g.Graph(graph.signature, tuple(nodes), tuple(new[node] for node in graph.results))


def _survey(graph: g.Graph) -> dict[g.Node, _Computable]:
    """The nodes that can be computed within the limits. Nothing is computed yet."""
    found: dict[g.Node, _Computable] = {}
    growth = multiplications = 0
    for node in graph.nodes:
        if not all(x in found for x in node.operands) or not _is_fixed(node):
            continue
        primitive, operands = node.primitive, [found[x] for x in node.operands]
        held = _held(node, operands)
        count = math.prod(held)
        stored = max((x.stored for x in operands), default=0)
        if isinstance(primitive, g.Constant | g.Sizes):
            found[node] = _Computable(held, count, False, isinstance(primitive, g.Sizes))
            continue
        pointwise = isinstance(primitive, g.Elementwise | g.Cast | g.View | g.Gather)
        touched = max([count, *(() if pointwise else map(_count, node.operands))])
        grown = touched if touched > max(stored, SMALL) else 0
        if grown > MAX_GROWTH or growth + grown > MAX_TOTAL_GROWTH:
            continue
        if multiplications + (work := _multiplications(node)) > MAX_MULTIPLICATIONS:
            continue
        growth, multiplications = growth + grown, multiplications + work
        counts = isinstance(primitive, g.Iota) or (
            any(x.counts for x in operands) and _is_cheap(node)
        )
        free = isinstance(primitive, g.Broadcast) or (_count(node) > SMALL and _moves_nothing(node))
        found[node] = _Computable(held, stored, counts, not (counts or free))
    return found


def _compute(graph: g.Graph, wanted: Container[g.Node]) -> Mapping[g.Node, Array]:
    """A value is dropped after its last reader, so a chain on a weight holds two copies at most."""
    plain = tuple(node for node in graph.nodes if not isinstance(node.primitive, g.Control))
    nodes = g.needed(plain, tuple(node for node in plain if node in wanted))
    readers = Counter(x for node in nodes for x in node.operands)
    values: dict[g.Node, Array] = {}
    for node in nodes:
        try:
            values[node] = evaluate_node(node, [values[x] for x in node.operands], {})
        except InputError as error:
            source = None if node.source is None else graph.signature.sources[node.source]
            where = f"{source.kind} {source.name!r}: " if source else ""
            raise ModelError(f"{where}{error}") from error
        for operand in node.operands:
            readers[operand] -= 1
            if not readers[operand] and operand not in wanted:
                del values[operand]
    return values


def _as_constant(node: g.Node, value: Array) -> list[g.Node]:
    array = np.asarray(compact(value) if value.size else value, order="C")
    shape = tuple(map(as_index, array.shape))
    constant = g.Node(g.Constant(array), (), node.dtype, shape, node.source)
    if shape == node.shape:
        return [constant]
    return [constant, replace(node, primitive=g.Broadcast(), operands=(constant,))]


def _is_fixed(node: g.Node) -> bool:
    sizes: tuple[Index, ...] = ()
    match node.primitive:
        case g.Sizes(values):
            sizes = values
        case g.Slice(start=offset) | g.Pad(before=offset):
            sizes = (offset,)
        case g.Constant() | g.Iota():
            pass
        case g.Input() | g.Control() | g.Quantized() | g.Overwrite():
            return False
    fixed = all(size.value is not None for size in (*node.shape, *sizes))
    return fixed and isinstance(node.primitive, g.Primitive)


def _held(node: g.Node, operands: list[_Computable]) -> tuple[int, ...]:
    shape = tuple(dim.value or 0 for dim in node.shape)
    match node.primitive:
        case g.Elementwise() | g.Cast() | g.Broadcast():
            return tuple(map(max, zip(*(x.held for x in operands), strict=True)))
        case g.Transpose(order):
            return tuple(operands[0].held[axis] for axis in order)
        case g.Slice():
            return tuple(map(min, shape, operands[0].held))
        case g.Reshape() if math.prod(operands[0].held) == 1:
            return (1,) * len(shape)
    return shape


def _count(node: g.Node) -> int:
    return math.prod(dim.value or 0 for dim in node.shape)


def _multiplications(node: g.Node) -> int:
    if not isinstance(primitive := node.primitive, g.Contract):
        return 0
    dims = node.operands[0].shape + node.operands[1].shape
    sizes = dict(zip(primitive.left + primitive.right, dims, strict=True))
    return math.prod(size.value or 0 for size in sizes.values())


def _moves_nothing(node: g.Node) -> bool:
    if isinstance(node.primitive, g.Cast):
        return node.dtype.bytes > node.operands[0].dtype.bytes
    return isinstance(node.primitive, g.View)


def _is_cheap(node: g.Node) -> bool:
    if isinstance(node.primitive, g.Elementwise):
        return node.primitive.op in _CHEAP or not node.dtype.is_float
    return isinstance(node.primitive, g.View | g.Cast)
