"""Choose how much of each shared axis a tile takes.

A tile starts as small as its register tiles allow. A matrix product then takes as many rows as
scratch has room for, since each reuses the other operand. Any tile grows, innermost axis first,
until it is worth handing to a thread or its scratch would leave the first-level cache.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from tenfuse.backends.cpu.plan import OWN_ROWS, Cut, Plan
from tenfuse.backends.cpu.vector_nest import VectorNest, nest_cycles
from tenfuse.base.records import cached_property, replace
from tenfuse.expr import Var
from tenfuse.expr.value import Load, Value
from tenfuse.ir.stages import Scatter, extent
from tenfuse.kernel.refusals import ScratchTooLarge
from tenfuse.memory.plan_memory import scratch_height

_WORTHWHILE_CYCLES = 4000
_MOST_ROWS = 256
_LONG, _STREAM_ROWS = 512, 64
# A processor fetches ahead within a page, and on only so many pages at once.
_PAGE_BYTES, _STREAMS = 4096, 32
LEAST_BLOCK, _MOST_BLOCK = 64, 1024
# With less, a matrix unit spends its time on storing totals.
_TILED_BLOCK = 256
# A nest with less of the time than this has no say in the shape of a tile.
_MINOR_SHARE = 0.1
_REPEATED_SHARE = 0.04


def scratch_bytes(plan: Plan, lengths: Mapping[Var, int], memory: str) -> int:
    sizes = plan.scratch(lambda axis: plan.capacity(axis) or lengths[axis])
    return scratch_height(sizes, plan.steps, memory) if sizes else 0


def choose_tiles(
    plan: Plan, lengths: Mapping[Var, int], memory: str, limit: int
) -> Plan | ScratchTooLarge:
    return _Tiling(plan, lengths, memory, limit).choose()


class _Tiling:
    def __init__(self, plan: Plan, lengths: Mapping[Var, int], memory: str, limit: int) -> None:
        self.plan, self.lengths, self.memory, self.limit = plan, lengths, memory, limit
        self.lanes = plan.target.lanes
        times = {nest: nest_cycles(nest, lengths, self.lanes) for nest in plan.nests}
        self.major = sorted(
            (
                nest
                for nest in times
                if times[nest] >= _MINOR_SHARE * sum(times.values()) or nest.transposes
            ),
            key=lambda nest: -times[nest],
        ) or list(plan.nests)
        self.cuts: dict[Var, Cut] = {}

    def choose(self) -> Plan | ScratchTooLarge:
        plan, shared = self.plan, self.plan.region.shared
        axes = (*shared, *filter(None, [plan.streamed]))
        for roomy in (True, False):
            granules = {axis: self._granule(axis, roomy) for axis in axes}
            self.cuts = {
                axis: self._clipped(axis, Cut(size, size)) for axis, size in granules.items()
            }
            if (needed := self._scratch()) <= self.limit:
                break
        else:
            return ScratchTooLarge(needed, self.limit)
        if broad := self._broad_axis:
            cut = self.cuts[broad]
            self._grow(broad, math.ceil(self.lengths[broad] / cut.capacity), self.limit)
        product = next((x for x in self.major if x.multiplies_matrices and x.row in shared), None)
        rows = product.row if product else None
        if product and rows:
            if depth := plan.streamed:  # or the rows would leave room for no block worth the name
                self._grow(depth, LEAST_BLOCK / 2 / self.cuts[depth].capacity, self.limit // 2)
            # A shallow product spends its time on stores, which must follow few pages.
            paged = any(self._is_paged(task.place, rows) for task in product.tasks)
            most = _STREAMS if paged and self._is_shallow(product) else _MOST_ROWS
            self._grow(rows, most / self.cuts[rows].capacity, self.limit)
        if plan.forced:
            self._share_preparation(plan.forced)
            # Each tile reads the whole stream again, and a long one comes from a far cache.
            if (
                plan.streamed
                and min(self.lengths[x] for x in (plan.forced, plan.streamed)) >= _LONG
            ):
                self._grow(plan.forced, _STREAM_ROWS / self.cuts[plan.forced].capacity, self.limit)
        if plan.streamed:
            self._grow_block(plan.streamed)
        wide = [
            x
            for nest in self.major
            for x in (nest.lane, nest.transposes and nest.row)
            if x in shared
        ]
        order = list(dict.fromkeys([*wide, *reversed(shared)]))
        budget = min(self.limit, plan.target.l1_bytes // 2)
        for number, axis in enumerate(order):
            factor = _WORTHWHILE_CYCLES / max(self._cycles(), 1)
            if number == 0 and len(set(wide)) > 1:  # a transpose is best in squares
                factor = min(factor, 4)
            if axis is not rows:
                self._grow(axis, factor, budget, typical=axis is not order[-1])
        # Outermost first. Rows stay put while the panels of weights go by.
        columns = [nest.lane for nest in self.major if nest.multiplies_matrices][:1]
        weight = plan.weight_of(product) if product else None
        panels = weight.variables if weight else ()
        # Threads must not write the same lines, so they divide a transpose by its result's rows.
        columns = columns or [x.lane for x in self.major if x.transposes and x.tasks[0].place][:1]
        order = sorted(axes, key=lambda axis: (axis in columns, axis in panels, axis is rows))
        if rows and weight and not any(rows is x.lane for x in plan.nests):
            # Pairs of rows still fill the pipeline, and share out more evenly.
            cut = self.cuts[rows]
            if cut.capacity >= 2 * OWN_ROWS and cut.granule % 2 == 0:
                self.cuts[rows] = replace(cut, granule=2)
        if broad and self._cycles() > 4 * _WORTHWHILE_CYCLES:
            rows = broad
        return replace(plan, cuts={axis: self.cuts[axis] for axis in order}, divisible=rows)

    @cached_property
    def _broad_axis(self) -> Var | None:
        """One that is cut only to give each thread a piece.

        Each piece of a scatter's columns goes through all its indices. A vector times a few rows
        of a matrix reads them fastest from end to end.
        """
        kind, shared = self.plan.region.tasks[-1].kind, self.plan.region.shared
        found = [*kind.axes[-1:]] if isinstance(kind, Scatter) else []
        for nest in self.major:
            if nest.multiplies_matrices and nest.lane and not nest.row and self._is_shallow(nest):
                found += [nest.lane] * self._is_paged(nest.factors[1], nest.inner[-1])
        return next((axis for axis in found if axis in shared), None)

    def _is_shallow(self, nest: VectorNest) -> bool:
        return math.prod(self.lengths[axis] for axis in nest.inner) <= _STREAMS

    def _is_paged(self, access: Value | None, axis: Var) -> bool:
        """Whether each step along the axis goes to another page of a tensor that no cache holds."""
        if not isinstance(access, Load) or not self.plan.is_parameter(access):
            return False
        step = access.index[0].stride(axis)
        far = step is not None and (step.value or _PAGE_BYTES) * access.dtype.bytes >= _PAGE_BYTES
        return (
            far and axis in access.variables and self.plan.bytes(access) > self.plan.target.l2_bytes
        )

    def _granule(self, axis: Var, roomy: bool) -> int:
        if any(nest.unrolled and nest.row is axis for nest in self.plan.nests):
            whole = math.ceil(self.lengths[axis] / self.lanes) * self.lanes
            return whole if any(x.lane is axis for x in self.plan.nests) else self.lengths[axis]
        packed = [
            x
            for x in self.plan.nests
            if x.lane is axis and x.register_tiled and self.plan.weight_of(x)
        ]
        nests: list[VectorNest] = packed + self.major if roomy else packed
        widths = [x.vectors for x in nests if x.lane is axis]
        widths += [2] * (axis is self._broad_axis)  # threads must not share cache lines
        widths += [1 for x in nests if x.transposes and x.row is axis]
        if widths:
            return self.lanes * (math.lcm(*(x.vectors for x in packed)) if packed else max(widths))
        strides = (nest.terms for nest in self.plan.nests if nest.inner[-1:] == (axis,))
        return math.lcm(next((nest.rows for nest in nests if nest.row is axis), 1), *strides)

    def _clipped(self, axis: Var, cut: Cut) -> Cut:
        return replace(cut, capacity=max(1, min(cut.capacity, extent(axis).value or cut.capacity)))

    def _scratch(self) -> int:
        return scratch_bytes(replace_cuts(self.plan, self.cuts), self.lengths, self.memory)

    def _cycles(self) -> float:
        tile = {x: min(cut.capacity, self.lengths[x]) for x, cut in self.cuts.items()}
        tile.pop(self.plan.streamed, None)  # type: ignore[arg-type]
        return sum(nest_cycles(nest, {**self.lengths, **tile}, self.lanes) for nest in self.major)

    def _grow(self, axis: Var, factor: float, budget: int, *, typical: bool = False) -> None:
        """By up to `factor`. With `typical`, no further than the axis typically reaches."""
        start = self.cuts[axis]
        if typical:
            factor = min(factor, math.ceil(self.lengths[axis] / start.capacity))
        if factor < 2 or start.capacity == extent(axis).value or self._scratch() > budget:
            return
        steps = int(factor)
        while steps > 1:
            self.cuts[axis] = self._clipped(axis, replace(start, capacity=start.capacity * steps))
            if (needed := self._scratch()) <= budget:
                return
            steps = min(steps - 1, self.cuts[axis].capacity * budget // needed // start.capacity)
        self.cuts[axis] = start

    def _share_preparation(self, axis: Var) -> None:
        """Until what every tile along the axis repeats is a small part of a tile."""
        lengths = {**self.lengths, axis: min(self.cuts[axis].capacity, self.lengths[axis])}
        times = [(axis in x.axes, nest_cycles(x, lengths, self.lanes)) for x in self.plan.loop]
        repeated = sum(time for has_axis, time in times if not has_axis)
        factor = repeated / max(sum(time for _, time in times), 1) / _REPEATED_SHARE
        self._grow(axis, min(factor, 4), self.limit, typical=True)

    def _grow_block(self, axis: Var) -> None:
        """Until one tensor over a block is about as large as the first-level cache."""
        plan, start = replace_cuts(self.plan, self.cuts), self.cuts[axis]
        sizes = plan.scratch(lambda x: self.cuts[x].capacity if x in self.cuts else self.lengths[x])
        largest = max((sizes[n] for n, x in plan.layouts.items() if axis in x.axes), default=1)
        wanted = start.capacity * plan.target.l1_bytes / largest
        wanted = min(max(wanted, LEAST_BLOCK), _MOST_BLOCK)
        if any(x.routine and x.routine.row_granule > 1 for x in plan.loop):
            wanted = max(wanted, _TILED_BLOCK)
        masks = [*plan.sections.bounds, *(x.body for x in plan.sections.probe[:1])]
        if any(plan.forced in mask.variables for mask in masks):  # small blocks follow a diagonal
            wanted = LEAST_BLOCK
        self._grow(axis, math.ceil(wanted / start.capacity), self.limit)


def replace_cuts(plan: Plan, cuts: Mapping[Var, Cut]) -> Plan:
    """The plan with other cuts, which keeps what it has worked out of its steps."""
    changed = replace(plan, cuts=cuts)
    vars(changed).update(steps=plan.steps, invariant=plan.invariant)
    return changed
