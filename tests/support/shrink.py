"""Make a failing case smaller, one edit at a time, for as long as it fails in the same way."""

from dataclasses import fields, replace

import numpy as np
from support.reference import node_values

from tenfuse import expr
from tenfuse.base.errors import InputError
from tenfuse.ir import graph as g
from tenfuse.ir.control import ReadSizes
from tenfuse.ir.evaluate import evaluate
from tenfuse.ir.signature import Port

_PLAINEST = {
    "memory": "none",
    "fusion": "none",
    "threads": 1,
    "max_ops": None,
    "scratch_limit": None,
}
_LEAVES = g.Input | g.Constant | g.Sizes | g.Iota | g.Control


def shrink(case, fails):
    """A case of which `fails` holds, and of no single edit of which it does."""
    edits = (_one_call, _plainer, _one_output, _earlier_output, _cut, _bypassed, _fixed, _halved)
    before = None
    while case is not before:
        before = case
        for edit in edits:
            while smaller := next((x for x in edit(case) if _is_valid(x) and fails(x)), None):
                case = smaller
    return case


def _is_valid(case):
    try:
        for feeds in case.calls:
            evaluate(case.graph, feeds)
    except (InputError, LookupError):  # The edit may have cut off what defines a size.
        return False
    return True


def _one_call(case):
    if len(case.calls) > 1:
        yield from (replace(case, calls=[feeds]) for feeds in case.calls)


def _plainer(case):
    for name, value in _PLAINEST.items():
        if getattr(case.options, name) != value:
            yield replace(case, options=replace(case.options, **{name: value}))


def _one_output(case):
    results = case.graph.results
    if len(results) > 1:
        yield from (_rebuilt(case, results=[result]) for result in results)
    if len(results) > 2:
        yield from (
            _rebuilt(case, results=results[:n] + results[n + 1 :]) for n in range(len(results))
        )


def _earlier_output(case):
    computed = [node for node in case.graph.nodes if not isinstance(node.primitive, _LEAVES)]
    for node in _far_to_near(computed[:-1][::-1]):
        yield _rebuilt(case, results=[node])


def _cut(case):
    """A node becomes an input that has its values."""
    graph = case.graph
    values = [node_values(graph, feeds)[1] for feeds in case.calls]
    free = {symbol.var for symbol in graph.signature.symbols if not symbol.computed}
    cuttable = [
        node
        for node in graph.nodes
        if not isinstance(node.primitive, _LEAVES | g.Result)
        and node not in graph.results
        and all(dim.value is not None or dim.variable in free for dim in node.shape)
    ]
    for node in reversed(cuttable):
        name, inputs = f"cut{graph.nodes.index(node)}", graph.signature.inputs
        while name in case.calls[0]:
            name += "_"
        signature = replace(graph.signature, inputs=(*inputs, Port(name, node.dtype, node.shape)))
        calls = [
            {**feeds, name: np.array(known[node], order="C")}
            for feeds, known in zip(case.calls, values, strict=True)
        ]
        fed = replace(case, graph=replace(graph, signature=signature), calls=calls)
        yield _rebuilt(
            fed, swaps={node: g.Node(g.Input(len(inputs)), (), node.dtype, node.shape, None)}
        )


def _bypassed(case):
    for node in reversed(case.graph.nodes):
        for operand in dict.fromkeys(node.operands):
            has_values = not any(isinstance(x.primitive, g.Control) for x in (node, operand))
            if has_values and (operand.dtype, operand.shape) == (node.dtype, node.shape):
                yield _rebuilt(case, swaps={node: operand})


def _fixed(case):
    """A free size becomes a number."""
    if len(case.calls) == 1 and not any(
        isinstance(x.primitive, g.Control) for x in case.graph.nodes
    ):
        for var, size in _sizes(case).items():
            yield _rebuilt(case, sizes={var: expr.constant(size)})


def _halved(case):
    """A free size gets smaller in the call."""
    if len(case.calls) == 1:
        for var in (var for var, size in _sizes(case).items() if size > 2):
            feeds = {}
            for port in case.graph.signature.inputs:
                array = case.calls[0][port.name]
                pairs = zip(port.shape, array.shape, strict=True)
                kept = (
                    slice((size + 1) // 2 if dim.variable is var else size) for dim, size in pairs
                )
                feeds[port.name] = array[(*kept, ...)].copy()
            yield replace(case, calls=[feeds])


def _sizes(case):
    signature = case.graph.signature
    sizes = signature.bind({name: array.shape for name, array in case.calls[0].items()})
    return {x.var: sizes[x.var] for x in signature.symbols if not x.computed}


def _far_to_near(items):
    """Those at distances that halve, so that a long graph shrinks in few steps."""
    distances = [len(items) >> shift for shift in range(len(items).bit_length())]
    return [items[n - 1] for n in dict.fromkeys([*distances, *range(min(len(items), 4), 0, -1)])]


def _rebuilt(case, *, results=None, swaps=None, sizes=None):
    """With these changes, and without the nodes and inputs that nothing needs any more."""
    graph, swaps, sizes = case.graph, swaps or {}, sizes or {}

    def sized(part):
        if isinstance(part, tuple):
            return tuple(map(sized, part))
        return expr.substitute(part, sizes) if isinstance(part, expr.Index) else part

    def sized_fields(record):
        return replace(record, **{f.name: sized(getattr(record, f.name)) for f in fields(record)})

    signature = graph.signature
    results = results or graph.results
    live = {*results, *(node for node in graph.nodes if isinstance(node.primitive, ReadSizes))}
    for node in reversed(graph.nodes):
        if node in live:
            live.update([swaps[node]] if node in swaps else node.operands)
    read = {node.primitive.position for node in live if isinstance(node.primitive, g.Input)}
    ports = [sized_fields(port) for port in signature.inputs]
    for position in set(range(len(ports))) - read:
        bound = {dim for other in read for dim in ports[other].shape}
        if any(dim.value is None and dim not in bound for dim in ports[position].shape):
            read.add(position)  # It alone tells a free size.
    positions = sorted(read)

    new = {}
    for old in (node for node in graph.nodes if node in live):
        node = swaps.get(old, old)
        if node not in new:
            primitive = sized_fields(node.primitive)
            if isinstance(primitive, g.Input):
                primitive = g.Input(positions.index(primitive.position))
            operands = tuple(new[operand] for operand in node.operands)
            new[node] = g.Node(primitive, operands, node.dtype, sized(node.shape), node.source)
        new[old] = new[node]
    results = tuple(new[node] for node in results)
    checks = map(sized_fields, signature.checks)
    signature = replace(
        signature,
        inputs=tuple(ports[position] for position in positions),
        outputs=tuple(Port(f"y{n}", node.dtype, node.shape) for n, node in enumerate(results)),
        symbols=tuple(symbol for symbol in signature.symbols if symbol.var not in sizes),
        checks=tuple(check for check in checks if check.test is not expr.ONE),
    )
    nodes = g.needed(tuple(dict.fromkeys(new.values())), results)
    calls = [{port.name: feeds[port.name] for port in signature.inputs} for feeds in case.calls]
    return replace(case, graph=g.Graph(signature, nodes, results), calls=calls)
