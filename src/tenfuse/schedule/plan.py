"""A kernel's schedule as data: its nests, their tiles, and the scratch between them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tenfuse.expr import Index, Var
from tenfuse.expr.node import remembered
from tenfuse.expr.value import Load
from tenfuse.ir.stages import Scan, extent
from tenfuse.memory.liveness import Loop, Step, Steps
from tenfuse.schedule.nests import Nest
from tenfuse.schedule.region import Region, Task
from tenfuse.schedule.vectorize import Layout
from tenfuse.system.target import Target

# A register tile up to this size takes its epilogue in registers. A larger one makes long code.
_SMALL_TILE = 4
# With this many rows for itself, a thread gains more by keeping them from kernel to kernel than
# it loses by reading all the weights.
OWN_ROWS = 48


@dataclass(frozen=True)
class Cut:
    """An axis in near-equal pieces of at most `capacity`, each from a multiple of `granule` on."""

    capacity: int
    granule: int = 1


@dataclass(frozen=True, eq=False)
class Plan:
    """`loop` runs once for each block of `streamed`, between `before` and `after`.

    `cuts` has the shared axes, outermost first, and the streamed one. `divisible` is cut finer at
    run time, to give each thread rows of its own or if the tiles would not share out evenly.
    """

    region: Region
    target: Target
    before: tuple[Nest, ...]
    streamed: Var | None
    loop: tuple[Nest, ...]
    after: tuple[Nest, ...]
    layouts: Mapping[str, Layout]
    forced: Var | None
    lengths: Mapping[Var, int]
    bounds: tuple[Index, ...] = ()  # as in `Sections`
    cuts: Mapping[Var, Cut] = field(default_factory=dict)
    divisible: Var | None = None

    @property
    def nests(self) -> tuple[Nest, ...]:
        return self.before + self.loop + self.after

    @property
    def pairs(self) -> bool:
        return any(nest.paired for nest in self.nests)

    @cached_property
    def lasting(self) -> tuple[Nest, ...]:
        """The nests of `before` that prepare rows for a paired product, whatever the columns.

        They come first, and a thread's next tile keeps their results if it has the same rows.
        """
        found: list[Nest] = []
        shared, others = set(self.region.shared), set(self.layouts)
        for nest in self.before if self.pairs else ():
            if shared - set(nest.axes) and others.isdisjoint(x.buffer for x in nest.loads):
                found.append(nest)
                others -= {task.name for task in nest.tasks}
        return tuple(found)

    @property
    def few_tiles(self) -> int:
        """With fewer for each thread, uneven shares are worth cutting the rows again."""
        return 1 if self.lasting else 8

    @property
    def lasting_axes(self) -> list[Var]:
        return [x for x in self.region.shared if any(x in nest.axes for nest in self.lasting)]

    def is_parameter(self, access: Load) -> bool:
        return access.buffer not in self.layouts and access.buffer not in self.region.weights

    def bytes(self, access: Load, lengths: Mapping[Var, float] | None = None) -> int:
        """What the access covers over these lengths of its axes, by default their typical ones."""
        lengths = lengths or self.lengths
        elements, reach = float(access.dtype.bytes), 1.0
        for axis, stride in _strides(access):
            length = lengths[axis]
            if stride is not None and stride < reach:  # windows overlap
                elements *= 1 + stride * (length - 1) / reach if length else 0
            else:
                elements *= length
            reach += (stride or 0) * max(length - 1, 0)
        return math.ceil(elements)

    @cached_property
    def accesses(self) -> tuple[Load, ...]:
        places = (task.place for nest in self.nests for task in nest.tasks if task.place)
        return (*(load for nest in self.nests for load in nest.loads), *places)

    def bypasses_cache(self, nest: Nest, place: Load) -> bool:
        """Whether a result would have left the cache before its next use anyway."""
        sizes = {x.buffer: self.bytes(x) for x in self.accesses if self.is_parameter(x)}
        large = (
            self.bytes(place) > self.target.l3_bytes / 8
            and sum(sizes.values()) > self.target.l3_bytes * 0.75
        )
        return large and not nest.register_tiled

    def weight_of(self, nest: Nest) -> Load | None:
        return next((x for x in nest.loads if x.buffer in self.region.weights), None)

    def depth_cut(self, nest: Nest) -> Cut | None:
        """For the outermost summed axis, where a whole panel of weights would crowd the cache."""
        weight = self.weight_of(nest)
        if not (weight and nest.row and nest.multiplies_matrices and nest.lane in weight.variables):
            return None
        lengths = [extent(axis).value or 0 for axis in nest.inner if axis in weight.variables]
        panel = math.prod(lengths) * nest.vectors * self.target.lanes * weight.dtype.bytes
        # Pairs take weights faster than the second level can hand them over.
        room = self.target.l1_bytes / 2 if nest.paired else self.target.l2_bytes * 0.4
        blocks = math.ceil(panel / room)
        if blocks < 2 or len(lengths) < len(nest.inner) or self.streamed in nest.inner:
            return None
        step = nest.stride if len(lengths) == 1 else 1
        return Cut(max(1, lengths[0] // blocks // step) * step, step)

    def buffers_tile(self, nest: Nest) -> bool:
        """Whether the nest's accumulators reach its epilogue through scratch."""
        large = nest.rows * nest.vectors > _SMALL_TILE and nest.row is not None
        return nest.register_tiled and (
            (large and bool(nest.epilogue)) or nest.paired or bool(self.depth_cut(nest))
        )

    def scratch(self, length: Callable[[Var], Any]) -> dict[str, Any]:
        """The bytes of each block, as numbers or as formulas, whichever `length` gives."""
        lanes, sizes = self.target.lanes, {}
        for name, layout in self.layouts.items():
            sizes[name] = math.prod(stored_shape(layout, length, lanes)) * layout.dtype.bytes
        for nest in filter(self.buffers_tile, self.nests):
            assert nest.anchor and nest.row
            rows = length(nest.row) if self.depth_cut(nest) else nest.rows
            sizes[tile_buffer(nest)] = rows * nest.vectors * lanes * nest.anchor.body.dtype.bytes
        return sizes

    @cached_property
    def steps(self) -> Steps:
        loop = [Loop(tuple(map(self.step, self.loop)))] if self.loop else []
        before = (nest for nest in self.before if nest not in self.lasting)
        steps: Steps = (*map(self.step, before), *loop, *map(self.step, self.after))
        return (*map(self.step, self.lasting), Loop(steps)) if self.lasting else steps

    def step(self, nest: Nest) -> Step:
        uses = frozenset(load.buffer for load in nest.loads if load.buffer in self.layouts)
        written = [task for task in nest.tasks if task.name in self.layouts]
        defines = {task.name for task in written} - uses
        pairs = (
            (x.name, old) for x in written for old in sorted(uses) if self._lies_over(nest, x, old)
        )
        buffer = {tile_buffer(nest)} if self.buffers_tile(nest) else set()
        return Step(uses, frozenset(defines | buffer), tuple(pairs))

    def _lies_over(self, nest: Nest, task: Task, old: str) -> bool:
        """Whether each element of `old` is read only where the task writes at the same offset."""
        mine, theirs = self.layouts[task.name], self.layouts[old]
        if len({(x.stored, x.padded, x.gap, x.dtype.bytes) for x in (mine, theirs)}) > 1:
            return False
        scans = nest.anchor is not None and isinstance(nest.anchor.kind, Scan)
        if old == task.name or not (scans or task in nest.prologue or nest.anchor is None):
            return False
        loads = (load for load in nest.loads if load.buffer == old)
        return all(tuple(i.variable for i in load.index) == theirs.axes for load in loads)


@remembered
def _strides(access: Load) -> list[tuple[Var, int | None]]:
    """The access's axes, first those that move a flat address by a number, from the least up."""
    steps = {
        x: access.index[0].stride(x) if len(access.index) == 1 else None
        for x in access.variables
        if x.extent is not None
    }
    found = [
        (x, abs(step.value) if step is not None and step.value else None)
        for x, step in steps.items()
    ]
    return sorted(found, key=lambda pair: (pair[1] or math.inf, pair[0].name))


def tile_buffer(nest: Nest) -> str:
    assert nest.anchor
    return f"{nest.anchor.name}_tile"


def stored_shape(layout: Layout, length: Callable[[Var], Any], lanes: int) -> list[Any]:
    shape = [length(axis) for axis in layout.stored]
    if layout.padded:
        shape[-1] = (shape[-1] + lanes - 1) // lanes * lanes + layout.gap
    return shape
