"""What all the loops of a GPU kernel share: where the tile lies, and a nest's values at a point.

    exp(x[i, j]) at point 70 of a 2 x 64 tile   ->   exp(x[i0 + 1, j0 + 6] if i0 + 1 < rows)

A point outside the tile or the tensor is masked: its loads give zero and its stores do nothing.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from typing import Any

from tenfuse.backends.gpu.plan import Plan, Teams
from tenfuse.base.records import record
from tenfuse.expr import ONE, ZERO, Index, Op, Var, constant, less, product
from tenfuse.expr.node import Node
from tenfuse.expr.operators import identity
from tenfuse.expr.value import Const, Load, Value, call, const, load
from tenfuse.ir.loops import Body, For, Let, Local, Statement, Store
from tenfuse.ir.stages import Reduce, Scan, extent, flatten, unflatten
from tenfuse.kernel.nests import Nest
from tenfuse.kernel.region import Task
from tenfuse.kernel.weights import Packing


@record
class Place:
    """Values for some axes. Unless `live`, they lie outside the tile or the tensor."""

    at: Mapping[Var, Index] = field(default_factory=dict)
    live: Index = ONE

    def __or__(self, other: Place) -> Place:
        return Place({**self.at, **other.at}, self.live * other.live)


class Frame:
    def __init__(self, plan: Plan, thread: Var) -> None:
        self.plan, self.thread = plan, thread.index
        self.starts: dict[Var, Index] = {}
        self.packings: dict[Packing, str] = {}
        self._numbers = itertools.count()

    def length(self, axis: Var) -> Index:
        """Of the tile, which may reach past the end of the tensor."""
        return constant(self.plan.cuts[axis]) if axis in self.plan.cuts else extent(axis)

    def points(self, axes: Sequence[Var]) -> Index:
        return product(map(self.length, axes))

    def place(self, axes: Sequence[Var], position: Index) -> Place:
        """The tile's point with that number, counting row-major over `axes`."""
        offsets = unflatten(position, tuple(map(self.length, axes)))
        at = {x: self.starts.get(x, ZERO) + n for x, n in zip(axes, offsets, strict=True)}
        ragged = (x for x in axes if x in self.plan.cuts and extent(x) % self.length(x) is not ZERO)
        inside = product(_less(at[axis], extent(axis)) for axis in ragged)
        return Place(at, _less(position, self.points(axes)) * inside)

    def name(self, stem: object) -> str:
        return f"{stem}_{next(self._numbers)}"

    def let(self, stem: str, value: Value, body: list[Statement]) -> Local:
        """A new local, whose declaration is added to `body`."""
        local = Local(value.dtype, self.name(stem), None)
        body.append(Let(local, value))
        return local

    def loop(self, stem: str, count: Index, body: Callable[[Index], Body]) -> Body:
        if count is ONE:
            return body(ZERO)
        step = Var(self.name(stem), count)
        return () if count is ZERO else (For(step, body(step.index)),)


class Point:
    """A nest's expressions at one place. Nothing is read or written where that is not live.

    `result` is the value of the nest's anchor here, once that is known.
    """

    def __init__(self, frame: Frame, nest: Nest, place: Place, result: Value | None = None) -> None:
        self.frame, self.nest, self.live = frame, nest, place.live
        self._maps = {task.name: task.body for task in nest.tasks if task is not nest.anchor}
        self._known: dict[Node, Any] = dict(place.at.items())
        if nest.anchor and result:
            self._known[nest.anchor.own] = result

    def value(self, node: Node) -> Any:
        if node in self._known:
            return self._known[node]
        if isinstance(node, Load):
            inside = self._maps.get(node.buffer)
            found = self.value(inside) if inside else self.memory(node)
        else:
            children = tuple(map(self.value, node.children))
            found = node if children == node.children else node.rebuild(*children)
        return self._known.setdefault(node, found)

    def memory(self, node: Load) -> Value:
        frame, draft = self.frame, self.frame.plan.draft
        name, index = node.buffer, tuple(map(self.value, node.index))
        if name in draft.region.weights:
            packing = self._packing(name)
            name = frame.packings.setdefault(packing, f"w{len(frame.packings)}")
            ordered = tuple(self._known[axis] for axis in packing.axes)
            index = (flatten(ordered, tuple(map(constant, packing.lengths))),)
        elif layout := draft.layouts.get(name):
            pairs = zip(layout.axes, index, strict=True)
            offsets = tuple(position - frame.starts.get(axis, ZERO) for axis, position in pairs)
            index = (flatten(offsets, tuple(layout.shape(frame.length))),)
        return load(node.dtype, name, index, self.value(node.guard) * self.live)

    def stores(self, tasks: Sequence[Task], lets: list[Statement]) -> list[Statement]:
        """The values are added to `lets`, which go first, so a result may overwrite an operand."""
        stores: list[Statement] = []
        for task in tasks:
            kept = task.own if task.name in self.frame.plan.draft.layouts else None
            places = [self.memory(place) for place in (kept, task.place) if place]
            if places := [place for place in places if isinstance(place, Load)]:
                local = self.frame.let(task.name, self.value(task.own), lets)
                stores += [Store(place, local) for place in places if isinstance(place, Load)]
        return stores

    def _packing(self, weight: str) -> Packing:
        """The axis along which threads lie side by side comes last."""
        plan, view = self.frame.plan, self.frame.plan.draft.region.weights[weight]
        way, sharing = plan.draft.orientations[self.nest], plan.sharing[self.nest]
        if isinstance(sharing, Teams):
            order = way.inner + way.outer if sharing.interleaved else way.outer + way.inner
        else:
            order = (*way.batch, *way.inner, *(axis for side in way.sides for axis in side.axes))
        axes = tuple(axis for axis in order if axis in view.axes)
        runs, last = tuple(view.axes[axis] for axis in axes), extent(axes[-1]).value or 1
        return Packing(view.stage, view.dtype, view.offset, axes, runs, len(axes) - 1, last)


def _less(a: Index, b: Index) -> Index:
    """4*i + 1 < 8*n is 4*i < 8*n, so the lanes of a vector get one and the same test."""
    factors = dict((b - a).terms)
    rest = factors.pop((), 0)
    return less(a, b + -rest % (math.gcd(*factors.values()) or 1))


def combiner_of(anchor: Task) -> tuple[Op, Const]:
    """How the reduction or scan combines two values, and what it makes of none."""
    assert isinstance(anchor.kind, Reduce | Scan)
    combiner, dtype = anchor.kind.combiner, anchor.body.dtype
    return combiner, const(identity(combiner, dtype), dtype)


def finish(frame: Frame, nest: Nest, totals: Sequence[tuple[Place, Value]]) -> Body:
    """A reduction's epilogue and stores, given what it has gathered for each place."""
    assert nest.anchor
    lets: list[Statement] = []
    stores = []
    for place, total in totals:
        if nest.anchor.initial:
            initial = Point(frame, nest, place).value(nest.anchor.initial)
            total = call(combiner_of(nest.anchor)[0], initial, total)
        stores += Point(frame, nest, place, total).stores([nest.anchor, *nest.epilogue], lets)
    return (*lets, *stores)
