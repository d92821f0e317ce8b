"""Branches and loops, from functions that build their arms and bodies.

    (total,), () = loop(builder, n, lambda i, sums, rows: ([sums[0] + rows[0]], []), [zero], [x])

A function may use any tensor from outside, and may be called more than once.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.base.errors import ModelError, UnsupportedError
from tenfuse.expr import ZERO, Index, Shape
from tenfuse.frontends import known, views
from tenfuse.frontends.builder import Builder, Region, Tensor
from tenfuse.frontends.computed_sizes import read_sizes
from tenfuse.frontends.primitives import where
from tenfuse.frontends.recurrences import carry_last_writes
from tenfuse.ir import control
from tenfuse.ir import graph as g
from tenfuse.ir.signature import Check

Tensors = Sequence[Tensor]
# (iteration, carried values, rows taken) -> (next carried values, rows given)
Body = Callable[[Index, Tensors, Tensors], tuple[Tensors, Tensors]]


def branch(condition: Tensor, *arms: Callable[[], Tensors]) -> list[Tensor]:
    """An arm that contradicts the shapes at hand fails only the calls that take it."""
    builder = condition.builder
    condition = _condition(condition)
    test = None if (sizes := known.symbolic(condition)) is None else sizes.item()
    built: list[Region | ModelError] = []
    for arm in arms:
        try:
            built.append(builder.region([], arm))
        except ModelError as error:
            built.append(error)
    valid = next((x for x in built if isinstance(x, Region)), None)
    if valid is None:
        raise built[0]  # type: ignore[misc]
    regions = [x if isinstance(x, Region) else _failing(builder, valid, x) for x in built]
    first, second = (region.graph.results for region in regions)
    if [(x.dtype, len(x.shape)) for x in first] != [(x.dtype, len(x.shape)) for x in second]:
        raise UnsupportedError(builder.blame("the arms give results of different types or ranks"))
    inner = frozenset().union(*(region.symbols for region in regions))
    shapes, open_axes = [], []
    for position, (a, b) in enumerate(zip(first, second, strict=True)):
        shape = []
        for axis, (one, other) in enumerate(zip(a.shape, b.shape, strict=True)):
            is_outer = inner.isdisjoint(one.variables | other.variables)
            if is_outer and one is other:
                shape.append(one)
            elif is_outer and test is not None:
                shape.append(expr.select(test, one, other))
            else:
                open_axes.append(control.Axis(builder.computed_size(), position, axis))
                shape.append(open_axes[-1].symbol.index)
        shapes.append((a.dtype, tuple(shape)))
    operands = [condition] if test is None else []
    operands += [x for region in regions for x in region.captures]
    primitive = control.Branch(test, tuple(x.graph for x in regions), tuple(open_axes))
    return _results(builder, primitive, operands, shapes)


def loop(
    builder: Builder,
    count: Index,
    body: Body,
    initial: Tensors,
    taken: Tensors = (),
    *,
    taken_backwards: Sequence[bool] = (),
    given_backwards: Sequence[bool] = (),
    conditional: bool = False,
) -> tuple[list[Tensor], list[Tensor]]:
    """The last carried values, and the given rows stacked. Each of `taken` has `count` rows.

    A `conditional` loop also ends once its first carried value, a scalar, is false. If it gives
    rows it runs twice: first only as much as it takes to count them, then to fill them in. Where
    only the body can tell the shape of a row, one iteration runs beforehand to do so.
    """
    message = "a loop of {} steps cannot go over {} rows"
    taken = [views.conform(x, 0, count, message) for x in taken]
    iteration, varying, carried = builder.computed_size(), list[control.Axis](), len(initial)

    stops, streams = conditional, builder.streams

    def build(*parameters: Tensor) -> Tensors:
        nonlocal stops
        builder.streams = streams  # However often the body is built, it draws the same.
        with builder.iteration(iteration.index):
            following, rows = body(iteration.index, parameters[:carried], parameters[carried:])
        if [(x.dtype, x.rank) for x in following] != [(x.dtype, x.rank) for x in initial]:
            raise UnsupportedError(builder.blame("a carried value changes its type or its rank"))
        stops = conditional and not known.value(following[0])
        return [*following, *rows]

    while True:
        types = [(x.dtype, _with_symbols(x.shape, n, varying)) for n, x in enumerate(initial)]
        region = builder.region([*types, *((x.dtype, x.shape[1:]) for x in taken)], build)
        graph, changing = region.graph, {(x.position, x.axis) for x in varying}
        more = [
            (n, axis)
            for n in range(carried)
            for axis, dim in enumerate(graph.results[n].shape)
            if dim is not graph.signature.inputs[n].shape[axis] and (n, axis) not in changing
        ]
        if not more:
            break
        varying += [control.Axis(builder.computed_size(), *place) for place in more]

    rows, inner = (
        graph.results[carried:],
        {iteration, *region.symbols, *(x.symbol for x in varying)},
    )
    unsettled = [
        (n, axis)
        for n, row in enumerate(rows)
        for axis, dim in enumerate(row.shape)
        if not inner.isdisjoint(dim.variables)
    ]
    if unsettled:
        first = expr.minimum(count, 1)
        backwards = tuple(taken_backwards) or (False,) * len(taken)
        starts = [
            views.slice_axis(x, 0, (count - first) * back, first)
            for x, back in zip(taken, backwards, strict=True)
        ]
        probe, zeros = _measuring(body, unsettled), builder.sizes([0] * len(unsettled))
        builder.streams = streams
        last, _ = loop(builder, first, probe, [*initial, zeros], starts, conditional=conditional)
        builder.streams = streams
        return loop(
            builder,
            count,
            _conforming(body, dict(zip(unsettled, read_sizes(last[-1]), strict=True))),
            initial,
            taken,
            taken_backwards=taken_backwards,
            given_backwards=given_backwards,
            conditional=conditional,
        )
    if conditional and not stops and not known.value(initial[0]):
        count = known.count(where(initial[0], builder.sizes(count), 0), "the trip count")
    graph, lasts = carry_last_writes(graph, carried, len(taken), iteration, inner - {iteration})
    initial = [*initial, *(builder.constant(0, dtype) for dtype in lasts)]
    primitive = control.Loop(
        graph,
        count,
        iteration,
        stops,
        len(initial),
        tuple(taken_backwards) or (False,) * len(taken),
        tuple(given_backwards) or (False,) * len(rows),
        tuple(varying),
        (),
    )
    operands = [*initial, *taken, *region.captures]
    if stops and rows:
        count = _count_iterations(builder, primitive, operands)
        primitive = replace(primitive, count=count, conditional=False)
    primitive = _opened(builder, primitive)
    shapes = [
        (x.dtype, _with_symbols(x.shape, n, primitive.open_axes)) for n, x in enumerate(initial)
    ]
    # The body's checks do not hold if it never runs.
    shapes += [(x.dtype, (count, *(expr.maximum(dim, 0) for dim in x.shape))) for x in rows]
    results = _results(builder, primitive, operands, shapes)
    return results[:carried], results[len(initial) :]


def _measuring(body: Body, places: Sequence[tuple[int, int]]) -> Body:
    """In place of its rows, it gives these of their dims as a last carried value."""

    def measure(iteration: Index, carried: Tensors, taken: Tensors) -> tuple[Tensors, Tensors]:
        following, rows = body(iteration, carried[:-1], taken)
        return [*following, carried[-1].builder.sizes([rows[n].shape[a] for n, a in places])], []

    return measure


def _conforming(body: Body, sizes: Mapping[tuple[int, int], Index]) -> Body:
    def conform(iteration: Index, carried: Tensors, taken: Tensors) -> tuple[Tensors, Tensors]:
        following, rows = body(iteration, carried, taken)
        rows = list(rows)
        for (n, axis), size in sizes.items():
            message = "a scan output had a size of {} at first, and has one of {} later"
            rows[n] = views.conform(rows[n], axis, size, message)
        return following, rows

    return conform


def _count_iterations(builder: Builder, loop: control.Loop, operands: Tensors) -> Index:
    """By the same loop with one more carried value, and none of its rows."""
    body, at = loop.body, loop.carried
    reached = g.Node(g.Sizes((loop.iteration.index + 1,)), (), DType.INT64, (), None)
    earlier = g.Node(g.Input(at), (), DType.INT64, (), None)
    signature = replace(body.signature, outputs=body.signature.outputs[:at])
    without_rows = g.Graph(signature, (*body.nodes, earlier, reached), body.results[:at])
    counting = control.with_carried(without_rows, at, {earlier: reached})
    loop = _opened(builder, replace(loop, body=counting, carried=at + 1, given=()))
    counter = builder.add(loop, [*operands[:at], builder.sizes(0), *operands[at:]], DType.BOOL, ())
    return read_sizes(builder.add(g.Result(at), [counter], DType.INT64, ()))[0]


def _opened(builder: Builder, loop: control.Loop) -> control.Loop:
    axes = tuple(replace(x, symbol=builder.computed_size()) for x in loop.varying)
    return replace(loop, open_axes=axes)


def _condition(x: Tensor) -> Tensor:
    if x.dtype is not DType.BOOL:
        raise x.builder.error(f"the condition must be a bool, not {x.dtype.numpy}")
    return views.reshape(x, ())


def _failing(builder: Builder, like: Region, error: ModelError) -> Region:
    def zeros() -> Tensors:
        return [
            views.broadcast_to(
                builder.constant(0, x.dtype),
                [dim if like.symbols.isdisjoint(dim.variables) else ZERO for dim in x.shape],
            )
            for x in like.graph.results
        ]

    region = builder.region([], zeros)
    # The contradiction may lie in what was assumed.
    check = Check(ZERO, str(error), (), assumption=not builder.general)
    signature = replace(region.graph.signature, checks=(check,))
    return replace(region, graph=replace(region.graph, signature=signature))


def _with_symbols(shape: Shape, position: int, axes: Sequence[control.Axis]) -> Shape:
    symbols = {x.axis: x.symbol.index for x in axes if x.position == position}
    return tuple(symbols.get(axis, dim) for axis, dim in enumerate(shape))


def _results(
    builder: Builder, primitive: g.Control, operands: Tensors, types: Sequence[tuple[DType, Shape]]
) -> list[Tensor]:
    node = builder.add(primitive, operands, DType.BOOL, ())
    return [builder.add(g.Result(n), [node], *kind) for n, kind in enumerate(types)]
