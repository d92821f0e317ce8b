"""Gather tasks into loop nests, within which values pass through registers.

    d = x - m;  s = d * d;  v = sum of s;  r = 1 / sqrt(v)   ->   one nest: d, s | v | r

A map joins the first nest that reads it, if that reads each of its elements once, at the point
where it is computed. A reduction or scan takes such a nest of maps as its epilogue.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tenfuse.base.records import cached_property, record
from tenfuse.expr import Op, Var, walk
from tenfuse.expr.node import remembered
from tenfuse.expr.value import Apply, FromIndex, Load, Value, call
from tenfuse.ir.stages import Map, Reduce, Scan, extent
from tenfuse.kernel.region import Task

_MOST_UNROLLED = 6


@record(eq=False)
class Nest:
    """`prologue` runs over `axes` and `inner`, and feeds `anchor`. `epilogue` runs over `axes`."""

    axes: tuple[Var, ...]
    inner: tuple[Var, ...] = ()
    prologue: tuple[Task, ...] = ()
    anchor: Task | None = None
    epilogue: tuple[Task, ...] = ()

    @cached_property
    def tasks(self) -> tuple[Task, ...]:
        return (*self.prologue, *filter(None, [self.anchor]), *self.epilogue)

    @cached_property
    def loads(self) -> tuple[Load, ...]:
        """The reads that do not come from a register."""
        found: dict[Load, None] = {}
        inside: set[str] = set()
        for task in self.tasks:
            found |= dict.fromkeys(load for load in task.loads if load.buffer not in inside)
            inside.add(task.name)
        return tuple(found)


@remembered
def choosing_axes(body: Value) -> frozenset[Var]:
    """The short axes whose position alone decides which arm a select takes."""
    tests = (x.operands[0] for x in walk(body) if isinstance(x, Apply) and x.op is Op.SELECT)
    found = (x.variables for x in tests if isinstance(x, FromIndex) and not x.index.reads_data)
    axes = (axis for each in found if len(each) == 1 for axis in each if axis.extent is not None)
    return frozenset(x for x in axes if 0 < (extent(x).value or 0) <= _MOST_UNROLLED)


@dataclass
class _Growing:
    axes: tuple[Var, ...]
    anchor: Task | None = None
    prologue: list[Task] = field(default_factory=list)
    epilogue: list[Task] = field(default_factory=list)
    # For each tensor, its reads and the part that makes them. None is a read from memory.
    reads: dict[str, list[tuple[Load, list[Task] | None]]] = field(default_factory=dict)

    def part_for(self, task: Task) -> list[Task] | None:
        """The part that can take the task's value from a register."""
        reads = self.reads[task.name]
        part, own = reads[0][1], task.own
        if any(load is not own or other is not part for load, other in reads):
            return None
        inner = self.anchor.inner if self.anchor and part is self.prologue else ()
        return part if set(task.axes) == {*self.axes, *inner} else None

    def note(self, task: Task, part: list[Task] | None) -> None:
        for load in task.loads:
            through = part if load in task.body.loads else None
            self.reads.setdefault(load.buffer, []).append((load, through))
        for load in task.initial.loads if task.initial else ():
            self.reads[load.buffer].append((load, None))


def form_nests(tasks: Sequence[Task], *, siblings: bool) -> list[Nest]:
    """With `siblings`, maps over the same axes share a nest even if neither reads the other."""
    nests: list[_Growing] = []  # last first
    for task in reversed(tasks):
        nest = next((nest for nest in reversed(nests) if task.name in nest.reads), None)
        part = nest.part_for(task) if nest else None
        if isinstance(task.kind, Map):
            if nest is None and siblings and task.place:
                # One that reads nothing may clear a running value, and is then planned apart.
                maps = (x for x in nests if x.reads and not x.anchor)
                alike = (x for x in maps if set(x.axes) == set(task.axes))
                if nest := next(alike, None):
                    part = nest.epilogue
            if nest is None or part is None:
                nests.append(nest := _Growing(task.axes))
                part = nest.epilogue
            part.insert(0, task)
            nest.note(task, part)
            continue
        fusible = isinstance(task.kind, Reduce | Scan)
        if nest is None or nest.anchor or part is None or not fusible:
            nests.append(nest := _Growing(task.axes))
        nest.axes, nest.anchor = task.axes, task
        nest.note(task, nest.prologue if fusible else None)
    done: list[Nest] = []
    for x in reversed(nests):
        inner = x.anchor.inner if x.anchor else ()
        found = Nest(x.axes, inner, tuple(x.prologue), x.anchor, tuple(x.epilogue))
        if done and _continues_prologue(done[-1], found):
            found = replace(done[-1], prologue=done.pop().prologue + found.epilogue)
        done.append(found)
    return done


def _continues_prologue(nest: Nest, maps: Nest) -> bool:
    """Whether the maps that follow a reduction can be computed on its way."""
    if maps.anchor or not nest.prologue or set(maps.axes) != {*nest.axes, *nest.inner}:
        return False
    names, ready = {task.name for task in nest.tasks}, {task.own for task in nest.prologue}
    shared = [load for load in maps.loads if load.buffer in names]
    return bool(shared) and ready.issuperset(shared)


def combine(combiner: Op, total: Value, term: Value) -> Value:
    if combiner is Op.ADD and isinstance(term, Apply) and term.op is Op.MUL:
        return call(Op.FMA, *term.operands, total)
    return call(combiner, total, term)
