"""The few ways to arrange a region's tasks in nests, before any tile is chosen.

    e = exp(x - max);  y = e / sum(e)   ->   e lies in scratch, or is computed twice

Rows that pass between nests are kept in scratch, or are computed again from their operands, or
are streamed block by block. The last two serve rows that are too long for shared memory.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tenfuse.backends.gpu.orient import fastest, orient, strides
from tenfuse.backends.gpu.plan import Draft, Layout
from tenfuse.expr import ONE, Var, rewrite
from tenfuse.expr.value import Value
from tenfuse.ir.stages import Map, Sort
from tenfuse.kernel.nests import Nest, form_nests
from tenfuse.kernel.region import Region, Task
from tenfuse.kernel.stream import Sections, streamings

# An operand is turned through scratch only if both of its axes are at least this long.
_SHORTEST_TURNED = 16


def drafts(region: Region, lengths: Mapping[Var, int]) -> Iterator[Draft]:
    yield (plain := _draft(region, Sections(region.tasks), lengths))
    rows = {x for layout in plain.layouts.values() for x in layout.axes} - {*region.shared}
    if not rows or any(isinstance(task.kind, Sort) for task in region.tasks):
        return
    if len(tasks := _recomputing(region)) < len(region.tasks):
        yield _draft(region, Sections(tasks), lengths, recomputes=True)
    yield from (_draft(region, x, lengths) for x in streamings(region, rows))


def _draft(
    region: Region, sections: Sections, lengths: Mapping[Var, int], recomputes: bool = False
) -> Draft:
    parts = [form_nests(x, siblings=True) for x in (sections.before, sections.loop, sections.after)]
    turned: list[Task] = []
    before, loop, after = (
        tuple(x for nest in part for x in _turning(nest, region, lengths, turned)) for part in parts
    )
    nests = before + loop + after
    read = {load.buffer for nest in nests for load in nest.loads}
    layouts = {
        task.name: Layout(task.axes, task.body.dtype, int(task in turned))
        for nest in nests
        for task in nest.tasks
        if task.name in read
    }
    orientations = {nest: orient(nest, region, lengths) for nest in nests}
    return Draft(region, before, sections.axis, loop, after, layouts, orientations, recomputes)


def _recomputing(region: Region) -> tuple[Task, ...]:
    """With each map over whole rows written out in its readers, if all read it in place.

    Kernels are built without contraction of a * b + c, so every copy rounds alike.
    """
    loads = {load for task in region.tasks for load in task.loads}
    moved = {load.buffer for load in loads - {task.own for task in region.tasks}}
    bodies: dict[Any, Value] = {}
    tasks = []
    for task in region.tasks:
        task = replace(task, body=rewrite(task.body, bodies.get))
        if task.kind == Map() and task.name not in moved and {*task.axes} - {*region.shared}:
            bodies[task.own] = task.body
        if task.own not in bodies or task.place:
            tasks.append(task)
    return tuple(tasks)


def _turning(
    nest: Nest, region: Region, lengths: Mapping[Var, int], copies: list[Task]
) -> Sequence[Nest]:
    """A map, after a copy to scratch of each operand that is dense along another axis than it."""
    if nest.anchor or len(nest.axes) < 2:
        return [nest]
    own, turned = orient(nest, region, lengths).outer[-1], {}
    for load in nest.loads:
        steps, theirs = strides(load), fastest(load)
        if not load.buffer.startswith("p") or load.guard is not ONE or own not in steps:
            continue
        if theirs is None or theirs is own or not {*steps} <= {*region.shared}:
            continue
        if min(lengths[own], lengths[theirs], steps[own]) >= _SHORTEST_TURNED:
            axes = tuple(sorted(steps, key=lambda axis: (-steps[axis], axis.name)))
            turned[load] = Task(f"turned{len(copies)}", axes, Map(), load)
            copies.append(turned[load])
    if not turned:
        return [nest]
    reads = {load: copy.own for load, copy in turned.items()}
    tasks = tuple(replace(task, body=rewrite(task.body, reads.get)) for task in nest.epilogue)
    return [*(Nest(x.axes, epilogue=(x,)) for x in turned.values()), replace(nest, epilogue=tasks)]
