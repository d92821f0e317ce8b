"""Divide a streamed axis among tiles, where few rows would leave threads idle.

    one query, 1,024 keys   ->   6 parts, each with its running values;  the last to end merges them

The parts follow from the sizes alone and are merged in order, so no bit depends on the threads.
They wait in buffers that all threads share.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

from tenfuse import expr
from tenfuse.backends.cpu.layout import Layout
from tenfuse.backends.cpu.microkernels.multiply_add import MultiplyAdd
from tenfuse.base.records import record
from tenfuse.expr import ONE, Index, Op, Var
from tenfuse.expr.value import Load, Value, call, const
from tenfuse.ir.stages import Map, Reduce, extent, flatten, indices
from tenfuse.kernel.region import Region, Task
from tenfuse.kernel.stream import Sections, finite, unless_nan

MOST_ROWS = 64  # as many as a launch has counters
# A part has at least the first length, and more parts come only to keep it to the second.
_SHORTEST, _LONGEST = 32, 256
_WANTED_PIECES, MOST_PARTS = 48, 32


@record
class Split:
    """A tile runs the part `own`, then `spill`. `merge` runs over `part`, of the same extent."""

    own: Var
    part: Var
    spill: tuple[Task, ...]
    merge: tuple[Task, ...]
    common: Mapping[str, Index]  # the bytes of each buffer

    def lengths(self, sizes: Mapping[Var, int]) -> dict[Var, int]:
        return {self.own: 1, self.part: extent(self.part).evaluate(sizes)}


def is_worth_splitting(region: Region, sections: Sections, lengths: Mapping[Var, int]) -> bool:
    axis = sections.axis
    return (
        axis is not None
        and (extent(axis).value or _LONGEST) >= _LONGEST
        and math.prod(lengths[x] for x in region.shared) <= MOST_ROWS
        and any(each.shift for each in sections.running)
        and any(task.factors for task in sections.loop)
        and not any(task.place for task in (*sections.before, *sections.loop))
    )


def split_stream(region: Region, sections: Sections, layouts: Mapping[str, Layout]) -> Split:
    assert sections.axis
    length, rows = extent(sections.axis), expr.product(map(extent, region.shared))
    wanted = expr.maximum(expr.ceil_divide(_WANTED_PIECES, rows), length // _LONGEST)
    count = expr.minimum(wanted, length // _SHORTEST, MOST_PARTS) * expr.less(rows, MOST_ROWS + 1)
    own, part = (Var(name, expr.maximum(count, 1)) for name in ("own_part", "part"))

    def kept(running: Load, which: Var) -> Load:
        axes = (which, *layouts[running.buffer].stored)
        address = flatten(indices(axes), tuple(map(extent, axes)))
        return Load(running.dtype, f"common_{running.buffer}", (address,), ONE)

    spill, merge, common = [], [], {}
    for each in sorted(sections.running, key=lambda each: each.shift is not None):
        value, axes = each.value, layouts[each.value.buffer].axes
        spill.append(Task(f"{value.buffer}_spill", axes, Map(), value, place := kept(value, own)))
        common[place.buffer] = expr.product(map(extent, (part, *axes))) * value.dtype.bytes
        term: Value = kept(value, part)
        if each.shift:
            name = f"{each.shift.maximum.name}_sum"
            maximum = next(x.value for x in sections.running if x.value.buffer == name)
            body = each.shift.rescale(finite(kept(maximum, part)), finite(maximum))
            body = unless_nan(body, body, const(0, body.dtype)) if each.cleaned else body
            merge.append(Task(f"{value.buffer}_weight", (*layouts[name].axes, part), Map(), body))
            term = call(Op.MUL, merge[-1].own, term)
        total = Task(value.buffer, axes, Reduce(each.combiner, (part,)), term, inner=(part,))
        own_ways = (x.microkernels for x in sections.loop if x.name == value.buffer)
        plain = tuple(x for ways in own_ways for x in ways if isinstance(x, MultiplyAdd))
        merge.append(replace(total, microkernels=plain) if each.shift else total)
    return Split(own, part, tuple(spill), tuple(merge), common)
