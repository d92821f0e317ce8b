"""Carry the element that a loop's step has written, where the next step reads it back.

    x[i] = f(x[i - 1])   ->   last = f(x[-1] if i == 0 else last);  x[i] = last

A load waits for such a store longer than a few operations take.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence, Set
from dataclasses import replace
from functools import partial

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.expr import ZERO, Index, Op, Var, substitute
from tenfuse.ir import graph as g
from tenfuse.ir.control import with_carried
from tenfuse.ir.rewriting import op_of

_ARITHMETIC = {Op.ADD: operator.add, Op.SUB: operator.sub, Op.MUL: operator.mul}


def carry_last_writes(
    body: g.Graph, carried: int, taken: int, iteration: Var, changing: Set[Var]
) -> tuple[g.Graph, list[DType]]:
    """The body with scalars of these types after its carried values. They may start as anything.

    `changing` are the other sizes that may differ from step to step.
    """
    place_of = partial(_place, carried + taken, changing)
    reads: dict[g.Node, g.Node] = {}  # with the value that was written there
    for position, write in enumerate(body.results[:carried]):
        if write.primitive != g.Scatter(None) or write.operands[0].primitive != g.Input(position):
            continue
        data, value, *indices = write.operands
        if value.shape or not (place := place_of(indices)):
            continue
        before = [substitute(x, {iteration: iteration.index - 1}) for x in place]
        for node in body.nodes:
            is_read = isinstance(node.primitive, g.Gather) and node.operands[0] is data
            if is_read and place_of(node.operands[1:]) == before:
                reads[node] = value
    values = list(dict.fromkeys(reads.values()))
    if not values:
        return body, []
    lasts = {x: g.Node(g.Input(n), (), x.dtype, (), None) for n, x in enumerate(values, carried)}
    nodes, new = list(lasts.values()), dict[g.Node, g.Node]()

    def add(node: g.Node) -> g.Node:
        nodes.append(node)
        return node

    def size(index: Index) -> g.Node:
        return add(g.Node(g.Sizes((index,)), (), DType.INT64, (), None))

    def at_start(index: g.Node) -> g.Node:
        if isinstance(index.primitive, g.Sizes):
            return size(substitute(index.primitive.values[0], {iteration: ZERO}))
        if not index.operands:
            return new[index]
        return add(replace(index, operands=tuple(map(at_start, index.operands))))

    for node in body.nodes:
        primitive, operands = node.primitive, tuple(new[x] for x in node.operands)
        if node in reads:
            start = add(replace(node, operands=(operands[0], *map(at_start, node.operands[1:]))))
            bounds = size(iteration.index), size(ZERO)
            is_first = add(g.Node(g.Elementwise(Op.EQ), bounds, DType.BOOL, (), node.source))
            primitive, operands = g.Elementwise(Op.SELECT), (is_first, start, lasts[reads[node]])
        new[node] = add(replace(node, primitive=primitive, operands=operands))
    graph = g.Graph(body.signature, tuple(nodes), tuple(new[x] for x in body.results))
    following = {last: new[value] for value, last in lasts.items()}
    return with_carried(graph, carried, following), [x.dtype for x in values]


def _place(captures: int, changing: Set[Var], indices: Sequence[g.Node]) -> list[Index] | None:
    found = [size for x in indices if (size := _size(x, captures)) is not None]
    is_known = len(found) == len(indices) and all(changing.isdisjoint(x.variables) for x in found)
    return found if is_known else None


def _size(node: g.Node, captures: int, depth: int = 6) -> Index | None:
    """Of a scalar that is a short formula of sizes and of the inputs from `captures` on."""
    if node.shape or node.dtype is not DType.INT64 or not depth:
        return None
    match node.primitive:
        case g.Sizes((size,)):
            return size
        case g.Input(position) if position >= captures:
            return expr.size(f"input{position}")
        case g.Constant(array):
            return expr.constant(int(array))
    if (op := op_of(node)) not in _ARITHMETIC:
        return None
    a, b = (_size(x, captures, depth - 1) for x in node.operands)
    return None if a is None or b is None else expr.as_index(_ARITHMETIC[op](a, b))
