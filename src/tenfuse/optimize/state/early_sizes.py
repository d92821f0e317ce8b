"""Find the sizes that a model reads from its feeds' values before it does any real work.

    a = f(x); read n from sum(mask); b = g(a, n)   ->   read n from sum(mask); b = g(f(x), n)

Read first, they cut the program nowhere else, and they are known before any state is written.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.base.state import MEASURED, SIZES
from tenfuse.expr import ONE, ZERO, Index, Var
from tenfuse.ir import graph as g
from tenfuse.ir.control import ReadSizes, sizes_of
from tenfuse.ir.signature import Check, Port, Symbol
from tenfuse.optimize.state.editing import edited


def early_nodes(graph: g.Graph, states: Sequence[g.Node]) -> set[g.Node]:
    """Those that wait for no branch, loop, computed size or product, and read no `states`."""
    computed, early = {x.var for x in graph.signature.symbols if x.computed}, set[g.Node]()
    for node in graph.nodes:
        if (
            not (node in states or isinstance(node.primitive, g.Control | g.Result | g.Contract))
            and early.issuperset(node.operands)
            and all(computed.isdisjoint(size.variables) for size in sizes_of(node))
        ):
            early.add(node)
    return early


def early_symbols(graph: g.Graph, states: Sequence[g.Node]) -> list[Var]:
    """Those that are read from early nodes."""
    early = early_nodes(graph, states)
    reads = (x for x in graph.nodes if isinstance(x.primitive, ReadSizes))
    return [var for node in reads if node.operands[0] in early for var in _symbols(node)]


def read_first(graph: g.Graph, early: Sequence[Var]) -> g.Graph:
    """With one read of all the `early` symbols, before anything else."""
    if not (reads := _reads(graph, early)):
        return graph
    return edited(graph, reads, {}, [reading(joined([x.operands[0] for x in reads]), early)])


def measured_first(graph: g.Graph, early: Sequence[Var], measuring: Index) -> g.Graph:
    """The `early` symbols become dims of an input, and a last output has the values for them.

    While `measuring`, those dims mean nothing, and the call stops once it has written that output.
    """
    signature, reads = graph.signature, _reads(graph, early)
    values = joined([node.operands[0] for node in reads])
    # A check on a computed size is how a program stops halfway.
    stop = Var(f"n{len(signature.symbols)}", None)
    flag = g.Node(g.Sizes((measuring,)), (), DType.INT64, (ONE,), None)
    graph = replace(graph, results=(*graph.results, values))
    checks = (
        x
        if x.test.variables.isdisjoint(early)
        else replace(x, test=expr.maximum(x.test, expr.less(0, measuring)))
        for x in signature.checks
    )
    symbols = (replace(x, computed=False) if x.var in early else x for x in signature.symbols)
    signature = replace(
        signature,
        outputs=(*signature.outputs, Port(SIZES, DType.INT64, values.shape)),
        symbols=(*symbols, Symbol(stop, "measured", 0, computed=True)),
        checks=(Check(expr.less(stop.index, 1), MEASURED, (), False), *checks),
    )
    return replace(edited(graph, reads, {}, [values, reading(flag, [stop])]), signature=signature)


def joined(vectors: Sequence[g.Node]) -> g.Node:
    if len(vectors) == 1:
        return vectors[0]
    shape = (expr.total(x.shape[0] for x in vectors),)
    return g.Node(g.Concat(0), tuple(vectors), DType.INT64, shape, vectors[0].source)


def reading(vector: g.Node, symbols: Sequence[Var]) -> g.Node:
    return g.Node(ReadSizes(tuple(symbols)), (vector,), DType.BOOL, (), vector.source)


def _symbols(node: g.Node) -> tuple[Var, ...]:
    return node.primitive.symbols if isinstance(node.primitive, ReadSizes) else ()


def _reads(graph: g.Graph, symbols: Sequence[Var]) -> dict[g.Node, g.Node]:
    """The nodes that read these symbols, each with a stand-in that nothing needs."""
    gone = g.Node(g.Iota(), (), DType.INT64, (ZERO,), None)
    return {node: gone for node in graph.nodes if any(x in symbols for x in _symbols(node))}
