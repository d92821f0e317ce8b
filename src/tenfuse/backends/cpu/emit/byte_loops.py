"""Go through long, dense rows of bytes in a plain loop. Our vectors would give each 32 bits.

    y[i] = max(a[i], b[i])   ->   a scalar loop over a multiple of 64 elements, then vectors

With a count that is a multiple of any vector, the C compiler fills the registers.
"""

from __future__ import annotations

from collections.abc import Callable

from tenfuse.backends.cpu.cycles import is_instruction
from tenfuse.backends.cpu.emit.borders import Tests
from tenfuse.backends.cpu.emit.frame import Binding, Column, Frame, when
from tenfuse.backends.cpu.emit.point import Point
from tenfuse.backends.cpu.emit.spans import Span
from tenfuse.backends.cpu.vector_nest import VectorNest
from tenfuse.base.dtypes import DType
from tenfuse.expr import ONE, ZERO, Index, Var, less, product, substitute, walk
from tenfuse.expr.node import Node
from tenfuse.expr.operators import identity
from tenfuse.expr.value import Apply, FromIndex, Load, Value, call, const, where
from tenfuse.ir.loops import Assign, Body, For, Let, Local
from tenfuse.ir.stages import Reduce

_RUN = 64

# The usual vectors, over a part of the lane axis or else all that the tile has of it.
Sweep = Callable[[Span | None], Body]


def map_bytes(frame: Frame, nest: VectorNest, at: Binding, sweep: Sweep) -> Body:
    if not _is_all_bytes(frame, nest, ()):
        return sweep(None)
    var, point, rest = _run(frame, nest, at, ())
    return For(var, point.stores(nest.epilogue), independent=True), *sweep(rest)


def reduce_bytes(
    frame: Frame, nest: VectorNest, at: Binding, sweep: Sweep, partial: Local, holding: Tests
) -> Body:
    """Into the vector `partial`, if the tests `holding` pass for the whole row."""
    if partial.dtype is DType.BOOL or not _is_all_bytes(frame, nest, holding):
        return sweep(None)
    assert nest.lane and nest.anchor and isinstance(nest.anchor.kind, Reduce)
    combiner, span = nest.anchor.kind.combiner, frame.span(nest.lane)
    var, point, rest = _run(frame, nest, at, holding)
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


def _run(frame: Frame, nest: VectorNest, at: Binding, holding: Tests) -> tuple[Var, Point, Span]:
    """The plain loop's variable and point, and what it leaves."""
    assert nest.lane
    span = frame.span(nest.lane)
    done = span.length // _RUN * _RUN
    var = Var(frame.name(nest.lane), done)
    point = Point(frame, nest, at, Column({nest.lane: span.start + var.index}), holding=holding)
    return var, point, Span(span.start + done, span.length - done, span.total)


def _is_all_bytes(frame: Frame, nest: VectorNest, holding: Tests) -> bool:
    lane, plan = nest.lane, frame.plan
    if not lane or nest.unrolled or min(plan.lengths[lane], plan.capacity(lane) or _RUN) < _RUN:
        return False

    def is_known(test: Index) -> bool:
        return set(holding) >= set(test.atoms)

    def suits(node: Node) -> bool:
        if isinstance(node, Load) and plan.is_parameter(node):
            dense = is_known(node.guard) and node.index[0].stride(lane) in (ZERO, ONE)
            return node.dtype.bytes == 1 and dense and len(node.loads) == 1
        if isinstance(node, Load):
            return any(node is task.own for task in nest.tasks)
        if isinstance(node, FromIndex):
            return node.dtype is DType.BOOL and is_known(node.index)
        if isinstance(node, Apply) and not is_instruction(node.op):
            return False
        return not isinstance(node, Value) or node.dtype.bytes == 1

    places = [task.place for task in nest.tasks if task.place]
    kept = any(task.name in plan.layouts for task in nest.tasks)
    return not kept and all(map(suits, walk(*places, *(task.body for task in nest.tasks))))
