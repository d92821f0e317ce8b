"""Go through long, dense rows of bytes in a plain loop. Our vectors would give each 32 bits.

    y[i] = max(a[i], b[i])   ->   a scalar loop over a multiple of 64 elements, then vectors

With a count that is a multiple of any vector, the C compiler fills the registers.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache

from tenfuse.backends.cpu.cycles import is_instruction
from tenfuse.backends.cpu.emit.borders import Tests
from tenfuse.backends.cpu.emit.frame import Binding, Column, Frame, when
from tenfuse.backends.cpu.emit.point import Point
from tenfuse.backends.cpu.emit.spans import Span
from tenfuse.backends.cpu.vector_nest import VectorNest
from tenfuse.base.dtypes import DType
from tenfuse.expr import ONE, ZERO, Var, constant, less, product, rewrite, substitute
from tenfuse.expr.node import Node
from tenfuse.expr.operators import identity
from tenfuse.expr.value import Apply, FromIndex, Load, Value, call, const, where
from tenfuse.ir.loops import Assign, Body, For, Let, Local, Pointer, Statement
from tenfuse.ir.stages import Reduce

_RUN = 64

# The usual vectors, over a part of the lane axis or else all that the tile has of it.
Sweep = Callable[[Span | None], Body]


def map_bytes(frame: Frame, nest: VectorNest, at: Binding, sweep: Sweep) -> Body:
    if not _is_all_bytes(frame, nest, ()):
        return sweep(None)
    assert nest.lane
    span, before = frame.span(nest.lane), list[Statement]()
    run, within = (
        Var(frame.name("run"), span.length // _RUN),
        Var(frame.name("byte"), constant(_RUN)),
    )
    position, most = run.index * _RUN + within.index, frame.capacity(nest.lane).value or 0

    def without_branches(node: Node) -> Value | None:
        """A row that is gathered or padding is found beforehand, and so is a test."""
        if isinstance(node, FromIndex):
            before.append(Let(test := frame.local("test", node.dtype, False), node))
            return test
        if not isinstance(node, Load) or within not in node.variables or _is_plain(node, ()):
            return None
        start = substitute(node, {run: ZERO, within: ZERO})
        before.append(Pointer(row := frame.name("row"), start, most, node.dtype))
        return Load(node.dtype, row, (position,), ONE)

    point = Point(frame, nest, at, Column({nest.lane: span.start + position}))
    body = tuple(
        replace(x, value=rewrite(x.value, without_branches)) if isinstance(x, Let) else x
        for x in point.stores(nest.epilogue)
    )
    return *before, For(run, (For(within, body, independent=True),)), *sweep(_rest(span))


def reduce_bytes(
    frame: Frame, nest: VectorNest, at: Binding, sweep: Sweep, partial: Local, holding: Tests
) -> Body:
    """Into the vector `partial`, if the tests `holding` pass for the whole row."""
    if partial.dtype is DType.BOOL or not _is_all_bytes(frame, nest, holding):
        return sweep(None)
    assert nest.lane and nest.anchor and isinstance(nest.anchor.kind, Reduce)
    combiner, span = nest.anchor.kind.combiner, frame.span(nest.lane)
    var, rest = Var(frame.name(nest.lane), span.length // _RUN * _RUN), _rest(span)
    point = Point(frame, nest, at, Column({nest.lane: span.start + var.index}), holding=holding)
    total = frame.local("bytes", partial.dtype, False)
    empty = const(identity(combiner, total.dtype), total.dtype)
    step = Assign(total, call(combiner, total, point.term())), *point.stores(nest.prologue)
    merge = Assign(partial, call(combiner, where(less(frame.lane.index, 1), total, empty), partial))
    ends = [{**at, nest.lane: span.start + x} for x in (ZERO, span.length - 1)]
    return when(
        product(substitute(test.index, x) for test in holding for x in ends),
        lambda: (Let(total, empty), For(var, step, independent=True), merge, *sweep(rest)),
        lambda: sweep(None),
    )


def _rest(span: Span) -> Span:
    """What the plain loop leaves."""
    done = span.length // _RUN * _RUN
    return Span(span.start + done, span.length - done, span.total)


def _is_all_bytes(frame: Frame, nest: VectorNest, holding: Tests) -> bool:
    lane, plan = nest.lane, frame.plan
    if not lane or nest.unrolled or min(plan.lengths[lane], plan.capacity(lane) or _RUN) < _RUN:
        return False

    def is_row(node: Load) -> bool:
        is_bounded = nest.anchor is None and frame.capacity(lane).value is not None
        return is_bounded and lane not in node.guard.variables and node.index[0].stride(lane) is ONE

    @cache
    def suits(node: Node) -> bool:
        if isinstance(node, Load) and plan.is_parameter(node):
            dense = node.index[0].stride(lane) in (ZERO, ONE)
            return node.dtype.bytes == 1 and (dense if _is_plain(node, holding) else is_row(node))
        if isinstance(node, Load):
            return any(node is task.own for task in nest.tasks)
        if isinstance(node, FromIndex):
            varying = {x for x in node.index.atoms if lane in x.variables or x.reads_data}
            return node.dtype is DType.BOOL and varying <= set(holding)
        if isinstance(node, Apply) and not is_instruction(node.op):
            return False
        return isinstance(node, Value) and node.dtype.bytes == 1 and all(map(suits, node.children))

    places = [task.place for task in nest.tasks if task.place]
    kept = any(task.name in plan.layouts for task in nest.tasks)
    return not kept and all(map(suits, (*places, *(task.body for task in nest.tasks))))


def _is_plain(read: Load, holding: Tests) -> bool:
    return len(read.loads) == 1 and set(holding) >= set(read.guard.atoms)
