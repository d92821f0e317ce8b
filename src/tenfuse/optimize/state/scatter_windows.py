"""Spell a scatter into a state as one into just the rows that its indices span.

    scatter(x, i, u)   ->   concat(x[:m], scatter(x[m:n], i - m, u), x[n:])    m, n = span of i

That is a form which `updates` writes in place. The span is read as the model runs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.expr import ZERO, Index, Op, Var
from tenfuse.ir import graph as g
from tenfuse.ir.control import LARGEST_SIZE
from tenfuse.ir.rewriting import Rewriter
from tenfuse.ir.signature import Check, Symbol
from tenfuse.optimize import ranges
from tenfuse.optimize.state.early_sizes import early_nodes, joined, reading
from tenfuse.optimize.state.editing import edited, readers, rows_of


def scatter_before_transpose(rewriter: Rewriter, node: g.Node) -> g.Node | None:
    """scatter(transpose(x), ...) == transpose(scatter(x, ...)), with the indices in x's order."""
    if not isinstance(node.primitive, g.Scatter):
        return None
    turned, updates, *indices = node.operands
    if not isinstance(view := turned.primitive, g.Transpose):
        return None
    if not isinstance((x := turned.operands[0]).primitive, g.Input):
        return None
    own = [indices[view.order.index(axis)] for axis in range(len(indices))]
    return rewriter.like(
        turned, rewriter.make(node.primitive, [x, updates, *own], x.dtype, x.shape)
    )


def scatter_windows(graph: g.Graph, states: Sequence[g.Node]) -> g.Graph:
    """For each of the `states` that nothing reads but a scatter with early indices."""
    early, spans, nodes = early_nodes(graph, states), _Spans(graph), {}
    for past in states:
        node, *others = readers(graph, past)
        if others or not isinstance(node.primitive, g.Scatter) or past in node.operands[1:]:
            continue
        _, updates, *indices = node.operands
        # An index that counts along its axis spans all of it.
        axes = [n for n, x in enumerate(indices) if x in early and not _spans_all(x, past.shape[n])]
        if node not in graph.results or not axes:
            continue
        axis = max(axes, key=lambda n: past.shape[n].evaluate(graph.signature.typical))
        extent = past.shape[axis]
        read, start, stop = spans.of(indices[axis], extent, node.source)
        shift = _filled(indices[axis], start)
        indices[axis] = _apply(Op.SUB, _from_front(indices[axis], extent), shift)
        window = rows_of(past, axis, start, stop - start)
        window = replace(node, operands=(window, updates, *indices), shape=window.shape)
        parts = rows_of(past, axis, ZERO, start), window, rows_of(past, axis, stop, extent - stop)
        nodes[node] = replace(node, primitive=g.Concat(axis), operands=parts)
        spans.reads[read] = None
    signature = replace(
        graph.signature,
        symbols=tuple(spans.symbols),
        checks=(*graph.signature.checks, *spans.checks),
    )
    return replace(edited(graph, nodes, {}, [*spans.reads]), signature=signature)


class _Spans:
    """Layers that scatter to the same rows share their symbols, and so their kernels."""

    def __init__(self, graph: g.Graph) -> None:
        self._signature = graph.signature
        self.symbols, self.checks = list(graph.signature.symbols), list[Check]()
        self.reads: dict[g.Node, None] = {}
        self._known: dict[object, tuple[g.Node, Index, Index]] = {}

    def of(self, index: g.Node, extent: Index, source: int | None) -> tuple[g.Node, Index, Index]:
        """The node that reads the span, its start and its stop."""
        some = expr.less(0, expr.product(index.shape))
        while isinstance(index.primitive, g.Broadcast | g.Reshape | g.Transpose):
            index = index.operands[0]
        if (key := (index, extent, some)) in self._known:
            return self._known[key]
        bounded = _apply(Op.MAX, index, _filled(index, expr.constant(-LARGEST_SIZE)))
        place = _from_front(index, extent)
        ends = [(Op.MIN, place), (Op.MAX, place), (Op.MAX, _apply(Op.NEG, bounded))]
        least, most, below = self._symbol(), self._symbol(), self._symbol()
        read = reading(joined([_reduced(*end) for end in ends]), (least, most, below))
        named = source is not None and self._signature.sources[source]
        where = f"{named.kind} {named.name!r}: " if named else ""
        message = f"{where}the index \0 is out of range for an axis of size \1"
        for beyond, shown in ((most.index + 1, most.index), (below.index, -below.index)):
            inside = expr.less(beyond * some, extent + 1)
            self.checks.append(Check(inside, message, (shown, extent), False))
        self._known[key] = read, least.index * some, (most.index + 1) * some
        return self._known[key]

    def _symbol(self) -> Var:
        var = Var(f"n{len(self.symbols)}", None)
        self.symbols.append(Symbol(var, f"scatter#{len(self.symbols)}", 0, computed=True))
        return var


def _spans_all(index: g.Node, extent: Index) -> bool:
    ramp = ranges.ramp(index)
    return ramp is not None and extent is (expr.ONE if ramp[0] is None else index.shape[ramp[0]])


def _apply(op: Op, *operands: g.Node) -> g.Node:
    dtype, last = DType.BOOL if op is Op.LT else DType.INT64, operands[-1]
    return g.Node(g.Elementwise(op), operands, dtype, last.shape, last.source)


def _filled(like: g.Node, size: Index) -> g.Node:
    one = g.Node(g.Sizes((size,)), (), DType.INT64, (expr.ONE,) * len(like.shape), like.source)
    return replace(like, primitive=g.Broadcast(), operands=(one,))


def _from_front(index: g.Node, extent: Index) -> g.Node:
    negative = _apply(Op.LT, index, _filled(index, ZERO))
    return _apply(Op.SELECT, negative, _apply(Op.ADD, index, _filled(index, extent)), index)


def _reduced(combiner: Op, x: g.Node) -> g.Node:
    """As a vector of one element."""
    if x.shape:
        x = g.Node(g.Reduce(combiner, tuple(range(len(x.shape)))), (x,), x.dtype, (), x.source)
    return g.Node(g.Reshape(), (x,), x.dtype, (expr.ONE,), x.source)
