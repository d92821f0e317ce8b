"""A group of stages over common loop variables, with no trace of where in the program it lies.

    t0[a0, a1] = exp(p0[8*a0 + a1]);  t1[a0] = sum over a1 of t0[a0, a1], stored at p1[a0]

Tasks are named `t`, parameters `p` and weights `w`, by position. A parameter is read at a flat
address. A task's tensor and a weight have one index for each axis, as their layout is still open.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tenfuse.base.dtypes import DType
from tenfuse.base.records import cached_property, record, replace
from tenfuse.expr import ONE, ZERO, Index, Var, as_index, product, total
from tenfuse.expr.node import Node
from tenfuse.expr.value import InRange, Load, Value, load
from tenfuse.ir.stages import (
    Kind,
    Map,
    Reduce,
    Scan,
    Scatter,
    Sort,
    extent,
    factors_of,
    indices,
    unflatten,
)
from tenfuse.kernel.match_axes import Axis, Chain, Matching

# An axis as (extent, stride) pairs, outermost first.
Runs = tuple[tuple[int, int], ...]


@record(eq=False)
class Task:
    """A stage. It is written to `place` if it has one. A reduction starts from `initial`.

    A scatter is two tasks, of which the second has its updates as body and runs over `inner`.
    A sort's last axis is its `inner` one. A product has the back end's `microkernels`.
    """

    name: str
    axes: tuple[Var, ...]
    kind: Kind
    body: Value
    place: Load | None = None
    inner: tuple[Var, ...] = ()
    initial: Value | None = None
    microkernels: tuple[Any, ...] = ()

    @property
    def own(self) -> Load:
        """A read of the task's tensor at the point where it is computed."""
        return Load(self.body.dtype, self.name, indices(self.axes), ONE)

    @cached_property
    def loads(self) -> tuple[Load, ...]:
        parts = self.initial.loads if self.initial else ()
        return self.body.loads + parts + (self.place.loads[:-1] if self.place else ())

    @property
    def factors(self) -> tuple[Value, ...]:
        return factors_of(self.kind, self.body)


@record
class WeightView:
    """Where a weight lies in its constant."""

    stage: int
    dtype: DType
    offset: int
    axes: Mapping[Var, Runs]
    quantized: bool

    def element(self, at: Mapping[Var, Index]) -> Index:
        """Its position in the constant."""
        position = as_index(self.offset)
        for axis, runs in self.axes.items():
            parts = unflatten(at[axis], tuple(as_index(length) for length, _ in runs))
            position += total(part * stride for part, (_, stride) in zip(parts, runs, strict=True))
        return position


@record(eq=False)
class Region:
    """`shared` axes can be tiled. `whole` ones cannot even be taken block by block."""

    tasks: tuple[Task, ...]
    shared: tuple[Var, ...]
    whole: frozenset[Var]
    weights: Mapping[str, WeightView]
    constants: frozenset[str]

    def lengths_at(self, sizes: Mapping[Var, int]) -> dict[Var, int]:
        axes = {axis for task in self.tasks for axis in (*task.axes, *task.inner)}
        return {axis: max(1, extent(axis).evaluate(sizes)) for axis in axes}


def build_region(
    matching: Matching, parameters: Sequence[str], constants: frozenset[str]
) -> Region:
    """`parameters` are the program's buffers that the group touches, `constants` among them."""
    chains = matching.chains()
    loops = {
        axis: (Var(f"a{number}", product(x.extent for x in chain.axes)), chain)
        for number, chain in enumerate(chains)
        for axis in chain.axes
    }
    names = {buffer: f"p{number}" for number, buffer in enumerate(parameters)}
    tasks: list[Task] = []
    weights: dict[str, WeightView] = {}
    faults = 0
    for number, outline in enumerate(matching.outlines):
        renaming = _Renaming(matching, number, loops, names, faults)
        tasks += renaming.tasks()
        faults += len(outline.faults)
        if outline.weight:
            weights[f"w{number}"] = renaming.weight()
    last = [loops[axis][0] for axis in matching.shared]
    whole = frozenset(var for axis, (var, _) in loops.items() if axis.whole)
    named = frozenset(names[buffer] for buffer in constants) | weights.keys()
    return Region(tuple(tasks), tuple(dict.fromkeys(last)), whole, weights, frozenset(named))


def _is_row(value: Value, axis: Var) -> bool:
    return isinstance(value, Load) and value.guard is ONE and value.index[0].stride(axis) is ONE


class _Renaming:
    """Carries one stage over into the region."""

    def __init__(
        self,
        matching: Matching,
        number: int,
        loops: Mapping[Axis, tuple[Var, Chain]],
        names: Mapping[str, str],
        first_fault: int,
    ) -> None:
        self.matching, self.number, self.loops = matching, number, loops
        self.names, self.first_fault = names, first_fault
        self.outline = matching.outlines[number]
        self.done: dict[Node, Any] = {}
        for var, axis in matching.of[number].items():
            loop, chain = loops[axis]
            if chain.dense:  # only the sum of the parts matters, so the last can take it all
                self.done[var] = loop.index if axis is chain.axes[-1] else ZERO
            else:
                parts = unflatten(loop.index, tuple(x.extent for x in chain.axes))
                self.done[var] = parts[chain.axes.index(axis)]

    def tasks(self) -> list[Task]:
        stage, name = self.outline.stage, f"t{self.number}"
        axes, inner, kind = self._loops(stage.axes), self._loops(stage.inner_axes), stage.kind
        place = None
        if self.matching.stored[self.number]:
            buffer = self.names[self.outline.home.buffer]
            place = Load(stage.dtype, buffer, (self.visit(self.outline.place),), ONE)
        first = Task(name, axes, Map(), self.visit(stage.body), place)
        match kind:
            case Scatter(place=target, update=update, fills=fills) if place:
                address = self.visit(self.outline.home.address(target.index))
                target = Load(stage.dtype, place.buffer, (address,), self.visit(target.guard))
                updates = Task(f"{name}_updates", (), kind, self.visit(update), target, inner)
                return [first, updates] if fills else [updates]
            case Sort(keys=True) if _is_row(first.body, axes[-1]):  # It starts with a copy.
                return [Task(name, axes[:-1], kind, first.body, place, axes[-1:])]
            case Sort():
                keys = replace(first, name=f"{name}_keys", place=None)
                return [keys, Task(name, axes[:-1], kind, keys.own, place, axes[-1:])]
            case Scan(axis=axis):
                return [replace(first, kind=replace(kind, axis=self._loops((axis,))[0]))]
            case Reduce():
                kind, ways = replace(kind, axes=inner), self.outline.microkernels
                return [replace(first, kind=kind, inner=inner, microkernels=ways)]
            case _:
                return [first]

    def weight(self) -> WeightView:
        weight = self.outline.weight
        assert weight
        axes = {}
        for var in weight.strides:
            loop, chain = self.loops[self.matching.of[self.number][var]]
            parts = [(axis.extent.value or 0, axis.members[self.number]) for axis in chain.axes]
            axes[loop] = tuple((extent, weight.strides[part]) for extent, part in parts)
        return WeightView(
            self.number, weight.load.dtype, weight.offset, axes, bool(weight.quantized)
        )

    def visit(self, node: Node) -> Any:
        if node not in self.done:
            children = node.children
            if isinstance(node, Load):
                result: Node = self._load(node)
            elif isinstance(node, InRange):
                fault = self.first_fault + self.outline.faults.index(node.source)
                result = InRange(self.visit(node.operand), node.extent, fault)
            elif isinstance(node, Index) and node.variable:
                result = as_index(self.done.get(node.variable, node))
            else:
                renamed = tuple(map(self.visit, children))
                result = node if renamed == children else node.rebuild(*renamed)
            self.done[node] = result
        return self.done[node]

    def _load(self, node: Load) -> Value:
        outline = self.outline
        if outline.weight and node is outline.weight.load:
            axes = self._loops(tuple(outline.weight.strides))
            return Load(node.dtype, f"w{self.number}", indices(axes), ONE)
        guard = self.visit(node.guard)
        producer = self.matching.local.get(node.buffer)
        if producer is None:
            buffer = self.names[outline.homes[node.buffer].buffer]
            return load(node.dtype, buffer, (self.visit(outline.addresses[node]),), guard)
        index = {}
        for var, part in zip(self.matching.outlines[producer].stage.axes, node.index, strict=True):
            axis = self.matching.of[producer][var]
            loop = self.loops[axis][0]
            index[loop] = self.visit(part) if axis.whole else loop.index
        return load(node.dtype, f"t{producer}", tuple(index.values()), guard)

    def _loops(self, axes: tuple[Var, ...]) -> tuple[Var, ...]:
        return tuple(dict.fromkeys(self.loops[self.matching.of[self.number][x]][0] for x in axes))
