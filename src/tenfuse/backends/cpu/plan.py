"""A kernel's schedule as data: its nests, their tiles, and the scratch between them.

before: clear the sums | loop over blocks of keys: scores, maxima, sums | after: divide
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import field
from typing import Any

from tenfuse.backends.cpu.layout import Layout
from tenfuse.backends.cpu.microkernels.microkernel import round_up
from tenfuse.backends.cpu.split_stream import MOST_PARTS, Split
from tenfuse.backends.cpu.vector_nest import VectorNest
from tenfuse.base.records import cached_property, record
from tenfuse.expr import ONE, Var
from tenfuse.expr.node import remembered
from tenfuse.expr.value import Load
from tenfuse.ir.stages import Scan, extent
from tenfuse.kernel.region import Region, Task
from tenfuse.kernel.stream import Sections
from tenfuse.memory.liveness import Loop, Step, Steps
from tenfuse.system.target import Cpu

# A register tile up to this size takes its epilogue in registers. A larger one makes long code.
_SMALL_TILE = 4
# With this many rows for itself, a thread gains more by keeping them from kernel to kernel than
# it loses by reading all the weights.
OWN_ROWS = 48


@record
class Cut:
    """An axis in near-equal pieces of at most `capacity`, each from a multiple of `granule` on."""

    capacity: int
    granule: int = 1


@record(eq=False)
class Plan:
    """`loop` runs once for each block of `streamed`, between `before` and `after`.

    `cuts` has the shared axes, outermost first, and the streamed one. `count_tiles` cuts finer
    at run time. `divisible` are the rows of the main product.
    """

    region: Region
    target: Cpu
    before: tuple[VectorNest, ...]
    streamed: Var | None
    loop: tuple[VectorNest, ...]
    after: tuple[VectorNest, ...]
    layouts: Mapping[str, Layout]
    forced: Var | None
    lengths: Mapping[Var, int]
    sections: Sections
    probing: int = 0  # how many nests of `loop` tell whether the rest of it is needed
    split: Split | None = None
    spilling: int = 0  # how many nests of `after` every part runs
    cuts: Mapping[Var, Cut] = field(default_factory=dict)
    divisible: Var | None = None

    @property
    def nests(self) -> tuple[VectorNest, ...]:
        return self.before + self.loop + self.after

    def capacity(self, axis: Var) -> int | None:
        """The most of the axis that scratch holds, if not simply all."""
        if self.split and axis is self.split.part:
            return MOST_PARTS
        return self.cuts[axis].capacity if axis in self.cuts else None

    @property
    def skips_blocks(self) -> bool:
        return bool(self.sections.bounds or self.probing)

    @cached_property
    def invariant(self) -> tuple[VectorNest, ...]:
        """The nests of `before` that give the same rows to a product, whatever its columns.

        They come first, and a thread's next tile keeps their results if it has the same rows.
        """
        found: list[VectorNest] = []
        shared, others = set(self.region.shared), set(self.layouts)
        recomputes = any(not shared.issubset(task.axes) for task in self.region.tasks)
        for nest in self.before if recomputes or any(x.prepares for x in self.before) else ():
            if shared - set(nest.axes) and others.isdisjoint(x.buffer for x in nest.loads):
                found.append(nest)
                others -= {task.name for task in nest.tasks}
        return tuple(found)

    @property
    def invariant_axes(self) -> list[Var]:
        return [x for x in self.region.shared if any(x in nest.axes for nest in self.invariant)]

    def is_parameter(self, access: Load) -> bool:
        own = self.layouts, self.region.weights, self.split.common if self.split else ()
        return not any(access.buffer in names for names in own)

    def bytes(self, access: Load, lengths: Mapping[Var, float] | None = None) -> int:
        """What the access covers over these lengths of its axes, by default their typical ones."""
        lengths = lengths or self.lengths
        elements, reach = self._weight_bytes.get(access.buffer) or float(access.dtype.bytes), 1.0
        for axis, stride in _strides(access):
            length = lengths[axis]
            if stride is not None and stride < reach:  # windows overlap
                elements *= 1 + stride * (length - 1) / reach if length else 0
            else:
                elements *= length
            reach += (stride or 0) * max(length - 1, 0)
        return math.ceil(elements)

    @cached_property
    def _weight_bytes(self) -> dict[str, float | None]:
        pairs = ((self.weight_of(nest), nest.microkernel) for nest in self.nests)
        return {weight.buffer: each.weight_bytes for weight, each in pairs if weight and each}

    @cached_property
    def accesses(self) -> tuple[Load, ...]:
        places = (task.place for nest in self.nests for task in nest.tasks if task.place)
        return (*(load for nest in self.nests for load in nest.loads), *places)

    def bypasses_cache(self, nest: VectorNest, place: Load) -> bool:
        """Whether a result would have left the cache before its next use anyway."""
        sizes = {x.buffer: self.bytes(x) for x in self.accesses if self.is_parameter(x)}
        large = (
            self.bytes(place) > self.target.l3_bytes / 8
            and sum(sizes.values()) > self.target.l3_bytes * 0.75
        )
        return large and not nest.register_tiled

    def weight_of(self, nest: VectorNest) -> Load | None:
        return next((x for x in nest.loads if x.buffer in self.region.weights), None)

    def skips_panels(self, access: Load) -> bool:
        """Whether a tile takes only some of the panels from each of several runs of a weight."""
        return any(
            x.lane in self.cuts
            and self.cuts[x.lane].capacity != extent(x.lane).value
            and not access.variables.isdisjoint(set(x.axes) - self.cuts.keys())
            for x in self.nests
            if x.routine and x.lane and self.weight_of(x) is access
        )

    def depth_cut(self, nest: VectorNest) -> Cut | None:
        """For the outermost summed axis, where a whole panel of weights would crowd the cache."""
        weight = self.weight_of(nest)
        if not (weight and nest.row and nest.multiplies_matrices and nest.lane in weight.variables):
            return None
        lengths = [extent(axis).value or 0 for axis in nest.inner if axis in weight.variables]
        panel = math.prod(lengths) * nest.vectors * self.target.lanes * weight.dtype.bytes
        blocks = math.ceil(panel / (self.target.l2_bytes * 0.4))
        if (
            nest.routine
            or blocks < 2
            or len(lengths) < len(nest.inner)
            or self.streamed in nest.inner
        ):
            return None
        step = nest.terms if len(lengths) == 1 else 1
        return Cut(max(1, lengths[0] // blocks // step) * step, step)

    def buffers_tile(self, nest: VectorNest) -> bool:
        """Whether the nest's accumulators reach its epilogue through scratch.

        Likewise a row that is to be prepared, unless it lies in one piece.
        """
        if nest.prepares:
            return not self.lies_in_one_piece(nest)
        large = nest.rows * nest.vectors > _SMALL_TILE and nest.row is not None
        return nest.register_tiled and (
            (large and bool(nest.epilogue)) or bool(nest.routine or self.depth_cut(nest))
        )

    def lies_in_one_piece(self, nest: VectorNest) -> bool:
        assert nest.anchor
        row, axis = nest.anchor.body, nest.inner[-1]
        if not isinstance(row, Load) or row.guard is not ONE or len(nest.inner) > 1:
            return False
        if layout := self.layouts.get(row.buffer):
            return (
                layout.stored[-1:] == (axis,)
                and tuple(x.variable for x in row.index) == layout.axes
            )
        return self.is_parameter(row) and row.index[0].stride(axis) is ONE

    def scratch(self, length: Callable[[Var], Any]) -> dict[str, Any]:
        """The bytes of each block, as numbers or as formulas, whichever `length` gives."""
        lanes, sizes = self.target.lanes, {}
        for name, layout in self.layouts.items():
            sizes[name] = math.prod(layout.shape(length, lanes)) * layout.dtype.bytes
        for nest in filter(self.buffers_tile, self.nests):
            assert nest.anchor
            if nest.prepares:
                count = (math.prod(map(length, nest.inner)) + lanes - 1) // lanes * lanes
            else:
                all_rows = nest.row and (nest.routine or self.depth_cut(nest))
                rows = length(nest.row) if nest.row and all_rows else nest.rows
                granule = nest.routine.row_granule if nest.routine else 1
                count = round_up(rows, granule) * nest.vectors * lanes
            sizes[tile_buffer(nest)] = count * nest.anchor.body.dtype.bytes
        return sizes

    @cached_property
    def steps(self) -> Steps:
        loop = [Loop(tuple(map(self.step, self.loop)))] if self.loop else []
        before = (nest for nest in self.before if nest not in self.invariant)
        steps: Steps = (*map(self.step, before), *loop, *map(self.step, self.after))
        return (*map(self.step, self.invariant), Loop(steps)) if self.invariant else steps

    def step(self, nest: VectorNest) -> Step:
        uses = frozenset(load.buffer for load in nest.loads if load.buffer in self.layouts)
        written = [task for task in nest.tasks if task.name in self.layouts]
        defines = {task.name for task in written} - uses
        pairs = (
            (x.name, old) for x in written for old in sorted(uses) if self._lies_over(nest, x, old)
        )
        buffer = {tile_buffer(nest)} if self.buffers_tile(nest) else set()
        return Step(uses, frozenset(defines | buffer), tuple(pairs))

    def _lies_over(self, nest: VectorNest, task: Task, old: str) -> bool:
        """Whether each element of `old` is read only where the task writes at the same offset."""
        mine, theirs = self.layouts[task.name], self.layouts[old]
        if (
            len({(x.stored, x.padded, x.prepared, x.packed, x.dtype.bytes) for x in (mine, theirs)})
            > 1
        ):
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


def tile_buffer(nest: VectorNest) -> str:
    assert nest.anchor
    return f"{nest.anchor.name}_tile"
