"""Small edits of a graph that may have branches, before it is cut into straight lines."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tenfuse.expr import Index, Shape
from tenfuse.ir import graph as g
from tenfuse.ir.control import Branch
from tenfuse.ir.signature import Port


def with_dim(shape: Shape, axis: int, dim: Index) -> Shape:
    return (*shape[:axis], dim, *shape[axis + 1 :])


def rows_of(x: g.Node, axis: int, start: Index, count: Index) -> g.Node:
    return g.Node(g.Slice(axis, start, 1), (x,), x.dtype, with_dim(x.shape, axis, count), x.source)


def input_node(graph: g.Graph, position: int) -> g.Node | None:
    """None if nothing reads that input."""
    return next((node for node in graph.nodes if node.primitive == g.Input(position)), None)


def readers(graph: g.Graph, node: g.Node) -> list[g.Node]:
    """A node that is a result is among its own readers."""
    return [x for x in graph.nodes if node in x.operands] + [node] * (node in graph.results)


def edited(
    graph: g.Graph,
    nodes: Mapping[g.Node, g.Node],
    results: Mapping[tuple[int, int], g.Node],
    first: Sequence[g.Node] = (),
) -> g.Graph:
    """With `nodes` replaced, in arms too, and the `results` given by a graph's id and a position.

    New nodes may read old ones, which stand for their replacements. They come just before their
    first reader, but for `first`, which with all that they read come before everything else.
    """
    new: dict[g.Node, g.Node] = {}
    made: list[g.Node] = []

    def make(root: g.Node) -> g.Node:
        stack = [root]
        while stack:
            if (old := stack[-1]) in new:
                stack.pop()
                continue
            node = nodes.get(old, old)
            if missing := [x for x in (node.operands if node is old else [node]) if x not in new]:
                stack += reversed(missing)
            elif node is not old:
                new[old] = new[node]
            else:
                if isinstance(branch := node.primitive, Branch):
                    arms = tuple(_arm(edited(x, nodes, results)) for x in branch.arms)
                    node = replace(node, primitive=replace(branch, arms=arms))
                new[old] = replace(node, operands=tuple(new[x] for x in node.operands))
                made.append(new[old])
        return new[root]

    for node in (*first, *graph.nodes):
        make(node)
    ends = tuple(make(results.get((id(graph), n), x)) for n, x in enumerate(graph.results))
    return g.Graph(graph.signature, g.needed(tuple(made), ends), ends)


def _arm(graph: g.Graph) -> g.Graph:
    outputs = tuple(Port("", x.dtype, x.shape) for x in graph.results)
    return replace(graph, signature=replace(graph.signature, outputs=outputs))
