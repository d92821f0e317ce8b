"""Rebuilds a graph node by node through rules, and makes each distinct node only once.

A rule sees a node whose operands are already rewritten, and answers with an equal node or None.
What it makes goes through the rules too, so each must lead toward a simpler graph.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from tenfuse.base.dtypes import Array, DType, Scalar
from tenfuse.expr import Index, Op, Shape, as_index
from tenfuse.expr.operators import COMPARISONS, convert
from tenfuse.ir import graph as g
from tenfuse.ir.evaluate import compact

Rule = Callable[["Rewriter", g.Node], g.Node | None]

# Constants of up to this many elements are compared by value.
_COMPARED = 64


class Rewriter:
    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules
        self._made: dict[object, g.Node] = {}
        self._nodes: list[g.Node] = []
        self._uniform: dict[g.Node, Array | None] = {}
        self._source: int | None = None
        # How often the old graph reads what a new node stands for.
        self.readers: Counter[g.Node] = Counter()
        # What `optimize.ranges` has worked out.
        self.bounds: dict[g.Node, tuple[Index, Index] | None] = {}

    def run(self, graph: g.Graph) -> g.Graph:
        new: dict[g.Node, g.Node] = {}
        readers = Counter([*graph.results, *(x for node in graph.nodes for x in node.operands)])
        for node in graph.nodes:
            self._source = node.source
            new[node] = self.like(node, *(new[x] for x in node.operands))
            self.readers[new[node]] += readers[node]
        results = tuple(new[node] for node in graph.results)
        return g.Graph(graph.signature, g.needed(tuple(self._nodes), results), results)

    def make(
        self, primitive: g.Primitive, operands: Sequence[g.Node], dtype: DType, shape: Shape
    ) -> g.Node:
        key: object = primitive, tuple(operands), dtype, shape
        if isinstance(primitive, g.Constant) and primitive.array.size <= _COMPARED:
            key = primitive.array.tobytes(), dtype, shape
        if key not in self._made:
            node = g.Node(primitive, tuple(operands), dtype, shape, self._source)
            answers = (rule(self, node) for rule in self._rules)
            self._made[key] = next((x for x in answers if x is not None), node)
            if self._made[key] is node:
                self._nodes.append(node)
        return self._made[key]

    def like(self, node: g.Node, *operands: g.Node) -> g.Node:
        """The same primitive, type and shape, on other operands."""
        return self.make(node.primitive, operands, node.dtype, node.shape)

    def elementwise(self, op: Op, *operands: g.Node) -> g.Node:
        dtype = DType.BOOL if op in COMPARISONS else operands[-1].dtype
        return self.make(g.Elementwise(op), operands, dtype, operands[0].shape)

    def broadcast(self, x: g.Node, shape: Shape) -> g.Node:
        return self.make(g.Broadcast(), [x], x.dtype, shape)

    def reshape(self, x: g.Node, shape: Shape) -> g.Node:
        return self.make(g.Reshape(), [x], x.dtype, shape)

    def full(self, like: g.Node, value: Scalar | Array) -> g.Node:
        """`value` everywhere, in the type and shape of `like`."""
        return self.spread(convert(np.asarray(value), like.dtype), like.shape)

    def spread(self, array: Array, shape: Shape) -> g.Node:
        """A constant, broadcast to `shape`."""
        array = np.asarray(array.reshape((1,) * (len(shape) - array.ndim) + array.shape), order="C")
        own = tuple(map(as_index, array.shape))
        constant = self.make(g.Constant(array), (), DType.of(array.dtype), own)
        return constant if own == shape else self.broadcast(constant, shape)

    def uniform(self, node: g.Node) -> Array | None:
        """The scalar that every element is, bit for bit, if that is plain to see."""
        while isinstance(node.primitive, g.Reshape | g.Transpose | g.Broadcast | g.Slice):
            node = node.operands[0]
        if not isinstance(node.primitive, g.Constant) or not node.primitive.array.size:
            return None
        if node not in self._uniform:
            bits = compact(node.primitive.array).view(f"u{node.dtype.bytes}")
            first = bits.flat[:1]
            same = bool(np.all(bits.flat[:_COMPARED] == first) and np.all(bits == first))
            self._uniform[node] = first.view(node.dtype.numpy).reshape(()) if same else None
        return self._uniform[node]


def op_of(node: g.Node) -> Op | None:
    return node.primitive.op if isinstance(node.primitive, g.Elementwise) else None
