"""Choose the weights that are cheaper to read where they lie than to build in and check.

Checking a weight reads all of it once more in each call. That pays where a product uses each
element several times and so needs the weight packed, where the compiler computes something from
weights alone, and for a weight so small that passing it would take longer.

    one row @ w      in place            128 rows @ w     built in
    table[rows]      in place            exp(w) * x       built in
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection

from tenfuse.ir import graph as g

# In the time that Python takes to pass one more input, about this many bytes are checked.
LEAST_BYTES = 256 << 10


def cheaper_in_place(graph: g.Graph, weights: Collection[g.Node]) -> set[g.Node]:
    """`weights` are constants or inputs of the graph, which is judged at its typical sizes."""
    sizes = {symbol.var: symbol.typical for symbol in graph.signature.symbols}
    readers, fixed = defaultdict[g.Node, list[g.Node]](list), set(weights)
    for node in graph.nodes:
        if not isinstance(node.primitive, g.Input) and fixed.issuperset(node.operands):
            fixed.add(node)
        for operand in node.operands:
            readers[operand].append(node)

    def elements(node: g.Node) -> int:
        return math.prod(dim.evaluate(sizes) for dim in node.shape)

    def is_streamed(node: g.Node, most: int) -> bool:
        """Whether its readers gain nothing from a constant, with products of up to `most` terms."""
        for reader in readers[node]:
            if isinstance(reader.primitive, g.View | g.Cast):
                if not is_streamed(reader, min(most, elements(reader))):
                    return False
            elif reader in fixed:
                return False
            elif isinstance(product := reader.primitive, g.Contract):
                dims = [dim for operand in reader.operands for dim in operand.shape]
                loops = dict(zip(product.left + product.right, dims, strict=True))
                if math.prod(dim.evaluate(sizes) for dim in loops.values()) > most:
                    return False
        return True

    return {
        node
        for node in weights
        if elements(node) * node.dtype.bytes >= LEAST_BYTES and is_streamed(node, elements(node))
    }
