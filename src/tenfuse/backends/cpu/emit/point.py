"""A nest's expressions at one point of its loops, with every read at a flat address.

t1[a0, a1] at a0 = 3, a1 = 16*i + lane   ->   t1[192 + 16*i + lane], under the lanes' guard
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tenfuse.backends.cpu.emit.frame import Binding, Column, Frame
from tenfuse.backends.cpu.emit.strength import may_flush, reduce_strength
from tenfuse.backends.cpu.packing import packing_for
from tenfuse.backends.cpu.vector_nest import VectorNest
from tenfuse.expr import ONE, ZERO, Op, Var
from tenfuse.expr.index import Atom, Positive, positive
from tenfuse.expr.node import Node
from tenfuse.expr.operators import identity
from tenfuse.expr.value import Apply, Load, Value, call, const, load
from tenfuse.ir.loops import Body, Intrinsic, Let, Prefetch, Statement, Store
from tenfuse.ir.stages import Reduce, Scan, flatten
from tenfuse.kernel.region import Task


class Point:
    """`result` is the value of the nest's anchor here, and `holding` are tests known to pass."""

    def __init__(
        self,
        frame: Frame,
        nest: VectorNest,
        at: Binding,
        column: Column,
        result: Value | None = None,
        holding: Sequence[Atom] = (),
    ) -> None:
        self.frame, self.nest, self.live = frame, nest, column.live
        self._done: dict[Node, Any] = {**at, **column.at}  # type: ignore[dict-item]
        self._registers = {task.name: task for task in nest.tasks if task is not nest.anchor}
        self._done |= dict.fromkeys(holding, ONE)
        opposites = (positive(1 - x.operand) for x in holding if isinstance(x, Positive))
        self._done |= {atom: ZERO for x in opposites for atom in x.atoms if atom.index is x}
        if nest.anchor and result:
            self._done[nest.anchor.own] = result

    def value(self, node: Node) -> Any:
        if node not in self._done:
            if isinstance(node, Load):
                task = self._registers.get(node.buffer)
                result: Node = self.computed(task) if task else self.memory(node)
            else:
                children = tuple(map(self.value, node.children))
                result = node if children == node.children else node.rebuild(*children)
            self._done[node] = result
        return self._done[node]

    def computed(self, task: Task) -> Value:
        if task is self.nest.anchor:
            return self._done[task.own]  # type: ignore[no-any-return]
        value: Value = self.value(reduce_strength(task, self.frame.plan))
        if isinstance(value, Apply) and may_flush(task, self.frame.plan):
            if self.frame.lane in value.variables:
                return Intrinsic(value.dtype, "normal_exp_f32v", value.operands)
            is_tiny = call(Op.LT, value, const(2.0**-126, value.dtype))
            return call(Op.SELECT, is_tiny, const(0, value.dtype), value)
        return value

    def memory(self, node: Load) -> Value:
        frame, guard = self.frame, self.value(node.guard)
        index = tuple(map(self.value, node.index))
        if view := frame.plan.region.weights.get(node.buffer):
            packing = packing_for(view, self.nest, frame.lanes)
            name = frame.packings.setdefault(packing, f"w{len(frame.packings)}")
            address = packing.address(
                dict(zip((i.variable for i in node.index), index, strict=True))
            )
            return Load(packing.element, name, (address,), ONE)
        name, padded = node.buffer, False
        if layout := frame.plan.layouts.get(node.buffer):
            place = dict(zip(layout.axes, index, strict=True))
            # A block of depth has a span too, but scratch holds the whole of that axis.
            starts = {axis: frame.span(axis).start for axis in frame.plan.cuts}
            offsets = tuple(place[axis] - starts.get(axis, 0) for axis in layout.stored)
            index = (flatten(offsets, tuple(layout.shape(frame.capacity, frame.lanes))),)
            name += frame.suffix
            # Whole vectors fit in a padded row, and what the dead lanes hold does no harm.
            padded = (
                layout.padded
                and layout.stored[-1] is self.nest.lane
                and self._is_plain(node, layout.axes)
            )
            padded = padded and index[0].stride(frame.lane) is ONE
        if not padded and frame.lane in index[0].variables | guard.variables:
            guard *= self.live
        return load(node.dtype, name, index, guard)

    def stores(self, tasks: Sequence[Task]) -> Body:
        """Every value is computed before any is stored, so a result may overwrite an operand."""
        lets: list[Statement] = []
        stores: list[Statement] = []
        for task in tasks:
            places = [task.own] if task.name in self.frame.plan.layouts else []
            if places := [*places, *filter(None, [task.place])]:
                value = self.computed(task)
                local = self.frame.local(task.name, value.dtype, self.frame.lane in value.variables)
                lets.append(Let(local, value))
                for place in places:
                    bypass = place is task.place and self.frame.plan.bypasses_cache(
                        self.nest, place
                    )
                    if isinstance(found := self.memory(place), Load):
                        stores.append(Store(found, local, bypass))
        return (*lets, *stores)

    def prefetches(self) -> list[Prefetch]:
        return [
            Prefetch(Load(x.dtype, x.buffer, (self.value(x.index[0]),), ONE))
            for x in self.frame.ahead
        ]

    def initial(self) -> Value:
        anchor = self.nest.anchor
        assert anchor and isinstance(anchor.kind, Reduce | Scan)
        if anchor.initial:
            return self.value(anchor.initial)  # type: ignore[no-any-return]
        return const(identity(anchor.kind.combiner, anchor.body.dtype), anchor.body.dtype)

    def term(self) -> Value:
        assert self.nest.anchor
        return self.value(self.nest.anchor.body)  # type: ignore[no-any-return]

    @staticmethod
    def _is_plain(node: Load, axes: tuple[Var, ...]) -> bool:
        return all(index.variable is axis for index, axis in zip(node.index, axes, strict=True))


def stores_last(body: Iterable[Statement]) -> Body:
    """For statements of independent points. A store would keep the work on either side apart."""
    return tuple(sorted(body, key=lambda statement: isinstance(statement, Store)))
